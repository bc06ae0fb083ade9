"""What running containers really use of their slices, as a node's agent reports it.

A grant says what a container may use, and comes from the ledger. Use is measured, partly by the container's
own processes, so nothing that keeps a card or a quota within its limit depends on it.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tonnage.model.devices import MAX_ID_LENGTH

# A report that has not been followed by another for this many of its own intervals no longer counts.
_INTERVALS_UNTIL_STALE = 3
MAX_REPORTED_SLICES = 4096

_Mebibytes = Annotated[int, Meta(ge=0, le=2**31)]
_Percent = Annotated[float, Meta(ge=0, le=100)]
_Seconds = Annotated[int, Meta(ge=0, le=2**31)]


class SliceUse(Struct, frozen=True, gc=False, rename="camel"):
    """One container's use of one card. Cores are in percent of the whole card."""

    pod: Annotated[str, Meta(max_length=64)]  # its UID
    container: Annotated[str, Meta(max_length=63)]
    card: Annotated[str, Meta(max_length=MAX_ID_LENGTH)]
    memory: _Mebibytes  # now
    cores: _Percent | None  # the mean over the report's interval; None if it cannot be measured
    peak_memory: _Mebibytes
    peak_cores: _Percent | None
    observed_seconds: _Seconds  # the time that the peaks cover
    # The time since it last computed, once that has reached `agent.idleSeconds`, and otherwise 0.
    idle_seconds: _Seconds = 0


class UseReport(Struct, frozen=True, rename="camel"):
    """All the slices that are measured on one node. It replaces the node's previous report."""

    version: Literal[1]
    node: Annotated[str, Meta(max_length=253)]
    interval_seconds: Annotated[float, Meta(gt=0, le=300)]  # until the next report
    slices: Annotated[tuple[SliceUse, ...], Meta(max_length=MAX_REPORTED_SLICES)]


class LatestUse:
    """The latest report of each node. Times are the reader's own, so the nodes' clocks do not matter.

    A pod is looked up under the node that the ledger has it on, so no node can speak for another's pods.
    """

    def __init__(self) -> None:
        # By node: when the report goes stale, and its slices by pod UID.
        self._reports: dict[str, tuple[float, dict[str, list[SliceUse]]]] = {}

    def add(self, report: UseReport, now: float) -> None:
        """Replace what is known of the report's node."""
        by_pod: dict[str, list[SliceUse]] = {}
        for use in report.slices:
            by_pod.setdefault(use.pod, []).append(use)
        self._reports[report.node] = now + _INTERVALS_UNTIL_STALE * report.interval_seconds, by_pod

    def drop_stale(self, now: float) -> None:
        """Forget the nodes that have stopped reporting, whose use is then unknown and not zero."""
        self._reports = {node: entry for node, entry in self._reports.items() if now < entry[0]}

    def of_pod(self, node: str, uid: str) -> list[SliceUse]:
        """Return the use of a pod's slices, or nothing if it is not measured."""
        entry = self._reports.get(node)
        return entry[1].get(uid, []) if entry else []
