"""The order of a preemption's writes, and what becomes of a gang that it leaves half evicted.

They run on the simulation's clock, against a real ledger.
"""

import asyncio
from types import SimpleNamespace

import pytest

from tests.builders import card, gpu, node, pod
from tests.simulation.loop import Loop
from tests.support.earmarks import ranked, victim
from tests.support.gang_pods import edited, member, request_for, start, succeeded, terminating
from tests.support.ledger_driver import Driver, stopped, takeover
from tonnage.accounts.charging import Seat
from tonnage.accounts.eviction import Victim
from tonnage.api.accounting import Earmark, ReserveGang
from tonnage.bus.rpc import Unavailable
from tonnage.kube.client import Rejected
from tonnage.ledger.queues import QueueRules
from tonnage.model import keys
from tonnage.model.claims import Claim, State
from tonnage.runtime.settings import GangSettings, PreemptionSettings, Settings
from tonnage_scheduler.preemption.executor import Preemptions

URGENT, LOW = ranked(pod(gpu(14_000)), 10), victim("v")


class Scene:
    """Stands between the scheduler and a real ledger, as its API server, ledger client and replica."""

    def __init__(self, *pods, enabled=True, queues=None):
        self.pods = {made.metadata.uid: made for made in pods}
        self._queues = queues
        self.settings = Settings(
            preemption=PreemptionSettings(enabled, 60), gangs=GangSettings(broken_seconds=100)
        )
        self.loop, self.synced = Loop(), asyncio.Event()
        self.synced.set()
        self.writes, self.events, self.ends = [], [], []
        self.before_write = self.at_dry_run = lambda: None
        self.take_over()
        self.restart()

    def take_over(self):
        self.ledger = takeover(*self.pods.values(), queues=self._queues)

    def restart(self):
        self.stop()
        self.preemptions = self.add_scheduler()

    def stop(self):
        for task in self.loop.tasks:
            task.cancel()

    def add_scheduler(self):
        made = Preemptions(
            self, self, self, self, self.settings, self.pods.__contains__, lambda *end: self.ends.append(end)
        )
        self.loop.spawn(made.run())
        return made

    def preempt(self, pods, victims, whole_gang=False, moves=None, namespace="ml"):
        claims = (
            Claim(made.metadata.uid, "ml", made.metadata.name, "n2", State.HELD, (), {}, {}) for made in pods
        )
        seats = [Seat(claim, request_for(made).demand) for claim, made in zip(claims, pods, strict=True)]
        victims = [Victim(uid, namespace, uid, 0, uid in self.evicted) for uid in victims]
        task = self.loop.spawn(
            self.preemptions.start(seats, pods, victims, whole_gang=whole_gang, moves=moves)
        )
        self.loop.run(task.done)
        return task.result()

    def wait(self, seconds):
        task = self.loop.spawn(asyncio.sleep(seconds))
        self.loop.run(task.done)
        self.ledger.wait(self.loop.now - self.ledger.now)

    def store(self, made):
        self.pods[made.metadata.uid] = made
        self.ledger.see(made)

    def end(self, uid):
        self.ledger.apply(stopped(self.pods.pop(uid)))

    @property
    def evicted(self):
        return sorted(uid for uid, made in self.pods.items() if made.metadata.deletion_timestamp)

    @property
    def accounts(self):
        return self.ledger.accounts

    async def catch_up(self, reply, timeout):
        await asyncio.sleep(timeout)

    def new_attempt(self):
        return f"try-{self.loop.steps}"

    async def hold(self, seats, seconds, attempt, whole_gang, victims, moves):
        self.ledger.now = self.loop.now
        requests = tuple(request_for(self.pods[seat.claim.uid], "n2", (), attempt) for seat in seats)
        return self.ledger.apply(
            ReserveGang(requests, victims, moves) if whole_gang else Earmark(*requests, victims, moves)
        )

    async def release(self, request):
        self.ledger.apply(request)

    async def get(self, path, kind, params, accept):
        return SimpleNamespace(items=[], metadata=SimpleNamespace(continue_token="", version=""))

    async def patch(self, path, body, kind, accept):
        self.before_write()
        await asyncio.sleep(0.01)
        ((key, text),) = body["metadata"]["annotations"].items()
        self.writes.append(text)
        self.store(edited(self.pods[body["metadata"]["uid"]], {key: text or ""}))

    async def evict(self, namespace, name, uid, dry_run):
        (self.at_dry_run if dry_run else self.before_write)()
        await asyncio.sleep(0.01)
        if not dry_run:
            self.writes.append(f"evict {name}")
            self.store(terminating(self.pods[uid]))

    def record(self, kind, about, reason, message, warning=False):
        self.events.append((about.name, reason, message))


