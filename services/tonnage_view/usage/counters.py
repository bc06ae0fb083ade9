"""The counters of card-seconds. They name tenants, so only a scraper that may see tenants gets them."""

from collections.abc import Iterator

from tonnage.runtime.card_metrics import label_text
from tonnage.views.card_hours import OTHER
from tonnage_view.usage.core.amounts import Totals, add_to

MAX_SERIES = 5000
_LINES_AT_ONCE = 500
_COUNTERS = {
    "granted": "The slices that pods held",
    "measured": "The part of the granted time whose use is known",
    "used": "The compute that pods used",
    "memory_used": "The card memory that pods used",
}


class Counters:
    """What this replica has stored, so that the sum over all replicas counts each second once."""

    def __init__(self) -> None:
        self._totals: Totals = {}

    def add(self, totals: Totals) -> None:
        """Count a stored write. Past `MAX_SERIES`, new keys share one series."""
        for key, amounts in totals.items():
            has_room = key in self._totals or len(self._totals) < MAX_SERIES
            add_to(self._totals, [(key if has_room else (OTHER, OTHER, OTHER), amounts)])

    def text(self, tenants: bool) -> Iterator[str]:
        """Yield the counters as pieces of Prometheus's text format."""
        rows = list(self._totals.items()) if tenants else []
        for column, (word, description) in enumerate(_COUNTERS.items() if rows else ()):
            name = f"tonnage_usage_{word}_card_seconds_total"
            yield f"# HELP {name} {description}\n# TYPE {name} counter\n"
            for start in range(0, len(rows), _LINES_AT_ONCE):
                yield "".join(
                    f"{name}{{{label_text(namespace=namespace, queue=queue, model=model)}}} "
                    f"{amounts[column] / 1000:.3f}\n"
                    for (namespace, queue, model), amounts in rows[start : start + _LINES_AT_ONCE]
                )
