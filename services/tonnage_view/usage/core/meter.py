"""Adds up what pods hold over time. The work is for each change, so a pod of two seconds counts for two."""

from collections.abc import Callable, Iterator, KeysView, Mapping
from dataclasses import dataclass

from tonnage.model.queue import CARD
from tonnage.views.holdings import Rates
from tonnage_view.usage.core.amounts import Amounts, Key, add_to
from tonnage_view.usage.core.periods import LONG_AGO, Backlog, Followed, Missed

# After this long without word that the ledger's copy is current, changes may have come late or not at all.
MAX_SILENCE = 10_000


@dataclass(slots=True)
class Holding:
    """What one pod holds now."""

    namespace: str
    label: str  # the queue that it names, if any
    began: int
    rates: Mapping[str, Rates]  # by model


class Meter:
    """Turns the changes of pods' holdings into periods, which it appends to a backlog.

    It is either following the ledger, or has been without it since `period_start`. `queue_of` returns the
    queue of a namespace and a label.
    """

    def __init__(self, backlog: Backlog, queue_of: Callable[[str, str], str]) -> None:
        self.following = False
        self.period_start = LONG_AGO
        self._backlog = backlog
        self._queue_of = queue_of
        self._now = LONG_AGO
        self._holdings: dict[str, Holding] = {}
        # By namespace, label and model: the present rates, and then for each the sum of every change to it
        # times how far into the period that came. A period's amount is its length times the rate, less that.
        self._sums: dict[Key, list[int]] = {}

    @property
    def pods(self) -> KeysView[str]:
        """The UIDs of the pods that hold something."""
        return self._holdings.keys()

    def advance(self, now: int, *, current: bool) -> None:
        """Move to a later time. If the ledger's copy is not `current`, stop at the last time that it was."""
        if self.following and (not current or now - self._now > MAX_SILENCE):
            self.cut()
            self.following = False
        self._now = now

    def set(self, uid: str, holding: Holding | None) -> None:
        """Replace what a pod holds, as of the last `advance`."""
        earlier = self._holdings.pop(uid, None)
        if holding is not None:
            holding.began = earlier.began if earlier else min(holding.began, self._now)
            self._holdings[uid] = holding
        if holding != earlier:
            if earlier is not None:
                self._count(earlier, -1)
            if holding is not None:
                self._count(holding, 1)

    def resume(self) -> None:
        """Follow the ledger from now on. Every pod's holding must have been set again."""
        running = [
            ((each.namespace, self._queue_of(each.namespace, each.label), model), each.began, rates.granted)
            for each in self._holdings.values()
            for model, rates in each.rates.items()
        ]
        self._backlog.add(Missed(self.period_start, self._now, running))
        self.following = True
        self._begin_period()

    def cut(self) -> None:
        """End the present period, if the ledger is being followed, and begin the next."""
        if self.following:
            self._backlog.add(Followed(self.period_start, self._now, add_to({}, self._period_rows())))
            self._begin_period()

    def _count(self, holding: Holding, sign: int) -> None:
        elapsed = self._now - self.period_start if self.following else 0
        for model, rates in holding.rates.items():
            sums = self._sums.setdefault((holding.namespace, holding.label, model), [0] * 8)
            for n, rate in enumerate(rates):
                if rate:
                    sums[n] += sign * rate
                    sums[n + 4] += sign * rate * elapsed

    def _period_rows(self) -> Iterator[tuple[Key, Amounts]]:
        length = self._now - self.period_start
        for (namespace, label, model), sums in self._sums.items():
            amounts = [(sums[n] * length - sums[n + 4]) / CARD for n in range(4)]
            if amounts[0]:
                yield (namespace, self._queue_of(namespace, label), model), amounts

    def _begin_period(self) -> None:
        self.period_start = self._now
        self._sums = {key: [*sums[:4], 0, 0, 0, 0] for key, sums in self._sums.items() if sums[0]}
