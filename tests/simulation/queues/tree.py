"""What docs/concepts/queues.md makes of some Queue objects, in floats and with none of the product's code.

It covers the trees that `Teams` writes: no cycle, no child that is promised more than its parent, reserved
cards only in leaves, and no guarantee without a model beside entries that name one.
"""

from collections import Counter, defaultdict
from math import inf

from tests.simulation.preemption_checker import is_preemptible
from tests.simulation.store import key_of

LABEL = "tonnage.io/queue"
IMPLICIT, OTHER, TOP = "(implicit)", "other", ""
DIMENSIONS = "memory", "cores"
# For rounding, in cards.
SLACK = 1e-4


class Tree:
    """A *use* is a list of pods, each with a Counter of cards by (card type, dimension)."""

    def __init__(self, queues, namespaces, cards, min_runtime):
        """`namespaces` has labels by name. `cards` has each card's type, and whether it is in service."""
        oldest = sorted(queues, key=lambda queue: (queue["metadata"]["creationTimestamp"], key_of(queue)))
        self.specs = {key_of(queue)[1]: queue["spec"] for queue in oldest} | {IMPLICIT: {}}
        self._namespaces, self._min_runtime = namespaces, min_runtime
        self._models = {each.get("model") for spec in self.specs.values() for each in spec.get("cards", ())}
        self.capacity, self._sick = Counter(), Counter()
        for card_type, in_service in cards:
            self.capacity[self.pool(card_type)] += in_service
            self._sick[self.pool(card_type)] += not in_service
        self.children, self.paths = defaultdict(list), {}
        for name, spec in self.specs.items():
            parent = spec["parent"] if spec.get("parent") in self.specs else TOP
            self.children[parent].append(name)
            self.paths[name] = (parent, name) if parent else (name,)
        self.leaves = [name for name in self.specs if not self.children[name]]
        self.guarantee = defaultdict(float)  # by queue and pool
        for pool in self.capacity:
            self._guarantee(pool)

    @property
    def is_in_use(self):
        return len(self.specs) > 1

    def pool(self, card_type):
        return model if (model := card_type.rpartition("-")[2]) in self._models else OTHER

    def path(self, pod):
        listing, label = self._listing(key_of(pod)[0]), pod["metadata"]["labels"].get(LABEL)
        return self.paths[label if label in listing else (*listing, IMPLICIT)[0]]

    def has_lawful_label(self, pod):
        return pod["metadata"]["labels"].get(LABEL) in (None, *self._listing(key_of(pod)[0]))

    def min_runtime(self, path):
        stated = (self.specs[name].get("minRuntimeSeconds") for name in reversed(path))
        return next((each for each in stated if each is not None), self._min_runtime)

    def max_per_pod(self, path):
        return min(float(self.specs[name].get("maxCardsPerPod", inf)) for name in path)

    def total(self, use, queue=TOP):
        """By pool and dimension."""
        total = Counter()
        for pod, amounts in use:
            for (card_type, dimension), amount in amounts.items() if queue in (TOP, *self.path(pod)) else ():
                total[self.pool(card_type), dimension] += amount
        return total

    def cards(self, use, queue=TOP):
        """By pool: the larger of memory and cores."""
        total = self.total(use, queue)
        return Counter({pool: max(total[pool, each] for each in DIMENSIONS) for pool, _ in total})

    def limits(self, queue):
        """Each with the pools that it counts."""
        entries = self.specs[queue].get("cards", ())
        rest = self.capacity.keys() - {each.get("model") for each in entries}
        limited = (each for each in entries if "limit" in each)
        return [(float(each["limit"]), {each["model"]} if "model" in each else rest) for each in limited]

    def objection(self, pod, amounts, others, *, grown=None, reserves=True, slack=SLACK):
        """The limit that keeps a pod from these amounts. Only the keys in `grown` are judged, if given."""
        if not self.is_in_use:
            return None
        if not self.has_lawful_label(pod):
            return "its label names a queue that does not list its namespace"
        path, own, use = self.path(pod), self.total([(pod, amounts)]), [*others, (pod, amounts)]
        unevictable = [each for each in use if not is_preemptible(each[0])]
        for pool, dimension in +self.total([(pod, amounts if grown is None else grown)]):
            if sum(own[each, dimension] for each in self.capacity) > self.max_per_pod(path) + slack:
                return f"maxCardsPerPod of queue {path[-1]}"
            for queue in path:
                total = self.total(use, queue)
                for limit, pools in self.limits(queue):
                    kept = reserves * sum(self._unused(use, queue, path, each, dimension) for each in pools)
                    if pool in pools and sum(total[each, dimension] for each in pools) + kept > limit + slack:
                        return f"the limit of queue {queue}, in {dimension} of {pool}"
            guarantee = self.guarantee[path[-1], pool]
            if (
                not is_preemptible(pod)
                and self.total(unevictable, path[-1])[pool, dimension] > guarantee + slack
            ):
                return f"the guarantee of queue {path[-1]}, which a pod that cannot be evicted must fit"
            kept = reserves * self._unused(use, TOP, path, pool, dimension)
            is_own = self.total(use, path[-1])[pool, dimension] <= self.reserved(path[-1], pool) + slack
            # Pods on sick cards take nothing from what may be lent. A grant gets the benefit of all of those.
            fleet = self.capacity[pool] + self._sick[pool] * (grown is not None)
            if kept and not is_own and self.total(use)[pool, dimension] + kept > fleet + slack:
                return f"what other queues have reserved, in {dimension} of {pool}"
        return None

    def reserved(self, queue, pool):
        entry = self._entry(queue, pool)
        part = float(entry["reserved"]) / float(entry["guarantee"]) if "reserved" in entry else 0
        return part * self.guarantee[queue, pool]

    def least_share(self, queue, pool, use):
        """What a queue that wants it gets by the stated weights, however much all the others want."""
        if any(self._is_capped(name, use) for name in self.specs):
            return self.guarantee[queue, pool]
        part, parent = self.capacity[pool], TOP
        for name in self.paths[queue]:
            siblings = self.children[parent]
            guaranteed = sum(self.guarantee[each, pool] for each in siblings)
            weights = {each: self.specs[each].get("weight", 1) for each in siblings}
            surplus = max(part - guaranteed, 0) * weights[name] / (sum(weights.values()) or 1)
            part, parent = self.guarantee[name, pool] * min(part / (guaranteed or 1), 1) + surplus, name
            held = self.cards(use, name)
            for limit, pools in self.limits(name):
                part = (
                    min(part, limit - sum(held[each] for each in pools - {pool})) if pool in pools else part
                )
        return max(part, self.guarantee[queue, pool])

    def _is_capped(self, queue, use):
        """A queue that has more than its limit wants less than it uses."""
        held = self.cards(use, queue)
        return any(sum(held[pool] for pool in pools) > limit + SLACK for limit, pools in self.limits(queue))

    def _listing(self, namespace):
        labels = self._namespaces.get(namespace)
        named = [name for name, spec in self.specs.items() if namespace in spec.get("namespaces", ())]
        selectors = {name: spec.get("namespaceSelector") for name, spec in self.specs.items()}
        return named + [
            name
            for name, selector in selectors.items()
            if selector and labels and selector["matchLabels"].items() <= labels.items()
        ]

    def _entry(self, queue, pool):
        entries = self.specs[queue].get("cards", ())
        return next((each for each in entries if each.get("model", OTHER) == pool), {})

    def _unused(self, use, below, path, pool, dimension):
        """The reserved cards of other queues that stand idle."""
        others = (name for name in self.leaves if name not in path and below in (TOP, *self.paths[name]))
        reserving = [(name, reserved) for name in others if (reserved := self.reserved(name, pool))]
        return sum(max(reserved - self.total(use, name)[pool, dimension], 0) for name, reserved in reserving)

    def _guarantee(self, pool):
        def stated(name):
            below = sum(map(stated, self.children[name]))
            return float(self._entry(name, pool).get("guarantee", below))

        def divide(amount, wanted):
            part = min(amount / (sum(wanted.values()) or 1), 1)
            for name, each in wanted.items():
                self.guarantee[name, pool] = each * part
                divide(each * part, {child: stated(child) for child in self.children[name]})
            return part * sum(wanted.values())

        left = self.capacity[pool]
        for orphans in False, True:
            group = (name for name in self.children[TOP] if ("parent" in self.specs[name]) == orphans)
            left -= divide(left, {name: min(stated(name), left) for name in group})
