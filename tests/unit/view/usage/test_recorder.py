"""The stored totals against a plain recount, through crashes, takeovers and wrong clocks."""

import asyncio
import random

import pytest

from tests.builders import card, inventory
from tests.support.recorders import MIDNIGHT, Cluster
from tests.support.waiting import until
from tonnage.accounts.changes import NodeChange
from tonnage.model.claims import State
from tonnage.model.use import SliceUse, UseReport
from tonnage.views.card_hours import Gap, UnreadRecord
from tonnage_view.usage.store import NotStored

TODAY = "tonnage-usage-2026-04-01"


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
async def view(cluster):
    """A replica that has stored a minute of one whole card, whose pod is p0."""
    view = await cluster.start_view()
    cluster.run()
    await cluster.wait(60, writer=view)
    return view


async def churn(cluster, rng):
    """Let up to nine seconds pass, in which pods start and end. At most four run at once."""
    for _ in range(3):
        cluster.now += rng.randrange(1, 3000) / 1000
        running = list(cluster.accounts.claims)
        if running and (len(running) == 4 or rng.random() < 0.5):
            cluster.end(rng.choice(running))
        else:
            cluster.run(rng.choice(["ml", "web"]), rng.choice([0.125, 0.25]), rng.choice(["A100", "T4"]))
    for view in cluster.views:
        await view.tick()


@pytest.mark.parametrize("seed", range(12))
async def test_replicas_that_all_write_at_will_count_each_moment_once(seed):
    rng, cluster = random.Random(seed), Cluster(MIDNIGHT - 200)
    views = [await cluster.start_view() for _ in range(3)]
    await cluster.wait(15, writer=views[0])

    for turn in range(100):
        await churn(cluster, rng)
        for view in views:
            # With periods that end together, no write ends inside one, and the total must be exact.
            view.recorder.follower.cut()
            if rng.random() < 0.5:
                await view.catch_up(write=False)
        if rng.random() < 0.3:
            cluster.kube.deliver_late_writes()
        if rng.random() < 0.4:
            cluster.kube.fault = rng.choice([None, None, "late", "unanswered", "refused"])
            await rng.choice(views).catch_up()
        if turn % 8 == 7:
            # Before any replica has so many periods that it makes two of them one.
            for view in views:
                await view.catch_up(write=view is views[turn % 3])
    cluster.kube.fault = None
    await views[0].catch_up()
    cluster.kube.deliver_late_writes()

    # The period that midnight falls in is divided evenly.
    assert await cluster.stored() == pytest.approx(cluster.recount(), abs=3)
    assert await cluster.total() == pytest.approx(sum(cluster.recount().values()), abs=0.05)


@pytest.mark.parametrize("seed", range(30))
async def test_a_takeover_is_wrong_by_less_than_a_minute_whatever_the_clocks_say(seed):
    rng = random.Random(seed)
    cluster = Cluster(MIDNIGHT - rng.randrange(200))
    leader, _ = [await cluster.start_view(rng.uniform(-9000, 9000)) for _ in range(2)]
    cluster.run("steady")
    step_at, kill_at = rng.randrange(8, 14), rng.randrange(10, 12)

    for turn in range(20):
        await churn(cluster, rng)
        await churn(cluster, rng)
        if turn == step_at:
            cluster.step = rng.choice([-90_000, -3600, -45, 45, 3600, 90_000])
        if turn == kill_at:
            cluster.kube.fault = rng.choice([None, "late", "unanswered"])
            await leader.catch_up()
            cluster.kill(leader)
        for view in cluster.views:
            await view.catch_up(write=view is leader or turn > kill_at + 1)
    cluster.kube.deliver_late_writes()

    for namespace in ("steady", "ml", "web"):
        true = sum(seconds for key, seconds in cluster.recount().items() if key[1] == namespace)
        assert 3600 * (await cluster.report(namespace=namespace)).total.granted == pytest.approx(true, abs=40)


async def test_pods_that_live_for_moments_count_exactly_and_on_their_own_day():
    cluster = Cluster(MIDNIGHT - 20)
    view, rng = await cluster.start_view(), random.Random(1)
    while cluster.now < MIDNIGHT + 600:
        await churn(cluster, rng)
        if rng.random() < 0.3:
            await view.catch_up()
    await view.catch_up()

    assert await cluster.total() == pytest.approx(sum(cluster.recount().values()), abs=0.05)
    assert await cluster.stored() == pytest.approx(cluster.recount(), abs=3)


async def test_a_standby_stores_the_short_pods_that_a_killed_leader_had_not(cluster, view):
    standby = await cluster.start_view()
    await cluster.wait(15, writer=view)
    short = cluster.run("web")
    await cluster.wait(3)
    cluster.end(short)
    cluster.kill(view)
    await cluster.wait(30, writer=standby)

    assert await cluster.stored() == pytest.approx(cluster.recount(), abs=0.01)


