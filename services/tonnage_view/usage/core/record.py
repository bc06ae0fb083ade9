"""The stored form of one day's totals: JSON in columns, in gzip. docs/reference/view.md describes it."""

import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from tonnage.model.errors import Invalid
from tonnage.views.card_hours import OTHER
from tonnage_view.usage.core.amounts import Amounts, Interval, Key, Totals, add_to, joined
from tonnage_view.usage.core.periods import MAX_GAPS
from tonnage_view.usage.core.progress import Write

VERSION = 1
MAX_RECORD_ROWS = 20_000
# A ConfigMap holds 1 MiB.
MAX_BYTES = 900_000
_MAX_JSON_BYTES = 8 << 20
_FOLDED_MODELS = 64
_GZIP = 31

# Up to the year 2286.
MAX_TIME = 10**13
_Time = Annotated[int, Meta(ge=0, lt=MAX_TIME)]
_Column = list[Annotated[int, Meta(ge=0, le=2**53)]]


class Record(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """One day's totals. A row is the items at one position of the seven columns."""

    version: Literal[1]
    since: _Time  # the first moment that it counts
    gaps: Annotated[list[tuple[_Time, _Time]], Meta(max_length=MAX_GAPS)]
    namespaces: Annotated[list[str], Meta(max_length=MAX_RECORD_ROWS)]
    queues: list[str]
    models: list[str]
    granted: _Column
    measured: _Column
    used: _Column
    memory_used: _Column

    def __post_init__(self) -> None:
        if {len(self.queues), len(self.models), *map(len, self.amounts)} != {len(self.namespaces)}:
            raise ValueError("its columns differ in length")

    @property
    def amounts(self) -> tuple[list[int], ...]:
        """The columns of card-milliseconds."""
        return self.granted, self.measured, self.used, self.memory_used

    def rows(self) -> Iterator[tuple[Key, Amounts]]:
        """Return each row's key and amounts."""
        keys = zip(self.namespaces, self.queues, self.models, strict=True)
        return zip(keys, zip(*self.amounts, strict=True), strict=True)


def decode_record(content: bytes) -> Record:
    """Return the record that was stored, or raise `Invalid`. Gzip's checksum shows any changed byte."""
    unpacker = zlib.decompressobj(_GZIP)
    try:
        text = unpacker.decompress(content, _MAX_JSON_BYTES + 1)
        if not unpacker.eof or unpacker.unused_data:
            raise ValueError("it is cut short, or too long")
        return msgspec.json.decode(text, type=Record)
    except (zlib.error, ValueError, RecursionError) as error:
        raise Invalid(f"the record is damaged: {error}") from error


def with_write(record: Record | None, write: Write) -> bytes:
    """Return the stored form of a record with a write added. It is never longer than `MAX_BYTES`."""
    totals = add_to(add_to({}, record.rows() if record else ()), write.totals.items())
    gaps = joined([*(record.gaps if record else ()), *write.gaps], MAX_GAPS)
    since = min(record.since, write.start) if record else write.start
    most = MAX_RECORD_ROWS
    while True:
        totals = _folded(totals, most)
        text = _json(totals, since, gaps)
        if len(text) <= _MAX_JSON_BYTES and len(content := zlib.compress(text, 1, _GZIP)) <= MAX_BYTES:
            return content
        most = len(totals) * 3 // 4


def _json(totals: Totals, since: int, gaps: list[Interval]) -> bytes:
    keys = sorted(totals)
    namespaces, queues, models = ([key[n] for key in keys] for n in range(3))
    rows = [totals[key] for key in keys]
    granted, measured, used, memory = ([min(round(row[n]), 2**53) for row in rows] for n in range(4))
    return msgspec.json.encode(
        Record(1, since, gaps, namespaces, queues, models, granted, measured, used, memory)
    )


def _folded(totals: Totals, most: int) -> Totals:
    """Return at most `most` rows with the same sums: the largest as they are, and the rest by model alone."""
    if len(totals) <= most:
        return totals
    ranked = sorted(totals, key=lambda key: totals[key][0], reverse=True)
    kept = most - _FOLDED_MODELS - 1
    models = dict(Counter(model for _, _, model in ranked[kept:]).most_common(_FOLDED_MODELS))
    rest = (((OTHER, OTHER, key[2] if key[2] in models else OTHER), totals[key]) for key in ranked[kept:])
    return add_to({key: totals[key] for key in ranked[:kept]}, rest)
