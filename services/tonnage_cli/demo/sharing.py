"""The demo's last part: one team borrows another's idle cards, and gives back what that team then needs."""

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from tonnage.kube.client import Kube
from tonnage.model.queue import QUEUES_PATH, Queue
from tonnage_cli.cluster import administer, create, wait_for, wait_for_namespace
from tonnage_cli.demo.checks import all_run, only_needed_victims, queues_use
from tonnage_cli.demo.gang import until_gang, whole_node_pod
from tonnage_cli.demo.snapshot import card_usage, take_gang_snapshot
from tonnage_cli.demo.view import heading, say, show_gang, show_queues
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.objects import Items, Node, Pod

_BORROWER, _LENDER = "vision", "speech"
_LENDERS_PODS = 3


async def run_sharing_steps(kubeconfig: Path) -> None:
    """Let one of two queues fill the cluster and the other reclaim, and raise `CommandError` on a fault."""
    async with administer(kubeconfig) as kube:
        fleet = await kube.get("/api/v1/nodes", Items[Node])
        per_node = Counter(card.node for card in card_usage(fleet.items, []))
        nodes, whole, cards = len(per_node), max(per_node.values()), per_node.total()

        heading(
            f"8. Start afresh with two queues of {cards // 2} cards, and have {_BORROWER} ask for {cards}"
        )
        await _remove_all_pods(kube)
        for team in (_BORROWER, _LENDER):
            await create(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team}})
            await create(kube, _queue(team, cards // 2))
        await _create_pods(kube, _BORROWER, nodes, whole)
        before = await until_gang(kube, _BORROWER, f"{_BORROWER} to borrow", all_run(nodes))
        show_queues(await _until_use(kube, {_BORROWER: cards, _LENDER: 0}))

        heading(f"9. Have {_LENDER} ask for {_LENDERS_PODS} whole nodes, at the same priority")
        began = time.monotonic()
        await _create_pods(kube, _LENDER, _LENDERS_PODS, whole)
        started = await until_gang(kube, _LENDER, f"{_LENDER} to reclaim", all_run(_LENDERS_PODS))
        seconds = time.monotonic() - began
        show_gang(started)
        evicted = only_needed_victims(before, await take_gang_snapshot(kube, _BORROWER), started)
        say(f"They started within {seconds:.1f} s. Evicted: {', '.join(evicted)}.")
        reclaimed = _LENDERS_PODS * whole
        show_queues(await _until_use(kube, {_BORROWER: cards - reclaimed, _LENDER: reclaimed}))


async def _remove_all_pods(kube: Kube) -> None:
    """Delete the earlier steps' Deployments and pods, and wait until they have gone."""
    for each in (await kube.get("/apis/apps/v1/deployments", Items[Manifest])).items:
        path = f"/apis/apps/v1/namespaces/{each['metadata']['namespace']}/deployments"
        await kube.delete(f"{path}/{each['metadata']['name']}")

    async def gone() -> bool | None:
        namespaces = {pod.metadata.namespace for pod in (await kube.get("/api/v1/pods", Items[Pod])).items}
        for namespace in namespaces:
            await kube.delete(f"/api/v1/namespaces/{namespace}/pods")
        return not namespaces or None

    await wait_for("the earlier pods to go", gone)


def _queue(team: str, guarantee: int) -> Manifest:
    spec = {"namespaces": [team], "cards": [{"guarantee": guarantee}]}
    return {"apiVersion": "tonnage.io/v1", "kind": "Queue", "metadata": {"name": team}, "spec": spec}


async def _create_pods(kube: Kube, team: str, count: int, cards: int) -> None:
    await wait_for_namespace(kube, team)
    for number in range(count):
        await create(kube, whole_node_pod(team, f"{team}-{number}", cards))


async def _until_use(kube: Kube, use: Mapping[str, int]) -> list[Queue]:
    async def check() -> list[Queue] | None:
        queues = (await kube.get(QUEUES_PATH, Items[Queue])).items
        return queues if queues_use(queues, use) else None

    amounts = " and ".join(f"{cards} cards for {team}" for team, cards in use.items())
    return await wait_for(f"the queues' status to show {amounts}", check)
