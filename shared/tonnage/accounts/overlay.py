"""A mapping that can be edited without editing the mapping beneath it."""

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Overlay(MutableMapping[_Key, _Value]):
    """A copy-on-write view of a mapping whose values are never None.

    Reads fall through to the base, and writes and deletions stay in the overlay. So making an overlay costs
    the same however large the base is.
    """

    __slots__ = ("_base", "_edits")

    def __init__(self, base: Mapping[_Key, _Value]) -> None:
        self._base = base
        self._edits: dict[_Key, _Value | None] = {}  # None marks a deletion

    def __getitem__(self, key: _Key) -> _Value:
        value: _Value | None = self.get(key)
        if value is None:
            raise KeyError(key)
        return value

    def __setitem__(self, key: _Key, value: _Value) -> None:
        self._edits[key] = value

    def __delitem__(self, key: _Key) -> None:
        if self.get(key) is None:
            raise KeyError(key)
        self._edits[key] = None

    def __iter__(self) -> Iterator[_Key]:
        yield from (key for key in self._base if key not in self._edits)
        yield from (key for key, value in self._edits.items() if value is not None)

    def __len__(self) -> int:
        added = sum((value is not None) - (key in self._base) for key, value in self._edits.items())
        return len(self._base) + added

    # The inherited forms of these three raise and catch a KeyError at every miss, which is slow.

    def __contains__(self, key: Any) -> bool:
        return self.get(key) is not None

    def get(self, key: _Key, default: Any = None) -> Any:
        """Return the value of `key`, or `default` if it has none."""
        value = self._edits[key] if key in self._edits else self._base.get(key)
        return default if value is None else value

    def pop(self, key: _Key, default: Any = None) -> Any:
        """Remove `key` from the overlay, and return the value that it had, or `default`."""
        value = self.get(key, default)
        self._edits[key] = None
        return value


def flattened(mapping: Mapping[_Key, _Value]) -> dict[_Key, _Value]:
    """Return a plain copy of a mapping. For an overlay, this is much faster than iterating over it."""
    if not isinstance(mapping, Overlay):
        return dict(mapping)
    entries: dict[_Key, _Value] = flattened(mapping._base)
    for key, value in mapping._edits.items():
        if value is None:
            entries.pop(key, None)
        else:
            entries[key] = value
    return entries
