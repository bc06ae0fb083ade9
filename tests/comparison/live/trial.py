"""Gives each pod of a case to both schedulers, with the same neighbours. The peer's placement then stays."""

import asyncio

from tests.comparison.allocation import charge, peer_charge
from tests.comparison.judge.accounts import adoption, read_back
from tests.comparison.judge.audit import flaws
from tests.comparison.judge.differences import differences
from tests.comparison.live.probes import ask_by_index, takes_each_container
from tests.comparison.live.rig import Rig
from tests.comparison.live.site import Site, name_of
from tests.comparison.model import Case, Difference, Json, Step


async def trial(rig: Rig, case: Case, namespace: str) -> None:
    site = Site(rig, case, namespace)
    for pod in case.pods:
        step = Step(case, pod, tuple(site.tenants))
        found = await _place_twice(site, step)
        rig.report.step(step, [*differences(step), *found])


async def _place_twice(site: Site, step: Step) -> list[Difference]:
    """The peer reserves at filter and Tonnage counts only bound pods, so the peer binds last."""
    rig, found, gone = site.rig, [], []
    step.peer, step.ours = await asyncio.gather(
        rig.peer.admit(step.pod, site.namespace), rig.ours.admit(step.pod, site.namespace)
    )
    await ask_by_index(site, step, step.peer.pod)
    theirs = await site.propose(rig.peer, step.peer)
    ours = await site.propose(rig.ours, step.ours)
    if ours is not None:
        step.ours.placement = await site.bind(rig.ours, ours, await _common_node(site, step, theirs, ours))
    if placed := step.ours.placement:
        found += read_back(step.case, placed, await site.peer_reading(placed))
        await rig.cluster.delete(placed.pod)
        gone.append(name_of(placed))
    if theirs is not None:
        step.peer.placement = await site.bind(rig.peer, theirs, step.peer.choice)
    if placed := step.peer.placement:
        wrong = flaws(step.case, step.tenants, placed)
        if "vendor" not in wrong:
            found += adoption(placed, await site.claim(placed))
        # A pod that the peer misplaces or miscounts would leave the two with different clusters.
        if "vendor" in wrong:
            await site.claim(placed)
            await rig.cluster.delete(placed.pod)
            gone.append(name_of(placed))
        elif wrong or charge(placed) != peer_charge(placed):
            await site.evict(placed)
            gone.append(name_of(placed))
        else:
            site.tenants.append(placed)
    if theirs or ours:
        await site.settle(*gone)
    if step.ours.placement and step.ours.choice in step.peer.refusals:
        step.confirmed = await takes_each_container(site, step)
    return found


async def _common_node(site: Site, step: Step, theirs: Json | None, ours: Json) -> str:
    """The peer's node where each would accept the other's, so that cards can still be compared."""
    if theirs is None or step.peer.choice == step.ours.choice:
        return step.ours.choice
    step.scores = await site.rig.cluster.node_scores(theirs)
    if step.ours.choice not in step.scores:
        return step.ours.choice
    passed, step.ours.refusals = await site.rig.ours.filter(ours, [step.peer.choice])
    return passed[0] if passed else step.ours.choice
