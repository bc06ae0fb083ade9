"""The step of a takeover that finds the pods which an earlier writer may have let be bound or moved.

Such a write can land after the new writer's lists were taken. A node lock names the pod; for a vendor that
has no lock, any pending pod may be the one.
"""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress

from tonnage.deviceplugin.node_lock import Lock, bindable_without_lock, pods_named_by
from tonnage.kube.client import KubeError
from tonnage.ledger.observations import PodInDoubt
from tonnage.model.objects import Metadata
from tonnage.model.pod_info import PodInfo
from tonnage_accounting.settler import Settler
from tonnage_accounting.writer import Writer

_WAIT_SECONDS = 3.0
_AT_ONCE = 32
# Of the pods that no lock names, which may be thousands. The rest hold up only their own vendors.
_MOST_UNLOCKED_AWAITED = 64


async def settle_pods_in_doubt(
    writer: Writer, settler: Settler, locks: Iterable[tuple[str, Lock]], scheduler_names: Collection[str]
) -> None:
    """Tell the ledger which pods are in doubt, and spend a few seconds on settling them.

    A pod that cannot be settled in that time keeps its request withheld, and holds up nobody else.
    """
    ledger = writer.ledger
    locked = pods_named_by(locks, ledger.pod_infos())
    unlocked = bindable_without_lock(ledger.vendors, ledger.pod_infos())
    ours = [pod for pod in unlocked if pod.scheduler in scheduler_names]
    # Another scheduler's pod is settled too, in case that scheduler calls our bind, but nobody waits on it.
    others = [pod for pod in unlocked if pod.scheduler not in scheduler_names]
    for node, pod in locked:
        writer.learn(PodInDoubt(pod.uid, node))
    for pod in ours:
        writer.learn(PodInDoubt(pod.uid, ""))
    await _settle_briefly(settler, [pod for _, pod in locked] + (ours + others)[:_MOST_UNLOCKED_AWAITED])


async def _settle_briefly(settler: Settler, pods: Iterable[PodInfo]) -> None:
    slots = asyncio.Semaphore(_AT_ONCE)

    async def settle(pod: PodInfo) -> None:
        async with slots:
            with suppress(KubeError):
                await settler.settle(Metadata(pod.name, pod.namespace, pod.uid))

    with suppress(TimeoutError):
        async with asyncio.timeout(_WAIT_SECONDS), asyncio.TaskGroup() as group:
            for pod in pods:
                group.create_task(settle(pod))
