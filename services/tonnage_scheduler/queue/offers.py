"""The nodes that kube-scheduler has offered to a pod, kept in little memory and at little cost to filter."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

_node_sets: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()


def intern_nodes(names: Iterable[str]) -> frozenset[str]:
    """Return the node names as a set that is shared with all pods that have the same set.

    Thousands of waiting pods are usually offered the same thousands of nodes.
    """
    nodes = frozenset(names)
    known = _node_sets.setdefault(hash(nodes), nodes)
    return known if known is nodes or known == nodes else nodes


class Offer:
    """The names in one filter call. Making a set of them costs as much as a plan, so it is put off."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = names

    def intern(self) -> frozenset[str]:
        """Replace the call's own names by a shared set, unless that has been done, and return the set."""
        if not isinstance(self._names, frozenset):
            self._names = intern_nodes(self._names)
        return self._names
