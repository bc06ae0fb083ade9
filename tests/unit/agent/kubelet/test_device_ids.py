import pytest

from tests.unit.agent.builders import cards
from tonnage_agent.kubelet.device_ids import cards_on_same_numa_nodes, is_numa_aligned, preferred_device_ids

CARDS = cards(a=0, b=0, c=1, d=1, x=-1)


@pytest.mark.parametrize(
    ("held", "picked", "expected"),
    [
        ("a", ["a-0"], True),
        ("a", ["b-0"], True),
        ("a", ["c-0"], False),
        ("ac", ["a-0", "b-0"], False),
        ("ac", ["b-0", "d-0"], True),
        ("x", ["a-0"], True),
        ("a", ["x-0"], True),
    ],
)
def test_alignment_is_by_numa_node(held, picked, expected):
    assert is_numa_aligned(held, cards_on_same_numa_nodes(picked, CARDS), CARDS) == expected


@pytest.mark.parametrize(
    ("held", "available", "required", "expected"),
    [
        ("db", "a-0 b-0 b-1 d-3", "", "d-3 b-0"),
        ("d", "a-0 c-0", "", "c-0"),
        ("d", "a-0", "", "a-0"),
        ("ab", "a-0 a-1 b-0", "a-1", "a-1 b-0"),
        ("a", "a-0 b-0", "b-0", "b-0"),
        ("ab", "a-0 a-1", "", "a-0 a-1"),
    ],
)
def test_the_preference_is_of_the_right_size_and_only_of_what_was_offered(
    held, available, required, expected
):
    assert (
        preferred_device_ids(held, available.split(), required.split(), len(held), CARDS) == expected.split()
    )
