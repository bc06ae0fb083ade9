"""`tonnage up --sample`, as the commands show it."""

import pytest

from tests.e2e.operate.cli import data, text
from tests.support.waiting import until
from tonnage_cli.errors import CommandError
from tonnage_cli.sample import contents
from tonnage_cli.stack.control import running_stack

pytestmark = pytest.mark.own_cluster


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running_stack(tmp_path_factory.mktemp("sample"), sample=True) as stack:
        yield stack


async def test_top_shows_use_beside_grant_and_what_is_idle_free_and_stranded(stack):
    async def all_measured():
        capacity = (await data("top", "--dir", stack.root))["capacity"]
        assert capacity["total"]["measured"] == pytest.approx(capacity["total"]["granted"], abs=0.001)
        return capacity

    capacity = await until(all_measured)

    total, teams = capacity["total"], {each["namespace"]: each for each in capacity["namespaces"]}
    assert teams.keys() == set(contents.TEAMS)
    assert (total["cards"], total["closed"]) == (112, 5)
    # Three cards have all their cores granted, with 16,000 of their 81,920 MiB.
    assert total["stranded"] >= 3 * (1 - 16_000 / 81_920) - 0.001
    idle = pytest.approx(2 + 4 * 8000 / 23_034, abs=0.001)
    assert (total["idle"], teams["notebooks"]["idle"]) == (idle, idle)
    assert (teams["batch"]["granted"], teams["batch"]["coresUsed"]) == (7, pytest.approx(7 * 0.41))
    assert "(idle)" in await text("top", "-n", "notebooks", "--dir", stack.root, COLUMNS="200")


async def test_work_waits_for_room_for_a_limit_and_for_ever(stack):
    async def all_judged():
        work = (await data("queue", "--dir", stack.root))["work"]
        assert {(each["namespace"], each["state"]) for each in work} == {
            ("vision", "waiting"),
            ("batch", "waiting"),
            ("language", "gated"),
            ("speech", "never"),
        }
        return True

    await until(all_judged)


async def test_usage_has_the_made_up_days_and_goes_on_from_today_with_no_gap(stack):
    async def today_is_counted():
        usage = await data("usage", "--by", "day", "--dir", stack.root)
        assert len(usage["rows"]) == 30
        return usage

    usage = await until(today_is_counted)

    *past, today = sorted(usage["rows"], key=lambda row: row["day"])
    assert all(0 < row["used"] < row["granted"] <= 112 * 24 for row in past)
    assert 0 < today["granted"] < 112
    assert usage["gaps"] == []


def test_the_sample_needs_its_own_fleet_and_queues(tmp_path):
    (settings := tmp_path / "settings.yaml").write_text("log: {level: debug}\n")

    for options, why in (
        ({"nodes": 3}, "cannot go with --nodes"),
        ({"config": settings}, "set queues.enabled"),
    ):
        with (
            pytest.raises(CommandError, match=why),
            running_stack(tmp_path / "stack", sample=True, **options),
        ):
            pass
    assert not (tmp_path / "stack").exists()
