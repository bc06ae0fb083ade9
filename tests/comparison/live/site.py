"""One case's cluster while it is in use: who is on it, and whether both schedulers know."""

from dataclasses import dataclass, field, replace
from itertools import count

from tests.comparison.allocation import peer_charge, read_slices
from tests.comparison.live.accounts import Reading
from tests.comparison.live.rig import Rig
from tests.comparison.live.scheduler import Scheduler
from tests.comparison.model import Case, Json, Outcome, Placement
from tests.comparison.pods import annotations
from tests.comparison.vendors import SCHEDULER_NAMES

_NUMBERS = count()


def name_of(placement: Placement) -> str:
    return str(placement.pod["metadata"]["name"])


@dataclass
class Site:
    rig: Rig
    case: Case
    namespace: str
    tenants: list[Placement] = field(default_factory=list)

    async def create(self, admitted: Json, prefix: str) -> Json:
        return await self.rig.cluster.create(admitted, self.namespace, f"{prefix}-{next(_NUMBERS)}")

    async def propose(self, side: Scheduler, outcome: Outcome) -> Json | None:
        """Creates the admitted pod and filters it. None unless it was given a node."""
        if outcome.denial or outcome.pod["spec"]["schedulerName"] not in SCHEDULER_NAMES:
            return None
        pod = await self.create(outcome.pod, side.name)
        passed, outcome.refusals = await side.filter(pod, [node.name for node in self.case.nodes])
        if len(passed) == 1:
            outcome.choice = passed[0]
            return pod
        await self.rig.cluster.delete(pod)
        return None

    async def bind(self, side: Scheduler, pod: Json, node: str) -> Placement | None:
        """None if the pod was let through with no cards, in which case it is deleted."""
        cluster = self.rig.cluster
        await side.bind(pod, node)
        locks = await cluster.unlock(node)
        before, after = annotations(pod), annotations(await cluster.reread(pod))
        written = {
            key: value
            for key, value in after.items()
            if before.get(key) != value and not key.startswith("tonnage.io/")
        }
        if slices := read_slices(pod, written):
            return Placement(pod, node, slices, written, locks)
        await cluster.delete(pod)
        return None

    async def start(self, placement: Placement) -> Placement:
        await self.rig.cluster.start(placement.pod)
        return replace(placement, started=True)

    async def peer_reading(self, placement: Placement) -> dict[str, list[float]]:
        name = name_of(placement)
        return (await self.rig.peer_books.when(f"count {name}", lambda seen: name in seen.pods)).pods[name]

    async def claim(self, placement: Placement) -> Json:
        name = name_of(placement)

        def bound(page: Json) -> list[Json]:
            return [one for one in page["claims"] if (one["name"], one["state"]) == (name, "bound")]

        page = await self.rig.ledger.when(f"count {name}", lambda p: bool(bound(p)), namespace=self.namespace)
        return bound(page)[0]

    async def evict(self, placement: Placement) -> None:
        # Once both have counted it, its absence from their accounts shows that they have seen its end.
        await self.peer_reading(placement)
        await self.claim(placement)
        await self.rig.cluster.delete(placement.pod)

    async def settle(self, *gone: str) -> None:
        """Waits until both schedulers count the tenants, and none of the pods that are gone."""
        names = set(map(name_of, self.tenants))
        charged = {name_of(tenant) for tenant in self.tenants if peer_charge(tenant)}

        def peer_agrees(seen: Reading) -> bool:
            return charged <= seen.pods.keys() and not seen.pods.keys() & gone

        await self.rig.peer_books.when("count only the tenants", peer_agrees)
        await self.rig.ledger.when(
            "count only the tenants",
            lambda page: {claim["name"] for claim in page["claims"]} == names,
            namespace=self.namespace,
        )