@pytest.fixture
def scene(monkeypatch):
    monkeypatch.setattr("tonnage_scheduler.preemption.preemption.unix_time", lambda: 1000)
    made = []
    yield lambda *pods, **options: made.append(Scene(*pods, **options)) or made[0]
    made[0].stop()
    made[0].wait(1)
    assert not made[0].loop.errors


def refuse():
    raise Rejected(429, "a budget was spent")


def low_gang(size=4):
    return start(Driver(), *(member(f"m{n}", "job", size, 4000) for n in range(4)), on="n2")


def test_nobody_is_evicted_before_the_note_is_written_even_across_a_takeover(scene):
    scene = scene(URGENT, LOW)
    takeovers = [scene.take_over]
    scene.at_dry_run = lambda: takeovers and takeovers.pop()()

    assert scene.preempt([URGENT], "v")
    scene.wait(5)

    assert scene.writes == ["n2,0:GPU-c,@1000;v", "evict v"]
    assert scene.events == [
        ("v", "Preempted", "Preempted by ml/p, of priority 10, for cards on n2"),
        ("p", "Preempting", "evicted ml/v, of priority 0"),
    ]


def test_nothing_is_recorded_while_the_writer_cannot_confirm_the_earmark(scene, monkeypatch):
    scene = scene(URGENT, LOW)

    async def no_answer(*_, **__):
        raise Unavailable("nothing is answering")

    async def slow_dry_run(*_, **__):
        await asyncio.sleep(3)

    assert scene.preempt([URGENT], "v")
    with monkeypatch.context() as outage:
        outage.setattr(scene, "hold", no_answer)
        outage.setattr(scene, "evict", slow_dry_run)
        scene.wait(8)
        assert scene.writes == []
    scene.wait(10)

    assert scene.writes == ["n2,0:GPU-c,@1000;v", "evict v"]


@pytest.mark.parametrize(("found", "writes"), [({}, []), ({keys.EARMARK: "n2,0:GPU-c;v"}, [None])])
def test_a_preemption_that_a_budget_forbids_is_called_off_with_only_the_record_that_it_found(
    scene, found, writes
):
    scene = scene(URGENT, LOW)
    scene.at_dry_run = refuse

    scene.preempt([edited(URGENT, found)], "v")
    scene.wait(1)

    assert (scene.writes, list(scene.ledger.claims), scene.ends) == (writes, ["v"], [(["p"], False)])
    assert (scene.preemptions.spared(1), scene.preemptions.spared(30)) == ({"v"}, set())


def test_a_preemption_that_times_out_leaves_no_note(scene):
    scene = scene(URGENT, LOW)

    scene.preempt([URGENT], "v")
    scene.wait(61)

    assert (scene.writes[-1], list(scene.ledger.claims), scene.ends) == (None, ["v"], [(["p"], True)])


