"""Shares one object among equal values, since the pods of a workload repeat theirs thousands of times."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar, cast

_Value = TypeVar("_Value", bound=Hashable)


def interned(value: _Value) -> _Value:
    """Return an equal value that was seen lately, or this one. That saves memory, and comparisons."""
    return cast(_Value, _first_seen(value))


@lru_cache(maxsize=16_384)
def _first_seen(value: Hashable) -> Hashable:
    return value
