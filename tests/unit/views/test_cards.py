"""The usage report of `tonnage top`."""

import pytest

from tests.builders import card, node_json
from tests.support.filled_ledger import ledger_of, page_of, tenant, troubled_page
from tonnage.views.cards import CardFilter, card_report


@pytest.fixture
def page():
    return troubled_page()


def test_a_card_is_full_once_its_kubelet_has_no_slot_left():
    ledger = ledger_of([node_json(card("a0"), card("a1"), allocatable=1)], [tenant("p", "a0", 100)])

    total = card_report(page_of(ledger), CardFilter()).total

    assert (total.idle, total.full, total.most_free_memory) == (0, 2, 0)


@pytest.mark.parametrize(
    ("choice", "ids"),
    [
        ({"node": "n2"}, ["b0"]),
        ({"node": "n[1]", "model": "a100"}, ["a0", "a1"]),
        ({"namespace": "ml"}, ["a0", "zz"]),
        ({"node": "n"}, []),
    ],
)
def test_filters(page, choice, ids):
    assert [each.id for each in card_report(page, CardFilter(**choice)).cards] == ids
