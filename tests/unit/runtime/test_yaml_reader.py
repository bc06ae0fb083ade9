"""What users are told about YAML that cannot be read, by either parser."""

from typing import Annotated, Literal

import msgspec
import pytest

from tonnage.runtime.errors import SettingsError
from tonnage.runtime.validation_messages import describe_mismatch
from tonnage.runtime.yaml_reader import parse_yaml, parse_yaml_dump


@pytest.mark.parametrize("parse", [parse_yaml, parse_yaml_dump])
@pytest.mark.parametrize(
    ("content", "start"),
    [
        ("a:\n  b: 1\n c: 2\n", ", line 3: the indentation does not match"),
        ("a:\n- b\n  - c: 1\n", ", line 3: a colon and a space cannot come here"),
        ("a: b: c\n", ", line 1: a colon and a space cannot come here"),
        ("a: - b\n", ", line 1: a list's `-` must start a line"),
        ("a: 1\nb:2\nc: 3\n", ", line 2: a key lacks its colon"),
        ('a: 1\nb: "x\nc: 3\n', ", line 2: a quote is opened and never closed"),
        ('a: 1\nb: "C:\\dir"\n', ", line 2: a backslash within double quotes"),
        ("a: [1, 2\nb: 3\n", ", line 1: a list in `[ ]` lacks a comma or its closing bracket"),
        ("a: {b: 1\nc: 3\n", ", line 1: a mapping in `{ }` lacks a comma or its closing brace"),
        ("a: 1\nb: @c\n", ", line 2: a value starts with a tab, `@`"),
        ("a: *b\n", ", line 1: `*` or `&` at the start of a value"),
        ("a: !b c\n", ", line 1: a value starts with `!`"),
        ("a: {{ b }}\n", ", line 1: a key must be text"),
        ("a: 1\na: 2\n", ", line 2: 'a' is set twice"),
        ("a: 2024-13-45\n", ": a value cannot be read: it looks like a date"),
        ("a: \x01\n", ": it holds a control character, at byte 3"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_cause(parse, content, start):
    with pytest.raises(SettingsError) as refused:
        parse(content, "pods.yaml")

    assert str(refused.value).startswith(f"pods.yaml{start}")


def test_a_dump_may_hold_several_documents():
    assert parse_yaml_dump("---\na: 1\n---\nb: 2\n---\n", "dump") == [{"a": 1}, {"b": 2}]


class Sample(msgspec.Struct, forbid_unknown_fields=True):
    name: Annotated[str, msgspec.Meta(max_length=3)]
    sizes: tuple[Annotated[int, msgspec.Meta(ge=1)], ...] = ()
    limits: dict[str, str | int] | None = None
    mode: Literal["on", "off"] = "on"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "must be a mapping of `key: value` lines, not a list"),
        ({}, "the key `name` is missing"),
        ({"name": "a", "nmae": 1}, "the key `nmae` is not known"),
        ({"name": None}, "name: must be text, not empty"),
        ({"name": "long"}, "name: must have at most 3 characters"),
        ({"name": "a", "sizes": [1, 0]}, "sizes[1]: must be at least 1"),
        ({"name": "a", "sizes": [0.5]}, "sizes[0]: must be a whole number, not a number with a fraction"),
        ({"name": "a", "limits": {"x": []}}, "limits[...]: must be a whole number or text, not a list"),
        ({"name": "a", "limits": {1: "x"}}, "limits: each key must be text, not a whole number"),
        ({"name": "a", "mode": "x"}, "mode: 'x' is not one of the allowed values"),
    ],
)
def test_a_value_of_the_wrong_type_is_described_in_plain_words(value, message):
    with pytest.raises(msgspec.ValidationError) as refused:
        msgspec.convert(value, Sample)

    assert str(describe_mismatch(refused.value)) == message
