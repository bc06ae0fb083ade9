"""The order of a preemption's writes, with a takeover or a refusal injected at its dry run."""

from types import SimpleNamespace

from tests.builders import demand, gpu, pod
from tests.support.earmarks import ranked, victim
from tests.support.ledger_driver import stopped, takeover
from tonnage.api.accounting import Earmark, Reserve
from tonnage.kube.client import Rejected
from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage_scheduler.preemption.executor import PreemptionExecutor

URGENT, LOW = ranked(pod(gpu(14_000)), 10), victim("v")


class Scene:
    """Stands between the executor and a real ledger, as its API server, ledger client and replica."""

    def __init__(self, wait_seconds=60):
        self.writes, self.takeovers, self.refuses = [], 0, False
        self.planner = takeover(URGENT, LOW)
        request = Earmark(Reserve("p", "ml", "p", "n2", demand(gpu(14_000)), 0.03, "try"), ("v",))
        recorder = SimpleNamespace(record=lambda *event, **how: None)
        self.executor = PreemptionExecutor(
            self, self, self, recorder, BoundedDict(8), wait_seconds, URGENT, request
        )

    @property
    def accounts(self):
        return self.planner.accounts

    async def play(self):
        assert await self.executor.earmark()
        await self.executor.evict_and_wait()

    async def earmark(self, request):
        return self.planner.apply(request)

    release = earmark

    async def patch(self, path, body, kind, accept):
        self.writes.append(body["metadata"]["annotations"][keys.EARMARK])

    async def evict(self, namespace, name, uid, dry_run):
        if dry_run and self.takeovers:
            self.takeovers, self.planner = self.takeovers - 1, takeover(URGENT, LOW)
        elif not dry_run and self.refuses:
            raise Rejected(429, "a budget was spent")
        elif not dry_run:
            self.writes.append(f"evict {name}")
            self.planner.apply(stopped(LOW))


async def test_nobody_is_evicted_before_the_note_is_written_even_across_a_takeover():
    scene = Scene()
    scene.takeovers = 1

    await scene.play()

    assert scene.writes == ["n2,0:GPU-c;v", "evict v"]


async def test_a_preemption_that_is_called_off_leaves_no_note():
    scene = Scene(wait_seconds=0.05)
    scene.refuses = True

    await scene.play()

    assert (scene.writes[-1], list(scene.planner.claims)) == (None, ["v"])