@pytest.mark.parametrize("skew", [-600, 0, 600])
async def test_a_lone_replica_that_restarts_on_a_node_with_another_time_goes_on(cluster, view, skew):
    await cluster.wait(10)
    cluster.kill(view)
    await cluster.wait(20)
    await cluster.wait(30, writer=await cluster.start_view(skew))

    assert await cluster.total() == pytest.approx(120, abs=1.1)
    assert (await cluster.report()).gaps == []


async def test_a_leader_that_wakes_from_a_pause_adds_nothing_twice(cluster, view):
    standby = await cluster.start_view()
    await cluster.wait(10)
    cluster.kube.fault, view.paused = "late", True
    await view.catch_up()
    await cluster.wait(300, writer=standby)

    view.paused = False
    cluster.kube.deliver_late_writes()
    await view.tick()
    await view.catch_up()

    assert await cluster.total() == pytest.approx(370, abs=0.01)
    assert (await cluster.report()).gaps == []


async def test_after_days_without_a_recorder_running_pods_are_counted_and_the_gap_is_shown(cluster, view):
    ended = cluster.run("web")
    cluster.kill(view)
    cluster.now += 86_400
    cluster.end(ended)
    cluster.run("late", 0.5)
    cluster.now += 86_400
    assert (await cluster.report()).gaps == [Gap("2026-04-01T10:01:00Z", "2026-04-03T10:01:00Z")]

    await cluster.wait(15, writer=await cluster.start_view())

    known = {key: seconds for key, seconds in cluster.recount().items() if key[1] != "web"}
    assert await cluster.stored() == pytest.approx(known, abs=0.01)
    second_day = await cluster.report(days=range(MIDNIGHT // 86_400 + 1, MIDNIGHT // 86_400 + 2))
    assert second_day.gaps == [Gap("2026-04-02T00:00:00Z", "2026-04-03T00:00:00Z")]
    assert second_day.total.used is None


@pytest.mark.parametrize("how", ["reloading", "lagging", "paused"])
async def test_a_pod_is_not_counted_on_while_the_ledger_is_not_followed(cluster, view, how):
    cluster.run("web")
    if how == "reloading":
        view.replica.synced.clear()
    view.replica.lag, view.paused = 11 if how == "lagging" else 0, how == "paused"
    await view.tick()
    cluster.accounts.claims.pop("p0")
    await cluster.wait(600, writer=view)

    if how == "reloading":
        view.load()
    else:
        view.replica.accounts.claims.pop("p0")
    view.replica.lag, view.paused = 0, False
    await view.tick()
    await view.catch_up()

    expected = {("2026-04-01", "ml", "A100"): 60, ("2026-04-01", "web", "A100"): 600}
    assert await cluster.stored() == pytest.approx(expected, abs=0.01)
    assert (await cluster.report()).gaps == [Gap("2026-04-01T10:01:00Z", "2026-04-01T10:11:00Z")]


async def test_a_long_time_of_refused_writes_loses_nothing_and_takes_bounded_memory(cluster, view):
    rng = random.Random(2)
    for _ in range(600):
        await churn(cluster, rng)
        cluster.kube.fault = "refused"
        assert not await view.catch_up()
    assert len(view.recorder._progress._backlog.periods) <= 16

    await view.catch_up()

    assert await cluster.stored() == pytest.approx(cluster.recount(), abs=0.01)


@pytest.mark.parametrize("step", [-86_400, -3600, 3600, 10 * 365 * 86_400])
async def test_a_step_of_the_servers_clock_and_back_adds_and_loses_nothing(cluster, view, step):
    for cluster.step in (step, 0):
        await cluster.wait(60, writer=view)

    assert await cluster.total() == pytest.approx(180, abs=0.01)
    assert (await cluster.report()).recorded_until == "2026-04-01T10:03:00Z"


@pytest.mark.parametrize("step", [-3600, 3600])
async def test_a_step_between_a_leaders_last_write_and_the_takeover_costs_under_a_minute(cluster, view, step):
    standby = await cluster.start_view()
    await cluster.wait(10)
    await view.catch_up()
    cluster.kill(view)
    cluster.step = step
    await cluster.wait(120, writer=standby)

    assert await cluster.total() == pytest.approx(190, abs=16)


async def test_a_pod_that_starts_during_a_brief_reload_counts_from_its_start(cluster, view):
    view.replica.synced.clear()
    cluster.run("web")
    cluster.now += 3
    view.load()
    await cluster.wait(15, writer=view)

    assert await cluster.stored() == pytest.approx(cluster.recount(), abs=0.01)


async def test_a_start_under_a_clock_that_is_years_ahead_fills_only_a_month(cluster, view):
    cluster.kill(view)
    cluster.step = 10 * 365 * 86_400
    await cluster.wait(15, writer=await cluster.start_view())

    assert TODAY in cluster.kube.objects
    assert len(cluster.kube.objects) == 33


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"content": b"not gzip"}, "damaged"),
        ({"version": "2"}, "newer"),
        ({"version": "one"}, "damaged"),
    ],
)
async def test_a_record_that_cannot_be_read_is_left_reported_and_continued(cluster, view, edit, reason):
    edited = cluster.kube.edit(TODAY, **edit)
    cluster.kill(view)
    await cluster.wait(30, writer=await cluster.start_view())

    assert cluster.kube.objects[TODAY] == edited
    assert (await cluster.report()).unread == [UnreadRecord("2026-04-01", TODAY, reason)]
    assert await cluster.total() == pytest.approx(30, abs=0.01)


