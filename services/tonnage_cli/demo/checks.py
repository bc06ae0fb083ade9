"""Checks a snapshot against what the demo's quota, its gangs or its queues should allow."""

from collections.abc import Callable, Mapping

from tonnage.model.queue import Queue
from tonnage_cli.demo.snapshot import GangSnapshot, Snapshot, unschedulable_message
from tonnage_cli.errors import CommandError
from tonnage_cli.simulation.objects import Pod


def matches_quota(snapshot: Snapshot, *, running: int, waiting: int, memory_each: int) -> bool:
    """Return whether `running` pods run and `waiting` pods wait for quota.

    Raises `CommandError` on a state that more time cannot mend, such as an overbooked card.
    """
    _check_limits(snapshot, running)
    started = [pod for pod in snapshot.pods if pod.status.phase == "Running"]
    refused = [pod for pod in snapshot.pods if "ResourceQuotaNotFit" in unschedulable_message(pod)]
    if (len(started), len(refused)) != (running, waiting):
        return False
    if snapshot.granted != running * memory_each:
        raise CommandError(f"{running} pods of {memory_each} MiB were given {snapshot.granted} MiB")
    return True


def gang_waits(snapshot: GangSnapshot, *, size: int) -> bool:
    """Return whether all members but one exist and wait for that one, and raise if any has a node."""
    _check_alive(snapshot.pods)
    if early := next((pod for pod in snapshot.pods if pod.spec.node_name), None):
        raise CommandError(f"pod {early.metadata.name} was placed while its gang lacked a member")
    return sum("GangWaiting" in unschedulable_message(pod) for pod in snapshot.pods) == size - 1


def gang_runs(snapshot: GangSnapshot, *, size: int) -> bool:
    """Return whether every member runs, and raise unless those placed are under one leaf switch."""
    _check_alive(snapshot.pods)
    for pod in snapshot.pods:
        if (node := pod.spec.node_name) and node not in snapshot.leaves:
            raise CommandError(f"pod {pod.metadata.name} is on {node}, which has no leaf switch")
    if len(snapshot.leaves_in_use) > 1:
        raise CommandError(f"the gang spans {' and '.join(sorted(snapshot.leaves_in_use))}")
    return sum(pod.status.phase == "Running" for pod in snapshot.pods) == size


def all_run(count: int) -> Callable[[GangSnapshot], bool]:
    """Return a check that `count` pods run."""
    return lambda snapshot: sum(pod.status.phase == "Running" for pod in snapshot.pods) == count


def queues_use(queues: list[Queue], use: Mapping[str, int]) -> bool:
    """Return whether each queue's status shows that it uses so many cards, and waits for none."""
    shown = {queue.metadata.name: (queue.status.use, queue.status.waiting) for queue in queues}
    return shown == {name: (str(cards), "0") for name, cards in use.items()}


def only_needed_victims(before: GangSnapshot, after: GangSnapshot, gang: GangSnapshot) -> list[str]:
    """Return the names of the pods that have gone, and raise if one was not on a node that the gang took."""
    staying = {pod.metadata.name for pod in after.pods if not pod.ended}
    taken = {pod.spec.node_name for pod in gang.pods}
    gone = [pod for pod in before.pods if pod.metadata.name not in staying]
    if needless := next((pod for pod in gone if pod.spec.node_name not in taken), None):
        raise CommandError(f"pod {needless.metadata.name} was evicted for nothing")
    return [pod.metadata.name for pod in gone]


def _check_alive(pods: list[Pod]) -> None:
    if failed := next((pod for pod in pods if pod.ended), None):
        raise CommandError(f"pod {failed.metadata.name} ended: {failed.status.message}")


def _check_limits(snapshot: Snapshot, allowed: int) -> None:
    if snapshot.creation_failure:
        raise CommandError(f"the Deployment cannot create its pods: {snapshot.creation_failure}")
    _check_alive(snapshot.pods)
    if (placed := sum(bool(pod.spec.node_name) for pod in snapshot.pods)) > allowed:
        raise CommandError(f"{placed} pods were placed under a quota for {allowed}")
    for card in snapshot.cards:
        if card.used_memory > card.memory or card.used_cores > card.cores:
            raise CommandError(f"card {card.index} of {card.node} is overbooked")
