"""Says in plain words why a value in a user's file does not fit the type that it is read into.

msgspec's errors have no fields, only text in the terms of Python's types, so that text is translated here.
"""

import re
from typing import NamedTuple

import msgspec

from tonnage.model.patterns import describe_decode_error

_TYPES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping of `key: value` lines",
    "null": "empty",
    "date": "a date",
    "datetime": "a date and time",
}
_BOUNDS = {">=": "at least", ">": "more than", "<=": "at most", "<": "less than"}
_UNITS = {"str": "character", "array": "item", "object": "key"}


class Mismatch(NamedTuple):
    """What is wrong with a value, and where the value is."""

    # Such as `spec.containers[0].name`. Empty for the whole document.
    path: str
    # Such as "must be text, not a list".
    problem: str

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}" if self.path else self.problem


def describe_mismatch(error: msgspec.ValidationError) -> Mismatch:
    """Return the path and the problem that a validation error reports, in plain words."""
    problem, _, place = describe_decode_error(error).partition(" - at `")
    path = place.rpartition("$")[2].rstrip("`").removeprefix(".")
    prefix = "each key " if place.startswith("key`") else ""
    return Mismatch(path, prefix + _translated(problem))


def _translated(problem: str) -> str:
    """Return msgspec's message in plain words. A message of Tonnage's own checks is returned as it is."""
    if match := re.fullmatch(r"Expected `([^`]+)`, got `([^`]+)`", problem):
        expected, actual = match.groups()
        actual = "a number with a fraction" if actual == "float" else _type_name(actual)
        return f"must be {_type_name(expected)}, not {actual}"
    if match := re.fullmatch(r"Expected `(\w+)` of length ([<>]=?) (\d+)", problem):
        unit = _UNITS.get(match[1], "item") + "s" * (match[3] != "1")
        return f"must have {_BOUNDS[match[2]]} {match[3]} {unit}"
    if match := re.fullmatch(r"Expected `\w+` ([<>]=?) (\S+)", problem):
        return f"must be {_BOUNDS[match[1]]} {match[2].removesuffix('.0')}"
    if match := re.fullmatch(r"Object missing required field (`.*`)", problem):
        return f"the key {match[1]} is missing"
    if match := re.fullmatch(r"Object contains unknown field (`.*`)", problem, re.DOTALL):
        return f"the key {match[1]} is not known"
    if match := re.fullmatch(r"Invalid enum value (.*)", problem):
        return f"{match[1]} is not one of the allowed values"
    return problem


def _type_name(union: str) -> str:
    names = [name for name in union.split(" | ") if name != "null"] or ["null"]
    return " or ".join(_TYPES.get(name, name) for name in names)
