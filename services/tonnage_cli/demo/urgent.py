"""The demo's third part: the cluster fills up, and an urgent gang takes the room that it needs."""

import time
from collections import Counter
from functools import partial
from pathlib import Path

from tonnage.kube.client import Kube, Rejected
from tonnage_cli.cluster import administer, create, wait_for, wait_for_namespace
from tonnage_cli.demo.checks import all_run, gang_runs, only_needed_victims
from tonnage_cli.demo.gang import gang_member, until_gang, whole_node_pod
from tonnage_cli.demo.snapshot import card_usage, take_gang_snapshot
from tonnage_cli.demo.view import heading, say, show_gang
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.objects import Items, Node, Pod

_BATCH, _URGENT = "batch", "urgent"
_SIZE = 2
# The batch pods are below the demo's earlier pods, which have priority 0.
_PRIORITIES = {_BATCH: -10, _URGENT: 1000}


async def run_urgent_steps(kubeconfig: Path) -> None:
    """Fill the idle nodes, create an urgent gang, and raise `CommandError` if a step goes wrong."""
    async with administer(kubeconfig) as kube:
        for name, value in _PRIORITIES.items():
            about = {"metadata": {"name": name}}
            await create(kube, {"apiVersion": "v1", "kind": "Namespace"} | about)
            rank = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": value} | about
            await kube.post("/apis/scheduling.k8s.io/v1/priorityclasses", rank, Manifest)
        nodes, pods = await kube.get("/api/v1/nodes", Items[Node]), await kube.get("/api/v1/pods", Items[Pod])
        cards = card_usage(nodes.items, pods.items)
        per_node = Counter(card.node for card in cards)
        idle, whole = (
            len(per_node.keys() - {card.node for card in cards if card.pods}),
            max(per_node.values()),
        )

        heading(f"6. Fill the {idle} idle nodes with pods of low priority")
        await _create_all(kube, _BATCH, [whole_node_pod(_BATCH, f"{_BATCH}-{n}", whole) for n in range(idle)])
        show_gang(before := await until_gang(kube, _BATCH, "the batch pods to run", all_run(idle)))

        heading(f"7. Create an urgent gang of {_SIZE} whole-node pods that must share a leaf switch")
        members = [gang_member(_URGENT, _URGENT, number, _SIZE, whole) for number in range(_SIZE)]
        await _create_all(kube, _URGENT, members)
        began = time.monotonic()
        gang = await until_gang(kube, _URGENT, "the urgent gang to start", partial(gang_runs, size=_SIZE))
        seconds = time.monotonic() - began
        show_gang(gang)
        evicted = only_needed_victims(before, await take_gang_snapshot(kube, _BATCH), gang)
        say(f"It started within {seconds:.1f} s. Evicted: {', '.join(evicted)}.")


async def _create_all(kube: Kube, name: str, pods: list[Manifest]) -> None:
    """Create pods in the namespace with this name, and with the priority class of the same name."""

    async def created(pod: Manifest) -> Manifest | None:
        try:
            return await create(kube, pod | {"spec": pod["spec"] | {"priorityClassName": name}})
        except Rejected as error:
            # The API server's own cache of classes lags.
            if "PriorityClass" not in str(error):
                raise
            return None

    await wait_for_namespace(kube, name)
    for pod in pods:
        await wait_for(f"the priority class {name}", partial(created, pod))
