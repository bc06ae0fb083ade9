"""The stored records: their size, their damage, how long they are kept, and how they are added up."""

import gzip
import json
import random

import pytest

from tests.support.recorders import MIDNIGHT, Cluster
from tonnage.model.errors import Invalid
from tonnage.views.card_hours import KEPT_DAYS, OTHER, Gap
from tonnage_view.usage.card_hours import read_card_hours
from tonnage_view.usage.core.amounts import DAY
from tonnage_view.usage.core.progress import Mark, Write
from tonnage_view.usage.core.record import MAX_BYTES, MAX_RECORD_ROWS, decode_record, with_write
from tonnage_view.usage.counters import MAX_SERIES, Counters
from tonnage_view.usage.days import day_text
from tonnage_view.usage.store import Store, config_map

HOUR, TODAY = 3_600_000, MIDNIGHT // 86_400
ROWS = {
    ("ml", "lab", "A100"): (4 * HOUR, 2 * HOUR, HOUR, HOUR / 2),
    ("ml", "lab", "T4"): (HOUR, 0, 0, 0),
    ("web", "shop", "T4"): (2 * HOUR, 2 * HOUR, 0, 0),
}


def content_of(totals, day=TODAY):
    return with_write(None, Write(day * DAY, totals, [], Mark(1, 1)))


def with_days(days, totals=ROWS):
    cluster = Cluster(MIDNIGHT + 86_400)
    for day in days:
        mark = Mark(day, (day + 1) * DAY)
        cluster.kube.put(config_map(f"tonnage-usage-{day_text(day)}", mark, content_of(totals, day)))
    return cluster


def random_rows(rows, length):
    rng = random.Random(0)
    return {
        (rng.randbytes(length // 2).hex(), f"queue-{n % 500}", f"model-{n % 3}"): rng.choices(
            range(10**9), k=4
        )
        for n in range(rows)
    }


def test_five_thousand_namespaces_with_three_models_each_fit_one_record():
    totals = {
        (f"team-{n // 3}-research", *key[1:]): row
        for n, (key, row) in enumerate(random_rows(15_000, 16).items())
    }

    assert {key: list(row) for key, row in decode_record(content_of(totals)).rows()} == totals


@pytest.mark.parametrize(("rows", "length"), [(MAX_RECORD_ROWS + 500, 8), (MAX_RECORD_ROWS, 62)])
def test_a_day_that_is_too_large_keeps_its_largest_rows_and_each_models_sum(rows, length):
    totals = random_rows(rows, length)

    content = content_of(totals)

    kept = dict(decode_record(content).rows())
    assert len(content) <= MAX_BYTES
    assert (OTHER, OTHER, "model-0") in kept
    assert max(totals, key=lambda key: totals[key][0]) in kept
    for model in ("model-0", "model-1"):
        sums = [sum(row[0] for key, row in each.items() if key[2] == model) for each in (kept, totals)]
        assert sums[0] == sums[1]


def edited(**fields):
    return gzip.compress(json.dumps(json.loads(gzip.decompress(content_of(ROWS))) | fields).encode())


@pytest.mark.parametrize(
    "content",
    [
        b"",
        content_of(ROWS)[:-3],
        content_of(ROWS)[:-8] + bytes(8),
        content_of(ROWS) + b"more",
        gzip.compress(gzip.decompress(content_of(ROWS)) + b" " * (9 << 20)),
        edited(version=2),
        edited(granted=[1]),
        edited(used=[-1, 0, 0]),
        edited(since=10**15),
        edited(more=1),
    ],
    ids=range(10),
)
def test_damage_is_noticed(content):
    assert decode_record(edited())
    with pytest.raises(Invalid):
        decode_record(content)


async def test_rows_are_added_up_by_the_dimensions_asked_for_within_the_days():
    report = await with_days(range(TODAY - 4, TODAY + 1)).report(["model"], days=range(TODAY - 2, TODAY))

    assert [(r.model, r.granted, r.measured, r.used, r.memory_used) for r in report.rows] == [
        ("A100", 8, 4, 2, 1),
        ("T4", 6, 4, 0, 0),
    ]
    assert (report.first_day, report.last_day, report.total.granted) == ("2026-03-30", "2026-03-31", 14)
    assert (report.recorded_from, report.gaps) == ("", [])


async def test_a_namespace_gets_only_its_own_rows_and_total():
    report = await with_days([TODAY]).report(["namespace", "queue", "model"], "ml")

    assert [(r.namespace, r.queue, r.used) for r in report.rows] == [("ml", "lab", 1), ("ml", "lab", None)]
    assert report.total.granted == 5
    assert (await with_days([TODAY]).report(namespace="absent")).rows == []


async def test_a_day_without_a_record_is_a_gap():
    report = await with_days([TODAY - 3, TODAY]).report()

    assert report.gaps == [Gap("2026-03-30T00:00:00Z", "2026-04-01T00:00:00Z")]
    assert report.recorded_from == "2026-03-29T00:00:00Z"


async def test_days_before_the_first_record_are_told_when_the_records_begin():
    report = await with_days([TODAY]).report(days=range(TODAY - 9, TODAY - 5))

    assert (report.rows, report.recorded_from) == ([], "2026-04-01T00:00:00Z")


async def test_an_answer_that_would_be_too_long_is_refused_before_all_is_read():
    cluster = with_days(
        range(TODAY - 11, TODAY + 1), {(f"n{n}", "", "T4"): (1, 0, 0, 0) for n in range(17_000)}
    )

    with pytest.raises(Invalid, match="over 100,000 rows"):
        await cluster.report()
    assert cluster.kube.reads < 12


async def test_past_days_are_fetched_once():
    cluster = with_days(range(TODAY - 399, TODAY + 1))
    store = Store(cluster.kube, "tonnage")

    for _ in range(2):
        report = await read_card_hours(store, range(TODAY + 1), ["day"], "", 1000 * cluster.now)

    assert (len(report.rows), report.total.granted, cluster.kube.reads) == (400, pytest.approx(2800), 400)


@pytest.mark.parametrize(("today", "kept"), [(TODAY, KEPT_DAYS + 1), (TODAY + 3650, KEPT_DAYS)])
async def test_old_days_are_deleted_but_not_for_a_wrong_clock(today, kept):
    cluster = with_days(range(TODAY - KEPT_DAYS - 7, TODAY + 1))
    cluster.kube.put({"metadata": {"name": "tonnage-usage-notes"}})
    store = Store(cluster.kube, "tonnage")

    for _ in range(4):
        await store.delete_expired(await store.list(), today)

    assert [each.day for each in await store.list()] == list(range(TODAY - kept + 1, TODAY + 1))
    assert "tonnage-usage-notes" in cluster.kube.objects


def test_the_counters_series_are_bounded():
    counters = Counters()
    counters.add({(f"n{n}", "", 'T"4'): (1000, 0, 0, 0) for n in range(MAX_SERIES + 7)})

    lines = [line for line in "".join(counters.text(True)).splitlines() if line.startswith("tonnage_usage_g")]

    assert len(lines) == MAX_SERIES + 1
    assert lines[0].endswith('{namespace="n0",queue="",model="T\\"4"} 1.000')
    assert lines[-1].endswith('model="(other)"} 7.000')
