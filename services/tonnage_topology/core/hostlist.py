"""Slurm's way of writing many names at once: `gpu[01-03,07]`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product
from math import prod

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.graph import MAX_HOSTS

_MAX_NAME = 253
_MAX_DIGITS = 18
_ITEM = re.compile(r"(?:[^\[\],]|\[[^\[\]]*\])+")
_RANGE = re.compile(rf"\s*([0-9]{{1,{_MAX_DIGITS}}})\s*(?:-\s*([0-9]{{1,{_MAX_DIGITS}}})\s*)?")
_NAME_PART = re.compile(r"[^\[\],\s\x00-\x1f\x7f-\x9f]*")


def is_name(text: str) -> bool:
    """Return whether `text` can be the name of one node in a host list."""
    return 0 < len(text) <= _MAX_NAME and _NAME_PART.fullmatch(text) is not None


def expand(text: str, max_names: int = MAX_HOSTS) -> list[str]:
    """Return the names in a host list. More than `max_names` raise `Invalid` before they are built."""
    if _ITEM.sub("", text).strip(", "):
        raise Invalid(f"{quoted(text)} has an unmatched bracket")
    names: list[str] = []
    for item in filter(None, map(str.strip, _ITEM.findall(text))):
        parts = re.split(r"\[(.*?)\]", item, flags=re.DOTALL)
        if not all(map(_NAME_PART.fullmatch, parts[::2])):
            raise Invalid(f"{quoted(item)} has a space or a control character in it")
        ranges = [_ranges(part, item) for part in parts[1::2]]
        digits = sum(max(len(f"{numbers[-1]:0{width}}") for numbers, width in bracket) for bracket in ranges)
        if sum(map(len, parts[::2])) + digits > _MAX_NAME:
            raise Invalid(f"{quoted(item)} is longer than {_MAX_NAME} characters")
        if prod(sum(len(numbers) for numbers, _ in bracket) for bracket in ranges) > max_names - len(names):
            raise Invalid(f"{quoted(item)} passes the limit of {MAX_HOSTS} nodes")
        choices = [[part] for part in parts]
        choices[1::2] = [
            [f"{n:0{width}}" for numbers, width in bracket for n in numbers] for bracket in ranges
        ]
        names += map("".join, product(*choices))
    return names


def _ranges(text: str, item: str) -> list[tuple[range, int]]:
    ranges = []
    for piece in text.split(","):
        match = _RANGE.fullmatch(piece)
        if match is None or int(match[1]) > int(match[2] or match[1]):
            raise Invalid(f"{quoted(item)} has {quoted(piece)} where a number or a rising range belongs")
        ranges.append((range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])))
    return ranges


def compact(names: Iterable[str]) -> str:
    """Return the host list for these names, with consecutive numbers joined into ranges."""
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in set(names):
        stem = name[:-_MAX_DIGITS] + name[-_MAX_DIGITS:].rstrip("0123456789")
        groups[stem, stem != name].append(name[len(stem) :])
    return ",".join(
        stem + numbers[0] if len(numbers) == 1 else f"{stem}[{','.join(_runs(numbers))}]"
        for (stem, _), numbers in sorted(groups.items())
    )


def _runs(numbers: list[str]) -> Iterator[str]:
    first, *rest = sorted(numbers, key=lambda digits: (len(digits), digits))
    last = first
    for digits in [*rest, ""]:
        # A range pads every number to the width of its first.
        if digits != f"{int(last) + 1:0{len(first)}}":
            yield first if first == last else f"{first}-{last}"
            first = digits
        last = digits