def test_a_gang_waits_for_a_victim_without_cards_through_a_restart_and_a_takeover(scene):
    gang = [member(name, "job", 2, 8000, priority=10) for name in "ab"]
    scene = scene(*gang, LOW, pod({"name": "app"}, name="hog", node="n2"))
    assert scene.preempt(gang, ["v", "hog"], whole_gang=True)
    scene.wait(1)
    assert scene.evicted == ["hog", "v"]

    scene.restart()
    scene.take_over()
    assert scene.preempt(gang, ["v", "hog"], whole_gang=True)
    scene.end("v")
    scene.wait(50)
    assert (scene.preemptions.under_way("b"), scene.ledger.commit("a", "n2", 9).refused) == (True, "no-fit")

    scene.end("hog")
    scene.wait(1)
    assert (scene.ends, scene.preemptions.victims()) == ([(["a", "b"], True)], set())
    assert scene.ledger.commit("a", "n2", 9).refused is None


@pytest.mark.parametrize("writes", range(9))
def test_wherever_the_scheduler_stops_a_gang_is_evicted_whole_or_not_at_all(scene, writes):
    names = [f"m{n}" for n in range(4)]
    scene = scene(URGENT, *low_gang())
    scene.before_write = lambda: len(scene.writes) == writes and scene.stop()
    scene.preempt([URGENT], names)
    scene.wait(1)
    lost = scene.evicted

    del scene.pods["p"]
    scene.before_write = lambda: None
    scene.take_over()
    scene.restart()
    scene.add_scheduler()
    scene.wait(40)

    assert (bool(lost), scene.evicted) == (writes > 5, names if lost else [])
    assert lost or not any(claim.eviction for claim in scene.accounts.claims.values())


def test_a_surplus_goes_without_its_gang(scene):
    scene = scene(urgent := ranked(pod(gpu(8000)), 10), *low_gang(size=2))

    scene.preempt([urgent], ["m0", "m1"])
    scene.wait(200)

    assert scene.writes == ["n2,0:GPU-c,@1000;m0,m1", "evict m0", "evict m1", None]


@pytest.mark.parametrize(
    ("enabled", "change", "reported", "evicted"),
    [
        (True, terminating, True, 4),
        (False, terminating, True, 1),
        (True, succeeded, False, 0),
    ],
)
def test_a_gang_below_its_size_is_reported_and_in_the_end_evicted(scene, enabled, change, reported, evicted):
    scene = scene(*low_gang(), enabled=enabled)
    scene.store(change(scene.pods["m0"]))

    scene.wait(95)
    assert ([event[1] for event in scene.events], scene.writes) == (["GangBelowSize"] * 3 * reported, [])
    scene.wait(10)
    assert len(scene.evicted) == evicted


def test_a_gang_that_is_still_growing_is_not_evicted(scene):
    first, *later = low_gang()
    scene = scene(first)

    for each in later:
        scene.wait(80)
        scene.store(each)
    scene.wait(200)

    assert scene.evicted == []


@pytest.mark.parametrize("protection", ["budget", "annotation"])
def test_a_protected_gang_is_not_evicted_for_being_below_its_size(scene, protection):
    scene = scene(*low_gang()[1:])
    if protection == "budget":
        scene.at_dry_run = refuse
    else:
        scene.store(edited(scene.pods["m2"], {keys.PREEMPTIBLE: "false"}))

    scene.wait(200)

    assert scene.writes == []


def test_a_victim_that_only_the_writer_knows_to_have_ended_is_not_evicted(scene, monkeypatch):
    scene = scene(URGENT, LOW)
    lagging = scene.accounts.what_if()
    lagging.assume(lagging.claims["v"])
    monkeypatch.setattr(Scene, "accounts", lagging)
    scene.ledger.see(succeeded(LOW))

    assert scene.preempt([URGENT], "v")
    scene.wait(5)

    assert (scene.writes, scene.ends) == ([], [(["p"], False)])


def test_a_victim_that_has_finished_is_not_evicted_although_the_watch_is_behind(scene):
    scene = scene(URGENT, LOW)
    scene.store(succeeded(LOW))

    scene.preempt([URGENT], ["v"])
    scene.wait(10)

    assert scene.evicted == []


