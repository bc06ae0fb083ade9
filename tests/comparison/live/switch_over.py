"""One scheduler places pods, which start. The other must count them, and then fills the cluster."""

from collections.abc import Sequence
from random import Random

from tests.comparison.cases.seeded import running_case
from tests.comparison.cases.workloads import random_pod
from tests.comparison.judge.accounts import adoption, read_back
from tests.comparison.judge.audit import flaws
from tests.comparison.judge.differences import differences
from tests.comparison.live.accounts import Reading
from tests.comparison.live.http import Trouble
from tests.comparison.live.probes import ask_by_index
from tests.comparison.live.rig import Rig
from tests.comparison.live.scheduler import Scheduler
from tests.comparison.live.site import Site, name_of
from tests.comparison.model import Case, Difference, Json, Placement, Step
from tests.comparison.vendors import VENDORS

# The cluster counts as full after this many refusals.
_REFUSALS = 4
_MAX_FILLERS = 200


async def switch_over(rig: Rig, seed: int, backends: Sequence[str]) -> None:
    kinds = [(vendor, "") for vendor in VENDORS.values()] + [(VENDORS["NVIDIA"], "mig")]
    for direction, play in (("adopt", _adopt), ("roll-back", _roll_back)):
        cases = [running_case(seed, vendor, flavour, direction) for vendor, flavour in kinds]
        await rig.run([case for case in cases if case.backend in backends], play)


async def _adopt(rig: Rig, case: Case, namespace: str) -> None:
    site = Site(rig, case, namespace)
    await _populate(site, rig.peer)
    await _check_ledger(site, "adopted")
    await _fill(site, rig.ours, rig.peer)
    await _check_events(site)


async def _roll_back(rig: Rig, case: Case, namespace: str) -> None:
    site = Site(rig, case, namespace)
    await _populate(site, rig.ours)
    for tenant in site.tenants:

        def agrees(seen: Reading, tenant: Placement = tenant) -> bool:
            return not read_back(case, tenant, seen.pods.get(name_of(tenant), {}), as_peer=True)

        # The peer shrinks a pod's charge when it sees the init containers end, which nothing else shows.
        reading = await rig.peer_books.when(f"count {name_of(tenant)} as started", agrees)
        step = Step(case, tenant.pod, tuple(site.tenants))
        step.ours.placement = tenant
        rig.report.checked(step, "read back", read_back(case, tenant, reading.pods.get(name_of(tenant), {})))
    await _fill(site, rig.peer, rig.ours)
    await _check_ledger(site, "")
    await _check_events(site)


async def _populate(site: Site, side: Scheduler) -> None:
    for pod in site.case.pods:
        step = await _place(site, side, pod)
        if (placed := step.peer.placement or step.ours.placement) is None:
            continue
        wrong = flaws(site.case, site.tenants, placed)
        if wrong and side is site.rig.peer:
            # The peer's own mistakes, made before the switch, are the random cases' subject.
            await site.evict(placed)
            await site.settle(name_of(placed))
            continue
        site.rig.report.checked(step, "", [Difference("unsound", flaw, None, True) for flaw in wrong])
        site.tenants.append(await site.start(placed))
        await _wait_until_shrunk(site, site.tenants[-1])
    if not site.tenants:
        raise Trouble(f"{side.name} placed none of the pods")


async def _wait_until_shrunk(site: Site, tenant: Placement) -> None:
    def counted(page: Json) -> bool:
        claims = [claim for claim in page["claims"] if claim["name"] == name_of(tenant)]
        return any(not adoption(tenant, claim) for claim in claims)

    await site.rig.ledger.when(f"count {name_of(tenant)} as started", counted, namespace=site.namespace)


async def _place(site: Site, side: Scheduler, pod: Json, step: Step | None = None) -> Step:
    step = step or Step(site.case, pod, tuple(site.tenants))
    outcome = await side.admit(pod, site.namespace)
    if (created := await site.propose(side, outcome)) is not None:
        outcome.placement = await site.bind(side, created, outcome.choice)
    setattr(step, side.name, outcome)
    return step


async def _fill(site: Site, side: Scheduler, former: Scheduler) -> None:
    """Each pod must fit beside those running, and the former scheduler must find no room for one refused."""
    case, report = site.case, site.rig.report
    rng, vendor, refusals = Random(case.name), VENDORS[case.nodes[0].cards[0].vendor], 0
    for _ in range(_MAX_FILLERS):
        pod = random_pod(rng, [vendor], case.nodes, shape="A")
        step = Step(case, pod, tuple(site.tenants))
        await ask_by_index(site, step, pod)
        await _place(site, side, pod, step)
        outcome = getattr(step, side.name)
        if outcome.denial:
            continue
        if placed := outcome.placement:
            wrong = flaws(case, site.tenants, placed)
            kind = "unsound" if side is site.rig.ours else "overbooked"
            found = [Difference(kind, flaw, side is site.rig.peer, side is site.rig.ours) for flaw in wrong]
            report.checked(step, f"filled by {side.name}", found)
            if not wrong:
                site.tenants.append(placed)
                continue
        else:
            await site.settle()
            await _place(site, former, pod, step)
            report.checked(step, "refusals", [one for one in differences(step) if one.kind != "patch"])
            placed = getattr(step, former.name).placement
        if placed:
            await site.evict(placed)
            await site.settle(name_of(placed))
        if (refusals := refusals + 1) == _REFUSALS:
            return
    raise Trouble(f"the cluster was not full after {_MAX_FILLERS} pods")


async def _check_ledger(site: Site, counter: str) -> None:
    for tenant in site.tenants:
        step = Step(site.case, tenant.pod, tuple(site.tenants))
        site.rig.report.checked(step, counter, adoption(tenant, await site.claim(tenant)))


async def _check_events(site: Site) -> None:
    uids = {tenant.pod["metadata"]["uid"]: tenant for tenant in site.tenants}
    for event in await site.rig.cluster.events(site.namespace, "reason=InvalidAllocation"):
        if tenant := uids.get(event["involvedObject"].get("uid")):
            step = Step(site.case, tenant.pod, tuple(site.tenants))
            site.rig.report.checked(step, "", [Difference("adoption", "event", None, event["message"])])
