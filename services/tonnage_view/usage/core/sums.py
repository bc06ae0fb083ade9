"""Adds the rows of many days' records into the rows of one answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, count, repeat

import numpy as np

from tonnage.model.errors import Invalid
from tonnage.views.card_hours import MAX_ROWS, Dimension, Hours
from tonnage_view.usage.core.record import MAX_RECORD_ROWS, Record

_HOUR = 3_600_000
_PLACES = 6


class Sums:
    """Totals by some dimensions, of one namespace or, if that is empty, of all."""

    def __init__(self, by: Sequence[Dimension], namespace: str) -> None:
        self._by = by
        self._namespace = namespace
        # By the values of the dimensions: a column of `_sums`.
        self._places: defaultdict[tuple[str, ...], int] = defaultdict(count().__next__)
        self._sums = np.zeros((4, MAX_ROWS + MAX_RECORD_ROWS))

    def add(self, day: str, record: Record) -> None:
        """Add one record, or raise `Invalid` if the answer has become too long."""
        length = len(record.namespaces)
        names: dict[Dimension, Iterable[str]] = {
            "day": repeat(day, length),
            "namespace": record.namespaces,
            "queue": record.queues,
            "model": record.models,
        }
        keys: Iterable[tuple[str, ...]] = zip(*(names[dimension] for dimension in self._by), strict=True)
        columns: Iterable[Iterable[int]] = record.amounts
        if self._namespace:
            own = [namespace == self._namespace for namespace in record.namespaces]
            keys, columns = compress(keys, own), [compress(column, own) for column in columns]
        places = np.fromiter(map(self._places.__getitem__, keys), np.intp)
        if len(self._places) > MAX_ROWS:
            raise Invalid(
                f"the answer would have over {MAX_ROWS:,} rows; ask for fewer days or dimensions, or for one "
                "namespace"
            )
        for sums, column in zip(self._sums, columns, strict=True):
            added = np.bincount(places, np.fromiter(column, float, len(places)))
            sums[: len(added)] += added

    def rows(self) -> list[Hours]:
        """Return the rows, in order of the dimensions."""
        amounts = self._sums[:, : len(self._places)].T.tolist()
        return [
            _hours(amounts[self._places[key]], dict(zip(self._by, key, strict=True)))
            for key in sorted(self._places)
        ]

    def total(self) -> Hours:
        """Return the sum of all rows."""
        return _hours(self._sums[:, : len(self._places)].sum(axis=1).tolist(), {})


def _hours(milliseconds: Sequence[float], names: dict[Dimension, str]) -> Hours:
    granted, measured, used, memory = (round(amount / _HOUR, _PLACES) for amount in milliseconds)
    return Hours(
        day=names.get("day", ""),
        namespace=names.get("namespace", ""),
        queue=names.get("queue", ""),
        model=names.get("model", ""),
        granted=granted,
        measured=measured,
        used=used if measured else None,
        memory_used=memory if measured else None,
    )
