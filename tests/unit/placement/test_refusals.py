"""What the owner of a waiting pod is told. kube-scheduler reads it as a format string, so it has no `%`."""

from tests.builders import MEMORY, card, container, gpu
from tests.unit.placement.fitting import attempt, outcome
from tonnage.model.devices import Load
from tonnage.model.refusal_messages import describe, describe_nodes


def test_reasons_are_counted_and_sorted_as_strings():
    cards = [card(f"small-{i}", 10) for i in range(10)] + [card(name, health=False) for name in "xy"]
    assert outcome([*cards, card("fits")], gpu(1000, gpu=2)) == (
        "AllocatedCardsInsufficientRequest with only 1 found and CardInsufficientMemory on 10 of 13 "
        "cards and CardNotHealth on 2 of 13 cards"
    )


def test_what_was_free_is_reported_for_usable_cards_only():
    cards = [card("a"), card("b", 80_000, health=False)]
    refusal = attempt(cards, gpu(1), gpu(9000, "second", gpucores=20), loads={"a": Load(2, 8000, 30)})
    assert describe([refusal]) == (
        "CardInsufficientMemory on 1 of 2 cards and CardNotHealth on 1 of 2 cards (container second "
        "asked for 1 card with 9000 MiB "
        "and 20 cores; most free on a card: 7999 MiB, 70 cores, 7 slots)"
    )


def test_a_quota_is_named_with_what_was_asked_and_what_is_left():
    refusal = attempt([card("a"), card("b")], container(gpu=2, gpumem_percentage=50), free={MEMORY: 9000})
    assert describe([refusal]) == (
        "AllocatedCardsInsufficientRequest with only 1 found and ResourceQuotaNotFit on 1 of 2 "
        "cards (container app asked for 2 cards, "
        "each with 50 percent of its memory and 0 cores; most free on a card: 16000 MiB, 100 cores, "
        "10 slots; the pod needs 16000 of nvidia.com/gpumem, but quota q has only 9000 of its 50000 left)"
    )


def test_an_overdrawn_quota_is_reported_as_having_nothing_free():
    assert "quota q has none of its 50000 left" in describe([attempt([card("a")], gpu(1), free={MEMORY: -5})])


def test_nodes_refused_for_the_same_reasons_share_one_sentence():
    refusals = {f"n{size}": attempt([card("a", size)], gpu(9000)) for size in (1000, 8000)}
    shared = (
        "CardInsufficientMemory on 1 of 1 card (container app asked for 1 card with 9000 MiB and 0 cores; "
        "most free on a card: 8000 MiB, 100 cores, 10 slots)"
    )
    told = describe_nodes(refusals | {"bare": attempt([], gpu(9000))})
    assert told == {"n1000": shared, "n8000": shared, "bare": "node unregistered"}