async def test_a_day_has_at_most_nine_records(cluster, view):
    for _ in range(8):
        cluster.kube.edit(max(cluster.kube.objects), content=b"")
        await cluster.wait(15, writer=view)
    cluster.kube.edit(f"{TODAY}-9", content=b"")

    with pytest.raises(NotStored):
        await cluster.wait(15, writer=view)
    assert len(cluster.kube.objects) == 9


async def test_a_record_that_is_deleted_is_not_counted_again(cluster, view):
    cluster.kube.objects.clear()
    await cluster.wait(30, writer=view)

    assert await cluster.total() == pytest.approx(30, abs=0.01)


async def test_use_counts_only_while_it_is_measured(cluster, view):
    def report(cores):
        cluster.use.add(UseReport(1, "n1", 15, (SliceUse("p0", "app", "A100", 4000, cores, 0, 0, 0),)), 0)

    assert (await cluster.report()).total.used is None
    for cores in (40, None):
        report(cores)
        await view.tick()
        await cluster.wait(90, writer=view)

    total = (await cluster.report()).total
    amounts = total.granted, total.measured, total.used, total.memory_used
    assert [3600 * hours for hours in amounts] == pytest.approx([240, 90, 36, 22.5], abs=0.01)


async def test_a_pod_on_its_way_counts_nothing(cluster, view):
    cluster.run("web", state=State.HELD)
    cluster.run("web", state=State.BINDING)
    await cluster.wait(15, writer=view)

    assert list(await cluster.stored()) == [("2026-04-01", "ml", "A100")]


async def test_a_slice_keeps_its_size_and_model_when_its_node_stops_listing_the_card(cluster, view):
    cluster.run("web", 0.25, "T4")
    cluster.apply(NodeChange("n1", inventory(card("A100", type="A100"))))
    await cluster.wait(60, writer=view)

    assert await cluster.stored() == pytest.approx(cluster.recount(), abs=0.01)


async def test_the_counters_of_all_replicas_add_up_to_what_is_stored(cluster, view):
    standby = await cluster.start_view()
    await cluster.wait(30, writer=view)
    cluster.kube.fault = "unanswered"
    await cluster.wait(30, writer=standby)

    series = 'tonnage_usage_granted_card_seconds_total{namespace="ml",queue="",model="A100"}'
    for each, seconds in ((view, 90), (standby, 30)):
        assert f"{series} {seconds}.000\n" in "".join(each.recorder.counters.text(True))
    assert list(view.recorder.counters.text(False)) == []


async def test_the_age_of_the_totals_grows_while_nothing_is_stored_even_if_nothing_ever_was(cluster):
    view = await cluster.start_view()
    await cluster.wait(600)
    assert view.recorder.age() == pytest.approx(600, abs=1)

    await view.catch_up()
    await cluster.wait(5)
    assert view.recorder.age() == pytest.approx(5, abs=1)


class FreeLease:
    unexpired = False

    async def acquire(self):
        self.unexpired = True

    async def keep(self):
        await asyncio.Future()

    async def release(self):
        self.unexpired = False


async def test_a_leader_resigns_while_it_lacks_the_ledger_and_stores_the_rest_when_it_stops(cluster, view):
    lease = view.recorder._lease = FreeLease()
    running = asyncio.create_task(view.recorder.run())
    await until(lambda: lease.unexpired)

    view.replica.synced.clear()
    await cluster.wait(30)
    await until(lambda: not lease.unexpired, 20)
    view.load()

    async def has_stored(seconds):
        return await cluster.total() == pytest.approx(seconds, abs=0.01)

    await until(lambda: has_stored(90))
    await cluster.wait(5)
    running.cancel()
    await asyncio.wait([running])

    assert await has_stored(95)
    assert not lease.unexpired
