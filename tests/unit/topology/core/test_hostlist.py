import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.unit.topology.builders import refusal
from tonnage_topology.core.hostlist import compact, expand


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("gpu[01-03,07]", "gpu01 gpu02 gpu03 gpu07"),
        ("n[9-10]", "n9 n10"),
        ("n[099-100]", "n099 n100"),
        ("[0101-0102]", "0101 0102"),
        ("a, b[ 1 - 2 ] ,", "a b1 b2"),
        ("r[1-2]n[1,3].lab", "r1n1.lab r1n3.lab r2n1.lab r2n3.lab"),
        ("", ""),
    ],
)
def test_expansion(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("gpu07 gpu02 gpu01 gpu03 gpu01", "gpu[01-03,07]"),
        ("gpu07", "gpu07"),
        ("n10 n9 n8", "n[8-10]"),
        ("n1 n02 n3", "n[1,3,02]"),
        ("b2 b a1 b1", "a1,b,b[1-2]"),
        ("1101 1102", "[1101-1102]"),
        ("", ""),
    ],
)
def test_compaction(names, text):
    assert compact(names.split()) == text


@given(st.sets(st.builds(str.__add__, st.sampled_from(["", "n", "r1-n"]), st.text("0189", max_size=3))))
@example({"n" + "1" * 19, "n" + "1" * 18 + "2"})
def test_a_compacted_list_expands_to_the_same_names(names):
    names = names - {""}
    assert sorted(expand(compact(names))) == sorted(names)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("n[1-2", "has an unmatched bracket"),
        ("n1]", "has an unmatched bracket"),
        ("n[[1]]", "has an unmatched bracket"),
        ("n[3-1]", "has '3-1' where a number or a rising range belongs"),
        ("n[a-b]", "has 'a-b' where a number or a rising range belongs"),
        ("n[]", "has '' where a number or a rising range belongs"),
        ("n[\u0661]", "has '\u0661' where a number or a rising range belongs"),
        ("a b", "has a space or a control character in it"),
        ("a\x1bb", "has a space or a control character in it"),
        ("n[0-100000]", "passes the limit of 100000 nodes"),
        # These two would not fit in memory, so a refusal shows that nothing was made first.
        ("n[1-999999999999999999]", "passes the limit of 100000 nodes"),
        ("a[1-9999]b[1-9999]c[1-9999]", "passes the limit of 100000 nodes"),
    ],
)
def test_bad_lists_are_refused(text, problem):
    assert refusal(expand, text) == f"{text!r} {problem}"


def test_the_limit_on_names_is_shared_by_all_items():
    assert expand("a[1-2],b", 3) == ["a1", "a2", "b"]
    assert refusal(expand, "a[1-2],b", 2).startswith("'b' passes the limit")


def test_the_longest_name_of_a_range_must_be_a_possible_node_name():
    assert len(expand("n" * 251 + "[9-10]")[-1]) == 253
    assert refusal(expand, "n" * 252 + "[9-10]").endswith("is longer than 253 characters")


def test_a_number_too_long_to_count_is_refused():
    assert refusal(expand, f"n[0-{'9' * 19}]").endswith("where a number or a rising range belongs")
