"""Follows what each queue's waiting pods ask for, and divides the fleet into the queues' shares."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from msgspec.structs import replace

from tonnage.accounts.changes import ShareChange
from tonnage.accounts.queues.estimates import estimate
from tonnage.accounts.queues.shares import divide
from tonnage.accounts.queues.tree import QueueTree, Share
from tonnage.accounts.queues.use import STAYING
from tonnage.accounts.totals import without_charges
from tonnage.ledger.past_use import PastUses
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Ask
from tonnage.model.objects import Pod
from tonnage.model.queue import Fractions, has_queue_gate, queue_label

# A namespace, the queue that a label names, and asks with their selectors.
_Kind = tuple[str, str, tuple[Ask, ...]]


class QueueShares:
    """Writes the shares into the accounts, so that the scheduler and the writer reclaim by the same ones."""

    def __init__(self, state: WriterState, scheduler_names: Container[str], half_life: float) -> None:
        self._state, self._scheduler_names = state, scheduler_names
        self.past = PastUses(half_life)
        self.is_stale = True
        self._unbound: dict[str, _Kind] = {}  # by UID
        # Those of them that have no room yet, and how many of each kind that is.
        self._waiting: dict[str, _Kind] = {}
        self._kinds: Counter[_Kind] = Counter()

    def pod_seen(self, pod: Pod) -> None:
        """Take in a view of a pod, after the ledger has."""
        state, uid = self._state, pod.metadata.uid
        if (view := state.pods.get(uid)) is not None and view.version > pod.metadata.version:
            return
        is_free = not pod.spec.scheduling_gates or has_queue_gate(pod.spec)
        if (
            view
            and view.asks
            and not view.node
            and is_free
            and pod.spec.scheduler_name in self._scheduler_names
        ):
            asks = tuple(
                replace(ask, selector=state.adapter.read_selector(pod, ask.vendor)) for ask in view.asks
            )
            self._unbound[uid] = view.namespace, queue_label(view.traits), asks
        else:
            self._unbound.pop(uid, None)
        self.review([uid])

    def review(self, uids: Iterable[str]) -> None:
        """Find out again whether these pods wait, since they or their claims have changed."""
        state = self._state
        for uid in uids:
            if uid not in state.pods:
                self._unbound.pop(uid, None)
            has_room = uid in state.accounts.claims and uid not in state.earmarks
            kind = None if has_room else self._unbound.get(uid)
            if (before := self._waiting.pop(uid, None)) is not None:
                self._kinds[before] -= 1
                if not self._kinds[before]:
                    del self._kinds[before]
            if kind is not None:
                self._waiting[uid] = kind
                self._kinds[kind] += 1
            self.is_stale |= kind != before

    def divide(self, now: float) -> None:
        """Work out every queue's share, with its past use up to `now`, in Unix seconds."""
        state, queues, self.is_stale = self._state, self._state.accounts.queues, False
        if (tree := queues.in_use) is None:
            self.past.advance({}, now)
            return
        staying = self._without_earmarks(tree)
        used = {name: tree.by_pool(fractions) for name, fractions in staying.items()}
        borrowed = {
            name: sum(
                max(amount - tree.queues[name].guarantee.get(pool, 0), 0) for pool, amount in own.items()
            )
            for name, own in used.items()
        }
        self.past.advance(borrowed, now)
        waiting, cards = self._add_up_waiting(tree)
        wanted = {name: used[name] for name in tree.queues if name not in tree.children}
        for name in wanted.keys() & waiting.keys():
            wanted[name] = tree.by_pool(waiting[name] + Counter(staying[name]))
        shares, weights = divide(tree, used, wanted, self.past.counted)
        is_lowered = any(float(weights[name]) < queue.weight for name, queue in tree.queues.items())
        plain = divide(tree, used, wanted, {})[0] if is_lowered else shares
        for name, amounts in shares.items():
            share = Share(
                amounts,
                tree.by_pool(waiting.get(name, {})),
                cards[name],
                float(weights[name]),
                None if plain[name] == amounts else plain[name],
            )
            if share != queues.shares.get(name):
                state.write(ShareChange(name, share))

    def _without_earmarks(self, tree: QueueTree) -> dict[str, Fractions]:
        """Return each queue's use. A pod that waits for its victims still counts as waiting.

        Its cards may cost less than was estimated. If its earmark moved the shares, the renewal could be
        refused, and the same earmark be made again, for ever.
        """
        accounts, seats = self._state.accounts, defaultdict[str, list[Fractions]](list)
        for claim in filter(None, map(accounts.claims.get, self._state.earmarks)):
            for name in accounts.queues.path_of(claim):
                seats[name].append(claim.fractions)
        return {
            name: without_charges(accounts.queues.used(name, STAYING), seats[name], 0) for name in tree.queues
        }

    def _add_up_waiting(self, tree: QueueTree) -> tuple[dict[str, Counter[str]], Counter[str]]:
        """Return, by queue, its waiting pods' fractions in every pool that they accept, and their cards."""
        queues, fractions, cards = (
            self._state.accounts.queues,
            defaultdict[str, Counter[str]](Counter),
            Counter[str](),
        )
        for (namespace, label, asks), count in self._kinds.items():
            path, cost = queues.path(namespace, label), estimate(tree, self._state.vendors, asks)
            most = tree.queues[path[-1]].max_per_pod
            # A pod that can never start must not lower other queues' shares.
            if queues.lists(namespace, label) and (most is None or cost.cards <= most):
                for name in path:
                    cards[name] += count * cost.cards
                    for key, amount in cost.most.items():
                        fractions[name][key] += count * amount
        return fractions, cards
