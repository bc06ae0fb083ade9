"""Each suggestion is carried out on the plain objects, and the ledger's writer must then grant the pod."""

import copy

import msgspec
import pytest

from tests.builders import VENDORS, pod_json
from tests.support.filled_ledger import explained, ledger_of, page_of, printed, reserve
from tests.support.vendors import BUILT_IN, MANY
from tonnage.api.accounting import Release
from tonnage.model.objects import Container
from tonnage.views.cards import CardFilter, card_report, main_gauge
from tonnage_cli.operate.explain_view import draw
from tonnage_cli.operate.top_view import draw as draw_top

each_vendor = pytest.mark.parametrize("row", BUILT_IN, ids=lambda row: row.name)


def admitted(container, row):
    made = copy.deepcopy(container)
    made["resources"]["limits"] |= VENDORS[row.word].normalize(msgspec.convert(made, Container), {}).limits
    return made


def quota(hard):
    return {"metadata": {"name": "q", "namespace": "ml"}, "spec": {"hard": hard}}


def filled(row, hard=None, most=1000):
    """A node that holds as many of the vendor's small pods as it can."""
    ledger, count = ledger_of([row.node()], quotas=[quota(hard or {})]), 0
    while count < most and reserve(ledger, pod_json(admitted(row.container(), row), name=f"t{count}"), "n1"):
        count += 1
    return ledger


def carry_out(suggestion, row, container, hard, most):
    container, leaving = copy.deepcopy(container), []
    for change in suggestion.changes:
        if change.kind == "limit":
            container["resources"]["limits"][change.key] = str(change.value)
        elif change.kind == "quota":
            hard = hard | {f"limits.{change.key}": str(change.value)}
        elif change.kind == "pods":
            assert change.value >= len(change.names) > 0
            leaving = change.names if change.value == len(change.names) else None
        else:
            assert change.kind == "node"
            most = 0
    ledger = filled(row, most=most)
    for name in [f"ml/{uid}" for uid in ledger.accounts.claims] if leaving is None else leaving:
        ledger.apply(Release(name.removeprefix("ml/"), "n1"), 0)
    ledger.accounts.limits = ledger_of(quotas=[quota(hard)]).accounts.limits
    return reserve(ledger, pod_json(admitted(container, row)), suggestion.node)


@each_vendor
@pytest.mark.parametrize("many", [False, True])
def test_a_full_node(row, many):
    container = admitted(row.container(many=many), row)

    told = explained(filled(row), pod_json(container))

    assert told.state == "refused"
    assert {"pods", "node"} <= {each.changes[0].kind for each in told.suggestions}
    assert all(carry_out(each, row, container, {}, 1000) for each in told.suggestions), told.suggestions
    assert f"{row.word} card" in printed(lambda console: draw("ml/p", told))


@each_vendor
def test_a_quota_is_raised_in_its_own_units_and_no_further(row):
    container, hard = admitted(row.container(many=True), row), row.hard(row.many_cost - 1)

    told = explained(filled(row, hard, most=0), pod_json(container))

    (change,) = told.suggestions[0].changes
    assert (change.kind, change.key, change.value) == ("quota", row.quota, row.many_cost)
    assert [gap.resource for gap in told.quota] == [row.quota]
    assert all(carry_out(each, row, container, hard, 0) for each in told.suggestions), told.suggestions


@each_vendor
def test_top_shows_one_pods_share(row):
    found = card_report(page_of(filled(row, most=1)), CardFilter())

    assert [main_gauge(card).held > 0 for card in found.cards].count(True) == 1
    assert found.total.cards == MANY
    assert "▒" in printed(lambda console: draw_top(found, console, None))
