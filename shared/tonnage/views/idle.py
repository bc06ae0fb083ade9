"""What `tonnage usage --idle` shows: containers that hold slices and use little or none of them.

This is the answer of the view's `idle`. The attribute names are the fields of `-o json`.
"""

from msgspec import Struct

from tonnage.model.message import Message
from tonnage.views.csv_text import csv_text

MAX_HOLDERS = 1000  # in one answer


class Holder(Struct, frozen=True, gc=False, rename="camel"):
    """A container whose slices are idle, or much larger than it has needed.

    Memory, in MiB, and cores, in percent, are of one card, as in a request.
    """

    namespace: str
    pod: str
    container: str
    node: str
    model: str
    slices: int
    cards: float  # what all its slices cost
    memory: int
    cores: int  # 0 is no cap
    peak_memory: int
    peak_cores: float | None
    observed_seconds: int  # the time that the peaks cover
    idle_seconds: int  # 0 if it computes
    # The amounts to request instead, by resource name. Empty if it is too early to say, or nothing is saved.
    suggestion: dict[str, int]
    saves: float  # the cards that the suggestion would free


class IdleReport(Message, frozen=True, rename="camel"):
    """The whole result of `tonnage usage --idle`. The amounts are cards, and cover all holders."""

    holders: list[Holder]  # the idle first, and of each kind the largest first
    omitted: int  # further holders
    granted: float
    measured: float  # the part of `granted` whose use is known
    idle: float
    saves: float


def idle_csv(report: IdleReport) -> str:
    """Return the report's holders as CSV."""
    fields = Holder.__struct_fields__
    rows = (
        [suggestion_text(holder) if field == "suggestion" else getattr(holder, field) for field in fields]
        for holder in report.holders
    )
    return csv_text(fields, rows)


def suggestion_text(holder: Holder) -> str:
    """Return the suggested request, as in `nvidia.com/gpumem=2048 nvidia.com/gpucores=20`."""
    return " ".join(f"{resource}={amount}" for resource, amount in holder.suggestion.items())
