"""The answers to queries, kept up to date one pod at a time, as by kube-scheduler's AddPod and RemovePod."""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from tonnage.model.labels import Labels
from tonnage.scheduling.kubernetes.queries import Domain, Located, Query
from tonnage.scheduling.kubernetes.tags import Tag, TagIndex

_KEPT = 4096
_Key = TypeVar("_Key")


class Tally:
    """How many of a query's pods are in each domain that has any."""

    __slots__ = ("_frozen", "_levels", "copied_at", "counts", "query", "version")

    def __init__(self, query: Query) -> None:
        self.query = query
        self.counts: dict[Domain, int] = {}
        self.version = 0
        # For a copy: a value that its maker can compare, to tell whether the copy is out of date.
        self.copied_at: object = None
        # How many domains have each count, which gives the least count without a search.
        self._levels: dict[int, int] = {}
        self._frozen: frozenset[tuple[Domain, int]] | None = None

    def copy(self, copied_at: object) -> "Tally":
        """Return a tally that starts with the same counts."""
        copy = Tally(self.query)
        copy.counts, copy._levels, copy._frozen = self.counts.copy(), self._levels.copy(), self._frozen
        copy.copied_at = copied_at
        return copy

    def count(self, found: Located | None, times: int) -> None:
        """Count a pod if the query means it, or with `times=-1` take it away again."""
        for domain in self.query.domains(found) if found else ():
            if before := self.counts.get(domain, 0):
                _add(self._levels, before, -1)
            if before + times:
                _add(self._levels, before + times, 1)
            _add(self.counts, domain, times)
            self.version, self._frozen = self.version + 1, None

    def at(self, key: str, labels: Labels, gone: Sequence[Located] = ()) -> int:
        """Return the count in a node's domain for one key, without the pods `gone`."""
        if key not in labels:
            return 0
        count = self.counts.get(domain := (key, labels[key]), 0)
        return count - self._share(gone).get(domain, 0) if count and gone else count

    def least(self, domains: int, gone: Sequence[Located]) -> int:
        """Return the lowest count among this many domains, without the pods `gone`."""
        if len(self.counts) < domains:
            return 0
        lowered = (self.counts.get(domain, 0) - share for domain, share in self._share(gone).items())
        return min((*self._levels, *lowered), default=0)

    def is_empty(self, gone: Sequence[Located]) -> bool:
        """Return whether no domain has a pod besides those `gone`."""
        return not self.counts or (bool(gone) and self.counts == self._share(gone))

    def frozen(self) -> frozenset[tuple[Domain, int]]:
        """Return the counts as a value that can be kept."""
        if self._frozen is None:
            self._frozen = frozenset(self.counts.items())
        return self._frozen

    def _share(self, pods: Sequence[Located]) -> Mapping[Domain, int]:
        return Counter(domain for found in pods for domain in self.query.domains(found)) if pods else {}


class Tallies:
    """The tallies that were used most lately. A pod's change visits only those that could count it."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Query, tuple[Tally, Sequence[Tag]]] = OrderedDict()
        self._by_tag = TagIndex[Tally]()

    def get(self, query: Query) -> Tally | None:
        """Return a query's tally, if it is kept."""
        if (entry := self._kept.get(query)) is None:
            return None
        self._kept.move_to_end(query)
        return entry[0]

    def keep(self, tally: Tally, tags: Sequence[Tag]) -> None:
        """Keep a tally up to date from now on. Each pod that it counts has one of the tags."""
        if tally.query in self._kept:
            self._by_tag.discard(*self._kept.pop(tally.query))
        elif len(self._kept) >= _KEPT:
            self._by_tag.discard(*self._kept.popitem(last=False)[1])
        self._kept[tally.query] = tally, tags
        self._by_tag.add(tally, tags)

    def watching(self, tags: Iterable[Tag]) -> Iterable[Tally]:
        """Return the tallies that could count a pod with these tags."""
        return self._by_tag.find(tags) if self._kept else ()


def _add(counts: dict[_Key, int], key: _Key, more: int) -> None:
    if total := counts.get(key, 0) + more:
        counts[key] = total
    else:
        del counts[key]
