import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.topology.builders import refusal
from tonnage_topology.core.names import check_label_key, fnv1a, label_value, object_name

texts = st.text(max_size=70) | st.text("aZ0-_./ ", min_size=50, max_size=70)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("S-2c5e_a.B", "S-2c5e_a.B"),
        ("a" * 63, "a" * 63),
        ("a" * 64, "xdb007849f35ebbe5"),
        ("a/b", "a-b-c14cddc0"),
        ("", "x-e3b0c442"),
    ],
)
def test_label_values(text, value):
    assert label_value(text) == value


def test_length_is_counted_in_bytes():
    assert label_value("\u00e9" * 32) == "x" + fnv1a(b"\xc3\xa9" * 32)


def test_the_hash_is_fnv_1a_and_is_not_padded():
    assert [fnv1a(b""), fnv1a(b"a"), fnv1a(b"aa")] == [
        "cbf29ce484222325",
        "af63dc4c8601ec8c",
        "89c4307b54596b7",
    ]


def test_names_that_clean_to_the_same_text_stay_apart():
    names = ["a-b", "a/b", "a:b", "a b", "-a-b", "a-b\n"]
    assert len(set(map(label_value, names))) == len(names)


@given(texts)
def test_any_text_becomes_a_legal_value_that_needs_no_more_cleaning(text):
    value = label_value(text)
    assert re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", value, re.ASCII)
    assert label_value(value) == value


def test_an_object_name_is_a_slug_and_a_digest():
    assert object_name("p", "A/ b").rpartition("-")[0] == "p-a-b"
    assert object_name("p", "abc") == "p-abc-ba7816bf"
    assert len(object_name("p", "a" * 100)) == 63


@given(texts)
def test_any_text_becomes_a_legal_object_name(text):
    name = object_name("topograph-node", text)
    assert re.fullmatch(r"topograph-node(-[a-z0-9]+)+-[0-9a-f]{8}", name)
    assert len(name) <= 63


@pytest.mark.parametrize("key", ["a", "A_b.c-D", "example.com/rack", f"{'a' * 253}/{'b' * 63}"])
def test_good_keys(key):
    assert check_label_key(key, "here") == key


@pytest.mark.parametrize(
    "key",
    ["", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", "a b", "-a", "a\n", "b" * 64, "a" * 254 + "/b"],
)
def test_bad_keys(key):
    assert re.fullmatch("here: '.*' is not a valid label key", refusal(check_label_key, key, "here"))