def test_a_preemptor_that_finds_other_room_leaves_no_record_of_its_earmark(scene):
    scene = scene(URGENT, LOW)

    def find_other_room():
        scene.before_write = lambda: None
        scene.preemptions.stop("p")
        assert scene.ledger.apply(request_for(URGENT, "n1", attempt="other")).refused is None

    scene.before_write = find_other_room
    scene.preempt([URGENT], ["v"])
    scene.wait(1)
    scene.take_over()

    assert (scene.evicted, scene.accounts.victims) == ([], {})


def test_a_preemption_lasts_while_a_lagging_replica_still_shows_its_earmark(scene, monkeypatch):
    scene = scene(URGENT, LOW)
    assert scene.preempt([URGENT], "v")
    scene.wait(1)
    lagging = SimpleNamespace(claims=dict(scene.accounts.claims))
    scene.end("v")
    scene.restart()
    monkeypatch.setattr(Scene, "accounts", lagging)

    assert scene.preempt([URGENT], "v")
    scene.wait(1)

    assert scene.preemptions.under_way("p")


def test_with_queues_the_smallest_victim_goes_first_so_that_a_new_writer_still_allows_the_rest(scene):
    scene = scene(URGENT, victim("a-large", 9000), victim("b-small", 3000), queues=QueueRules(()))

    assert scene.preempt([URGENT], ["a-large", "b-small"])
    scene.wait(1)

    assert scene.writes[-2:] == ["evict b-small", "evict a-large"]


@pytest.mark.parametrize("is_free", [True, False])
def test_a_pod_is_moved_only_once_its_place_is_recorded_and_still_free(scene, is_free):
    scene, given_up = scene(equal := pod(gpu(14_000)), LOW, queues=QueueRules(())), []

    async def record():
        scene.writes.append("place")

    moves = SimpleNamespace(
        places={"v": SimpleNamespace(claim=SimpleNamespace(node="n1"))},
        record=record,
        has_places_for=lambda *_: is_free,
        give_up=given_up.extend,
    )
    assert scene.preempt([equal], "v", moves=moves)
    scene.wait(1)

    assert (scene.writes[1:], given_up) == (
        (["place", "evict v"], []) if is_free else (["place", None], ["v"])
    )
    assert [reason for _, reason, _ in scene.events] == ["Moved", "Moving"] * is_free


def test_the_events_of_a_move_name_no_pod_of_another_namespace(scene):
    scene = scene(equal := pod(gpu(14_000)), victim("v", namespace="web"), queues=QueueRules(()))
    moves = SimpleNamespace(
        places={"v": SimpleNamespace(claim=SimpleNamespace(node="n1"))},
        record=lambda: asyncio.sleep(0),
        has_places_for=lambda *_: True,
        give_up=list,
    )

    assert scene.preempt([equal], "v", moves=moves, namespace="web")
    scene.wait(1)

    assert [message.partition(".")[0] for _, _, message in scene.events] == [
        "Moved to make room for a pod of another namespace",
        "moved a pod of another namespace to n1",
    ]


@pytest.mark.parametrize("after_eviction", [False, True])
def test_an_earmark_that_cannot_be_renewed_ends_at_once_unless_somebody_was_evicted(scene, after_eviction):
    scene, uid = scene(URGENT, LOW), URGENT.metadata.uid
    assert scene.preempt([URGENT], ["v"])
    if after_eviction:
        scene.wait(1)

    scene.ledger.see(node(card("GPU-c", health=False), name="n2"))
    scene.wait(5)

    assert scene.ends == [([uid], after_eviction)]
    assert (uid in scene.accounts.claims) == after_eviction
    assert bool(scene.pods[uid].metadata.annotations.get(keys.EARMARK)) == after_eviction
