"""The nodes that kube-scheduler has offered to a pod, kept in little memory and at little cost to filter."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

import msgspec

# For the packed offers of all pods together.
_PACKED_BYTES = 32 << 20

_node_sets: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()


def intern_nodes(names: Iterable[str]) -> frozenset[str]:
    """Return the node names as a set that is shared with all pods that have the same set.

    Thousands of waiting pods are usually offered the same thousands of nodes.
    """
    nodes = frozenset(names)
    known = _node_sets.setdefault(hash(nodes), nodes)
    return known if known is nodes or known == nodes else nodes


class Offer:
    """The names in one filter call. Making a set of them costs as much as a plan, and few pods need one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names: Iterable[str] | bytes = names

    def put_away(self, pods: int) -> None:
        """Keep the names in less memory: packed if all of so many `pods` could do that, or else shared."""
        if isinstance(self._names, list):
            packed = msgspec.msgpack.encode(self._names)
            self._names = packed if pods * len(packed) <= _PACKED_BYTES else intern_nodes(self._names)

    def intern(self) -> frozenset[str]:
        """Replace the call's own names by a shared set, unless that has been done, and return the set."""
        if isinstance(self._names, bytes):
            self._names = intern_nodes(msgspec.msgpack.decode(self._names))
        elif not isinstance(self._names, frozenset):
            self._names = intern_nodes(self._names)
        return self._names
