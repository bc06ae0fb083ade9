"""Indexes that match pods and selectors to each other without trying every pair.

A pod has a *tag* for each thing by which a rule may look for it. A selector has *anchors*: sets of tags, such
that each pod that it selects has a tag from every set. So any one set is enough to find them all.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from tonnage.model.labels import Labels
from tonnage.scheduling.kubernetes.residents import Resident, Term

# A label, a term of anti-affinity that the pod has, or one of the pairs below, whose keys no label can have.
Tag = tuple[str, str] | Term
Anchors = Sequence[Sequence[Tag]]

_ANY_POD = "any:", ""
_Item = TypeVar("_Item", bound=Hashable)


def namespace_tag(namespace: str) -> Tag:
    """Return the tag of the pods in a namespace."""
    return "namespace:", namespace


def volume_tag(claim: str) -> Tag:
    """Return the tag of the pods that use a PersistentVolumeClaim of this name."""
    return "volume:", claim


def selectable_tags(namespace: str, labels: Labels) -> list[Tag]:
    """Return the tags by which a term can find a pod."""
    return [_ANY_POD, namespace_tag(namespace), *labels.items()]


def tags_of(pod: Resident) -> list[Tag]:
    """Return all of a pod's tags."""
    return [
        *selectable_tags(pod.namespace, pod.labels),
        *pod.anti_affinity,
        *map(volume_tag, pod.volume_claims),
    ]


def anchors_of(term: Term) -> Anchors:
    """Return the anchors of a term, of which there is at least one."""
    if term.pods is None:
        return [()]
    by_label = [[(each.key, value) for value in each.values] for each in term.pods if each.operator == "In"]
    named = term.namespace_selector is None
    return [*by_label, list(map(namespace_tag, term.namespaces)) if named else [_ANY_POD]]


class TagIndex(Generic[_Item]):
    """Items by tag."""

    def __init__(self) -> None:
        self._items: dict[Tag, set[_Item]] = {}

    def __bool__(self) -> bool:
        return bool(self._items)

    def __contains__(self, tag: Tag) -> bool:
        return tag in self._items

    def add(self, item: _Item, tags: Iterable[Tag]) -> None:
        """List an item under each of the tags."""
        for tag in tags:
            if (items := self._items.get(tag)) is None:
                self._items[tag] = {item}
            else:
                items.add(item)

    def discard(self, item: _Item, tags: Iterable[Tag]) -> None:
        """Undo `add`."""
        for tag in tags:
            if (items := self._items.get(tag)) is not None:
                items.discard(item)
                if not items:
                    del self._items[tag]

    def find(self, tags: Iterable[Tag]) -> set[_Item]:
        """Return the items that are listed under any of the tags."""
        return set().union(*filter(None, map(self._items.get, tags)))

    def rarest(self, anchors: Anchors) -> Sequence[Tag]:
        """Return the set of tags under which the fewest items are listed."""
        return min(anchors, key=lambda tags: sum(len(self._items.get(tag, ())) for tag in tags))
