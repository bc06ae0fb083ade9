"""Remembers which nodes pass a test, and after a change tests only the nodes that changed."""

from collections import deque
from collections.abc import Hashable, Mapping
from itertools import islice
from typing import Protocol
from weakref import WeakValueDictionary

from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.full_objects import FullNode

_KEPT_SETS = 4096
_KEPT_CHANGES = 1024


class NodeTest(Hashable, Protocol):
    """A test that depends on the node alone."""

    def includes(self, node: FullNode) -> bool:
        """Return whether the node passes."""


class NodeSets:
    """Sets of nodes by test. The owner of `nodes` calls `changed` for each change that a test could see."""

    def __init__(self, nodes: Mapping[str, FullNode]) -> None:
        self._nodes = nodes
        self._version = 0
        self._changed: deque[str] = deque(maxlen=_KEPT_CHANGES)  # the latest first
        # Each answer comes with the version at which it was right.
        self._sets: BoundedDict[NodeTest, tuple[int, frozenset[str]]] = BoundedDict(_KEPT_SETS)
        self._value_counts: BoundedDict[tuple[NodeTest, str], tuple[int, int]] = BoundedDict(_KEPT_SETS)
        self._shared: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()

    def changed(self, name: str) -> None:
        """Note that a node has come, changed or gone."""
        self._version += 1
        self._changed.appendleft(name)

    def passing(self, test: NodeTest) -> frozenset[str]:
        """Return the nodes that pass a test, as the same object for as long as they are the same."""
        known = self._sets.get(test)
        if known is not None and known[0] == self._version:
            return known[1]
        if known is None or self._version - known[0] > len(self._changed):
            names = frozenset(name for name, node in self._nodes.items() if test.includes(node))
        else:
            names, changed = known[1], islice(self._changed, self._version - known[0])
            if flipped := {name for name in changed if self._passes(test, name) != (name in names)}:
                names ^= flipped
        # Many tests pass the same thousands of nodes.
        shared = self._shared.setdefault(hash(names), names)
        self._sets[test] = self._version, shared if shared is names or shared == names else names
        return self._sets[test][1]

    def value_count(self, test: NodeTest, key: str) -> int:
        """Return how many values a label has among the nodes that pass a test."""
        known = self._value_counts.get((test, key))
        if known is None or known[0] != self._version:
            values = {self._nodes[name].metadata.labels.get(key) for name in self.passing(test)}
            known = self._value_counts[test, key] = self._version, len(values)
        return known[1]

    def _passes(self, test: NodeTest, name: str) -> bool:
        return name in self._nodes and test.includes(self._nodes[name])
