"""Tests the queues' limits at each grant.

Only which versions of Queues, namespaces and nodes the writer has heard of is taken from the ledger.
"""

from collections import Counter

from tests.simulation.broken import Broken
from tests.simulation.checker import Checker, containers, vendor_of
from tests.simulation.queues import standing
from tests.simulation.queues.reclaim_checker import ReclaimChecker
from tests.simulation.queues.tree import SLACK, Tree
from tests.simulation.store import uid_of


class QueueChecker(Checker):
    def __init__(self, world):
        super().__init__(world, ReclaimChecker)
        self.pods = {}  # by UID, as each last was
        self._specs = {}  # by UID and generation, every Queue that there has been
        self._heard, self._trees = None, []  # each that a writer has gone by
        # By UID, from when the pod last held nothing: the writer's tree, the bound pods and the version.
        self._granted_after = {}
        self._earmarked_at = -1  # the store's version when the writer last had an earmark
        self.tree = None  # as Kubernetes has it

    @property
    def heard(self):
        """The tree that the writer goes by."""
        return self._trees[-1]

    def after_step(self):
        writer = self._writer()
        if writer and self._checked != (writer, writer._journal.version, self._world.store.version):
            self._listen(writer.ledger)
        super().after_step()

    def unrest(self):
        self.tree = self._actual_tree()
        return (
            standing.replica_that_differs(self._world, self._writer())
            or standing.wrong_status(self._world)
            or super().unrest()
            or standing.needless_gate(self._world)
        )

    def may_have(self, charged, without):
        use = self.use(self.charges.keys() - set(without))
        for pod, charge in charged:
            # Cards are chosen for one member or vendor after another, and not to be cheap in the queue.
            is_greedy = len(charged) > 1 or len(set(map(vendor_of, containers(pod)))) > 1
            amounts = standing.dearest(self._world, pod) if is_greedy else self.amounts(charge)
            if self.heard.objection(pod, amounts, use, slack=SLACK / 1000):
                return False
            use.append((pod, amounts))
        return True

    def use(self, uids):
        return [(self.pods[uid], self.amounts(self.charges[uid])) for uid in sorted(uids)]

    def amounts(self, charge):
        """A charge in cards, by card type and dimension. A slice with no cap counts its memory for both."""
        amounts = Counter()
        for name in sorted({name for name, column in charge if column in (1, 2)}):
            card = self._card(name)
            amounts[card["type"], "memory"] += (memory := charge[name, 1] / card["devmem"])
            amounts[card["type"], "cores"] += charge[name, 2] / card["devcore"] or memory
        return amounts

    def _listen(self, ledger):
        keeper, accounts = ledger.queues.tree, ledger.accounts
        queues = [(each.queue.metadata.uid, each.queue.metadata.generation) for each in keeper.specs.values()]
        cards = [(card.type, card.healthy) for node in accounts.nodes.values() for card in node.cards]
        if (heard := (sorted(queues), dict(keeper.namespaces), sorted(cards))) != self._heard:
            self._heard = heard
            self._trees.append(self._tree_of(map(self._specs.get, queues), *heard[1:]))
        version = self._world.store.version
        self._earmarked_at = version if accounts.victims else self._earmarked_at
        for pod in self._world.store.objects["pods"].values():
            uid = uid_of(pod)
            if not (uid in accounts.claims or uid in ledger._state.doubts or uid in self.charges):
                self._granted_after[uid] = len(self._trees) - 1, frozenset(self.charges), version

    def _actual_tree(self):
        objects, users = self._world.store.objects, self._world.users
        namespaces = {key[1]: each["metadata"]["labels"] for key, each in objects["namespaces"].items()}
        cards = [card for (node, _), each in users.cards.items() if node in users.nodes for card in each]
        return self._tree_of(
            objects["queues"].values(), namespaces, [(c["type"], c["health"]) for c in cards]
        )

    def _tree_of(self, queues, namespaces, cards):
        return Tree(queues, namespaces, cards, self._world.settings.preemption.min_runtime_seconds)

    def _written(self, write):
        item = write.new or write.old
        if write.kind == "queues":
            self._specs[uid_of(item), item["metadata"]["generation"]] = item
        elif write.kind == "pods":
            self.pods[uid_of(item)] = item
        before = self.charges.get(uid_of(item), Counter())
        super()._written(write)
        if write.kind == "pods" and self.charges.get(uid_of(item), before) - before:
            self._check_grant(item, before)

    def _check_grant(self, pod, before):
        """A grant must be lawful by some tree that the writer has had since the pod last held nothing."""
        uid = uid_of(pod)
        first, earlier, since = self._granted_after.get(uid, (0, frozenset(), 0))
        trees, others = self._trees[first:], self.charges.keys() - {uid}
        # Under another tree, later grants may rightly have gone past what this one allows.
        use = self.use(others if len(trees) == 1 else others & earlier)
        amounts = self.amounts(self.charges[uid])
        # A queue's reserved cards may be earmarked for its own pods, and still be held by their victims.
        reserves = self._earmarked_at < since
        if grown := amounts - self.amounts(before):
            objections = [tree.objection(pod, amounts, use, grown=grown, reserves=reserves) for tree in trees]
            if all(objections):
                raise Broken("queue", f"pod {uid} is granted cards in spite of {objections[-1]}")
