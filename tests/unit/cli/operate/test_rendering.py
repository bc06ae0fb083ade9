"""The text that the operator's commands print."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Group

from tests.builders import CORES, MEMORY, card, gpu, node_json, pod_json, quota_json
from tests.support.filled_ledger import explained, ledger_of, page_of, printed, tenant, troubled_page
from tonnage.accounts.changes import ClaimChange
from tonnage.views.audit import AuditReport, Drift, Problem
from tonnage.views.cards import CardFilter, Gauge, card_report
from tonnage.views.quota import quota_report
from tonnage_cli.operate import audit, explain_view, quota, top_view
from tonnage_cli.operate.bars import bar
from tonnage_cli.operate.events import EventSummary, event_line

HOSTILE = "[red]x[/]\x1b[2J\n\u202e:smile:"
SPELT_OUT = "[red]x[/]\\x1b[2J\\n\\u202e:smile:"


@pytest.fixture
def page():
    return troubled_page()


def top(page, width=200, most=64, encoding="utf-8", **choice):
    return printed(
        lambda console: top_view.draw(card_report(page, CardFilter(**choice)), console, most),
        width,
        encoding,
    )


def test_used_and_held_are_told_apart(page):
    found = card_report(page, CardFilter())

    assert [(c.id, c.state, c.memory) for c in found.cards] == [
        ("a0", "ok", Gauge(8000, 4000, 16000)),
        ("a1", "unhealthy", Gauge(0, 0, 16000)),
        ("zz", "missing", Gauge(5, 0, 0)),
        ("b0", "overbooked", Gauge(17000, 0, 16000)),
    ]
    assert (found.total.closed, found.total.pods, found.total.most_free_memory) == (3, 4, 4000)
    assert "██████████▒▒▒▒▒░░░░░  12000/16000  30/100   2/10" in top(page)
    assert "##########+++++....." in top(page, encoding="ascii")


def not_ready(node):
    return node | {"status": node["status"] | {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


@pytest.mark.parametrize(
    ("close", "state"),
    [
        (lambda node: node | {"spec": {"unschedulable": True}}, "node-cordoned"),
        (not_ready, "node-not-ready"),
        (lambda node: node | {"status": {}}, "no-plugin"),
    ],
)
def test_the_cards_of_a_closed_node_are_not_idle_and_not_failed(close, state):
    closed = close(node_json(card("a0", 80000), card("a1", health=False)))
    page = page_of(ledger_of([closed, node_json(card("b0"), name="n2")]))

    found = card_report(page, CardFilter())

    assert [each.state for each in found.cards] == [state, "unhealthy", "ok"]
    total = found.total
    assert (total.idle, total.closed, total.failed, total.most_free_memory) == (1, 2, 1, 16000)
    assert state in top(page)
    # In a short list, a whole closed node must not crowd out a broken card.
    assert [line.split()[-1] for line in top(page, most=1).splitlines()[6:8]] == ["unhealthy", state]


def test_a_pod_deleted_by_force_is_shown_beside_its_replacement():
    ledger = ledger_of([node_json(card("a0"))], [tenant("p", "a0", 6000)])
    old = msgspec.structs.replace(ledger.accounts.claims["p"], uid="old", grants=(), deleted=True)
    ledger.accounts.apply(ClaimChange("old", old))

    found = card_report(page_of(ledger), CardFilter())

    assert (found.total.pods, found.total.memory) == (2, Gauge(12000, 0, 16000))
    assert top(page_of(ledger)).endswith("ml/p ml/p (deleted)")


@pytest.mark.parametrize("width", [32, 50, 80])
def test_a_narrow_terminal_loses_columns_and_keeps_a_line_for_each_card(page, width):
    lines = top(page, width).splitlines()

    assert max(map(len, lines)) <= width
    assert [each.split()[0] for each in lines[-4:]] == ["n1", "n1", "n1", "n2"]
    assert "overbooked" in lines[-1]


def test_a_thousand_nodes_fit_on_a_screen_with_the_worst_first():
    nodes = [node_json(*(card(f"{n}-{c}") for c in range(8)), name=f"n{n}") for n in range(1000)]
    pods = [tenant("full", "7-3", 16000, node="n7"), tenant("over", "900-1", 16001, node="n900")]

    lines = top(page_of(ledger_of(nodes, pods)), 100).splitlines()

    assert len(lines) <= 24
    assert lines[0] == "1,000 nodes, 8,000 cards, 2 pods: 0% of memory taken"
    assert lines[3].split()[-5:] == ["7,998.00", "7,998", "998", "0.00", "1"]
    assert [each.split()[:2] for each in lines[9:11]] == [["n900", "1"], ["n7", "3"]]


@given(st.builds(Gauge, *[st.integers(0, 50) | st.integers(0, 10**6)] * 3))
def test_a_bar_has_its_width_and_hides_neither_use_nor_room(gauge):
    text = printed(lambda console: bar(gauge, 6, console))

    assert len(text) == 6
    assert ("█" in text, "▒" in text) == (gauge.used > 0, gauge.held > 0)
    assert "░" in text or gauge.taken >= gauge.total


def test_quota(page):
    found = quota_report(page)

    assert [msgspec.structs.astuple(row) for row in found.quotas if row.resource == MEMORY] == [
        ("ml", MEMORY, "MiB", 8005, 4000, 20000, 7995, "q", "tonnage"),
        ("web", MEMORY, "MiB", 17000, 0, 100, -16900, "q", "tonnage"),
    ]
    assert [(row.resource, row.unit, row.limit) for row in found.quotas[:2]] == [
        ("nvidia.com/gpu", "cards", None),
        (CORES, "cores", None),
    ]
    assert "17000     0    100  -16900" in printed(lambda console: quota.draw(found, console))


def test_other_peoples_text_is_only_text():
    pod = pod_json(gpu(99999, HOSTILE))
    ledger = ledger_of([node_json(card("a"), name=HOSTILE)], quotas=[quota_json(HOSTILE, gpumem=10**6)])
    page = page_of(ledger)
    drift, problem = (
        Drift("pod", HOSTILE, HOSTILE, HOSTILE),
        Problem("allocation", HOSTILE, HOSTILE, [HOSTILE]),
    )
    report = AuditReport(True, HOSTILE, 1, 1, 1, 0, [drift], [problem])

    for text in (
        top(page),
        printed(lambda console: quota.draw(quota_report(page), console)),
        printed(lambda console: explain_view.draw(HOSTILE, explained(ledger, pod)), 400),
        printed(lambda console: Group(*audit.draw(report))),
        printed(lambda console: event_line(EventSummary(*[HOSTILE] * 6)), 400),
    ):
        assert text.count(SPELT_OUT) == text.count("x[/]") > 0
        assert text.replace("\n", "").isprintable()
