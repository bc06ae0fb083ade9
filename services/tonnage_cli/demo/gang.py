"""The demo's second part: a gang waits while it lacks a member, and then starts under one leaf switch."""

import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tonnage.kube.client import Kube
from tonnage.model import keys
from tonnage_cli.cluster import administer, create, wait_for, wait_for_namespace
from tonnage_cli.demo.checks import gang_runs, gang_waits
from tonnage_cli.demo.snapshot import GangSnapshot, Snapshot, take_gang_snapshot
from tonnage_cli.demo.view import heading, say, show_gang
from tonnage_cli.errors import CommandError
from tonnage_cli.manifests import Manifest

# Two leaf switches of simulated nodes, so that there is a wrong way to place the gang.
NODES = 8

_NAMESPACE = "training"
_GANG = "train"


async def run_gang_steps(kubeconfig: Path, before: Snapshot) -> None:
    """Create a gang one member short, then complete it, and raise `CommandError` if a step goes wrong.

    Each member takes a whole node, beside the pods of `before`.
    """
    async with administer(kubeconfig) as kube:
        leaves = (await take_gang_snapshot(kube, _NAMESPACE)).leaves
        if not leaves:
            raise CommandError(f"no node has the label {keys.LEAF_SWITCH}")
        busy = {card.node for card in before.cards if card.pods}
        idle = Counter(leaf for node, leaf in sorted(leaves.items()) if node not in busy)
        # As large as one leaf can take, wherever the earlier pods went.
        size, cards = max(idle.values()), max(Counter(card.node for card in before.cards).values())

        heading(f"4. Create {size - 1} of a gang of {size} whole-node pods that must share a leaf switch")
        say("Idle nodes: " + ", ".join(f"{count} under {leaf}" for leaf, count in idle.items()) + ".\n")
        await create(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}})
        await wait_for_namespace(kube, _NAMESPACE)
        for number in range(size - 1):
            await create(kube, gang_member(_NAMESPACE, _GANG, number, size, cards))
        show_gang(
            await until_gang(
                kube, _NAMESPACE, "the gang to wait for its last member", partial(gang_waits, size=size)
            )
        )

        heading("5. Create its last member")
        began = time.monotonic()
        await create(kube, gang_member(_NAMESPACE, _GANG, size - 1, size, cards))
        show_gang(
            end := await until_gang(kube, _NAMESPACE, "the gang to start", partial(gang_runs, size=size))
        )
        seconds = time.monotonic() - began
        say(f"All {len(end.pods)} started within {seconds:.1f} s, under {min(end.leaves_in_use)}.")


async def until_gang(
    kube: Kube, namespace: str, what: str, is_done: Callable[[GangSnapshot], bool]
) -> GangSnapshot:
    """Return the first snapshot of a namespace that `is_done` accepts. On a failure, show its pods."""

    async def check() -> GangSnapshot | None:
        snapshot = await take_gang_snapshot(kube, namespace)
        return snapshot if is_done(snapshot) else None

    try:
        return await wait_for(what, check)
    except CommandError:
        show_gang(await take_gang_snapshot(kube, namespace))
        raise


def gang_member(namespace: str, gang: str, number: int, size: int, cards: int) -> Manifest:
    """Return a whole-node member of a gang that must share a leaf switch."""
    pod = whole_node_pod(namespace, f"{gang}-{number}", cards)
    marks = {
        "labels": {keys.POD_GROUP: gang},
        "annotations": {keys.GANG_SIZE: str(size), keys.REQUIRED_TOPOLOGY: keys.LEAF_SWITCH},
    }
    return pod | {"metadata": pod["metadata"] | marks}


def whole_node_pod(namespace: str, name: str, cards: int) -> Manifest:
    """Return a pod that takes all the `cards` of a node."""
    limits = {"nvidia.com/gpu": cards, "nvidia.com/gpumem-percentage": 100}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"containers": [{"name": "worker", "image": "trainer", "resources": {"limits": limits}}]},
    }
