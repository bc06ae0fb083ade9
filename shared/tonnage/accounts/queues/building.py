"""Builds the tree from Queue objects and the fleet, and says which queues each namespace belongs to.

Anything may have been stored, so building never fails. A faulty queue is placed where it takes nothing from
the others, and its problem is reported.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec

from tonnage.accounts.queues.guarantees import Guarantees
from tonnage.accounts.queues.specs import Entry, Spec
from tonnage.accounts.queues.tree import OTHER_MODELS, Ceiling, Path, Problem, QueueNode, QueueTree
from tonnage.model.devices import Card
from tonnage.model.errors import quoted
from tonnage.model.labels import Labels, requirements_of, selects
from tonnage.model.queue import CARD, IMPLICIT, MAX_QUEUES, Queue
from tonnage.model.scopes import matches_model

MAX_DEPTH = 8
# The reasons for which a queue gives way to those that have no problem.
_OWN_FAULTS = "Invalid", "UnknownParent", "ParentCycle", "TooDeep", "GuaranteeExceedsParent"
_PROBLEMS_KEPT = 4
_MAX_BYTES = 700 << 10


def build_tree(specs: Iterable[Spec], fleet: Mapping[Card, int], min_runtime: float) -> QueueTree:
    """Return the tree. `fleet` has a sample of each kind of card, with how many of those are in service.

    `min_runtime` is for the queues that neither state nor inherit one.
    """
    oldest = sorted(specs, key=lambda spec: _age(spec.queue))[:MAX_QUEUES]
    # With very many models, fewer queues than that fit the one message in which the tree is sent.
    while (
        len(msgspec.json.encode(tree := _Builder(oldest, fleet).build(min_runtime))) > _MAX_BYTES and oldest
    ):
        oldest = oldest[: len(oldest) * 9 // 10]
    return tree


class Memberships:
    """Finds the leaves that list a namespace. The first is for the pods that name no queue."""

    def __init__(self, specs: Iterable[Spec], tree: QueueTree) -> None:
        self._by_name = defaultdict[str, list[str]](list)
        self._selectors = []
        for queue in sorted((spec.queue for spec in specs), key=_age):
            if (name := queue.metadata.name) in tree.queues:
                leaf = own_leaf(name) if name in tree.children else name
                for namespace in dict.fromkeys(queue.spec.namespaces):
                    self._by_name[namespace].append(leaf)
                if (selector := queue.spec.namespace_selector) is not None:
                    self._selectors.append((leaf, requirements_of(selector)))

    @property
    def named(self) -> Iterable[str]:
        """The namespaces that some queue lists by name."""
        return self._by_name.keys()

    def of(self, namespace: str, labels: Labels | None) -> tuple[str, ...]:
        """Return those that list it by name and then those that select it, the oldest of each first."""
        selecting = (
            leaf for leaf, wanted in self._selectors if labels is not None and selects(wanted, labels)
        )
        return tuple(dict.fromkeys((*self._by_name.get(namespace, ()), *selecting)))


def own_leaf(name: str) -> str:
    """Return the name of the leaf that takes the work of a queue which has both children and namespaces."""
    return f"{name} (own)"


class _Builder:
    def __init__(self, oldest: Sequence[Spec], fleet: Mapping[Card, int]) -> None:
        self._specs = {
            spec.queue.metadata.name: spec for spec in sorted(oldest, key=lambda spec: precedence(spec.queue))
        }
        self._fleet = fleet
        self._problems = {
            name: [Problem("Invalid", text) for text in spec.mistakes] for name, spec in self._specs.items()
        }
        named = sorted({entry.models for spec in oldest for entry in spec.entries if entry.models})
        # By card type: the entries' models that it matches. Types that match the same are one pool.
        self._matched = {
            card.type: [each for each in named if matches_model(card.type, each)] for card in fleet
        }
        self._pools = _name_pools(self._matched)
        self._parents: dict[str, str] = {}
        self._orphans: set[str] = set()

    def build(self, min_runtime: float) -> QueueTree:
        children, capacity = self._link(), Counter[str]()
        for card, count in self._fleet.items():
            capacity[self._pools[card.type]] += count * CARD
        entries = {name: list(self._with_pools(spec.entries)) for name, spec in self._specs.items()}
        guarantees = Guarantees(dict(sorted(capacity.items())), children, entries, self._orphans)
        guarantees.work_out()
        queues, unvisited = {}, [(name, QueueNode((), min_runtime=min_runtime)) for name in children[""]]
        for name, parent in unvisited:
            if problem := guarantees.problems.get(name):
                self._problems[name].append(problem)
            written = self._specs[name].queue.spec
            has_own_work = name in children and (written.namespaces or written.namespace_selector is not None)
            if has_own_work:
                message = (
                    "it has children, so its own namespaces get only what those leave; list them in a leaf"
                )
                self._problems[name].append(Problem("NotALeaf", message))
            node = queues[name] = self._node(name, parent, entries[name], guarantees)
            unvisited += [(child, node) for child in children.get(name, ())]
            if has_own_work:
                path = (*node.path, own_leaf(name))
                queues[own_leaf(name)] = QueueNode(path, 1, node.min_runtime, node.max_per_pod)
        queues[IMPLICIT] = QueueNode((IMPLICIT,), min_runtime=min_runtime)
        samples = sorted(
            self._fleet, key=lambda card: (card.type, card.memory, card.cores, card.slots, card.mode)
        )
        return QueueTree(queues, self._pools, guarantees.capacity, tuple(samples))

    def _link(self) -> dict[str, list[str]]:
        """Give each queue its parent, in order of precedence, so that a cycle breaks at its newest edit."""
        for name, spec in self._specs.items():
            parent = spec.queue.spec.parent
            if parent and parent not in self._specs:
                self._orphan(name, "UnknownParent", f"its parent {quoted(parent)} does not exist")
            elif parent and name in self._path(parent):
                self._orphan(name, "ParentCycle", f"its parent {parent} is also below it")
            else:
                self._parents[name] = parent
        for name in sorted(self._specs, key=lambda name: len(self._path(name))):
            if len(self._path(name)) > MAX_DEPTH:
                self._orphan(name, "TooDeep", f"the tree may be {MAX_DEPTH} queues deep at most")
        children: dict[str, list[str]] = {"": []}
        for name in self._specs:
            children.setdefault(self._parents[name], []).append(name)
        return children

    def _orphan(self, name: str, reason: str, why: str) -> None:
        self._parents[name] = ""
        self._orphans.add(name)
        message = f"{why}, so it is at the top, and is guaranteed only what the other queues leave"
        self._problems[name].append(Problem(reason, message))

    def _path(self, name: str) -> Path:
        path = [name]
        while parent := self._parents.get(path[-1]):
            path.append(parent)
        return tuple(reversed(path))

    def _with_pools(self, entries: Sequence[Entry]) -> Iterator[tuple[Entry, tuple[str, ...]]]:
        """Yield each entry with its pools. A card counts under the first entry that names its model."""
        left = dict(self._matched)
        for entry in sorted(entries, key=lambda entry: not entry.models):
            types = [each for each, matched in left.items() if not entry.models or entry.models in matched]
            left = {each: matched for each, matched in left.items() if each not in types}
            yield entry, tuple(sorted({self._pools[each] for each in types}))

    def _node(
        self,
        name: str,
        parent: QueueNode,
        entries: Sequence[tuple[Entry, tuple[str, ...]]],
        guarantees: Guarantees,
    ) -> QueueNode:
        spec, reserved, guarantee = self._specs[name], {}, +guarantees.amounts[name]
        for entry, pools in entries:
            if entry.models and not pools:
                self._problems[name].append(Problem("UnknownModel", f"no card is of the model {entry.name}"))
            for pool in pools if entry.guarantee and entry.reserved else ():
                reserved[pool] = guarantee[pool] * entry.reserved // (entry.guarantee or 1)
        runtime = spec.queue.spec.min_runtime_seconds
        return QueueNode(
            (*parent.path, name),
            spec.weight,
            parent.min_runtime if runtime is None else runtime,
            min((most for most in (parent.max_per_pod, spec.max_per_pod) if most is not None), default=None),
            dict(guarantee),
            dict(+Counter(reserved)),
            tuple(Ceiling(each.limit, each.name, pools) for each, pools in entries if each.limit is not None),
            tuple(self._problems[name][:_PROBLEMS_KEPT]),
            guarantees.movable((*parent.path, name)),
            guarantees.scaled_from.get(name, 0),
        )


def _name_pools(matched: Mapping[str, list[tuple[str, ...]]]) -> dict[str, str]:
    """Return each card type's pool, named after the longest model that its first type matches."""
    names: dict[tuple[tuple[str, ...], ...], str] = {(): OTHER_MODELS}
    for card_type, entries in sorted(matched.items()):
        models = {model for each in entries for model in each if matches_model(card_type, (model,))}
        name = max(sorted(models), key=len, default="")
        names.setdefault(tuple(entries), card_type if name in names.values() else name)
    return {card_type: names[tuple(entries)] for card_type, entries in sorted(matched.items())}


def _age(queue: Queue) -> tuple[str, str]:
    return queue.metadata.creation_timestamp or "", queue.metadata.name


def precedence(queue: Queue) -> tuple[bool, bool, str, str]:
    """Sort faulty queues last, and edited ones before those, so that an edit harms no other queue."""
    was_faulty = any(condition.reason in _OWN_FAULTS for condition in queue.status.conditions)
    return was_faulty, queue.status.observed_generation != queue.metadata.generation, *_age(queue)
