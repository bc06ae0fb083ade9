"""Tests who is evicted for whom while there are queues.

A victim is judged when it is earmarked, since its eviction may land much later. The ledger says only which
pods the writer then believes to hold cards and to be staying, and which cards it keeps for unbound ones.
"""

from collections import Counter, defaultdict
from itertools import chain, combinations

from tests.simulation.broken import Broken
from tests.simulation.checker import containers
from tests.simulation.evictions import is_guarded
from tests.simulation.gang_checker import gang_of
from tests.simulation.preemption_checker import NOTES, PreemptionChecker, may_take
from tests.simulation.queues import standing
from tests.simulation.queues.tree import IMPLICIT, SLACK
from tests.simulation.store import notes_of, uid_of

_MOST_VICTIMS = 2


class ReclaimChecker(PreemptionChecker):
    def __init__(self, world, checker):
        super().__init__(world, checker)
        self._most = defaultdict(Counter)  # by UID: all that a pod has been charged, on any card
        # By victim, for each of its earmarks: what was wrong with it, or None.
        self._faults = defaultdict(list)
        self._reclaimed = set()

    def after_step(self, accounts):
        for victim, uid in accounts.victims.items():
            is_new = self._victims.get(victim) != uid or accounts is not self._accounts
            # One that is leaving is only waited for.
            if is_new and victim in accounts.claims and not accounts.claims[victim].leaving:
                self._faults[victim].append(self._fault(self._pods[victim], accounts.claims[uid], accounts))
        super().after_step(accounts)

    def written(self, write, accounts):
        uid = uid_of(write.new or write.old)
        self._most[uid] |= self._checker.amounts(self._checker.charges.get(uid, {}))
        super().written(write, accounts)

    def unrest(self, waiting):
        gangs = self._checker.gangs
        whole = [(gang, gang.waiting[: gang.size]) for gang in gangs.whole_and_waiting()]
        for gang, pods in [(None, [pod]) for pod in waiting] + whole:
            if victims := self._could_reclaim(gang, pods):
                return f"pod {uid_of(pods[0])} is within its queue's share, could reclaim {victims} and waits"
        return super().unrest(waiting)

    def _check_victim(self, pod):
        self._world.weather.tally["reclaim"] += uid_of(pod) in self._reclaimed
        if all(faults := self._faults[uid_of(pod)] or ["no pod chose it"]):
            raise Broken("queue", f"pod {uid_of(pod)} is evicted, though {faults[0]}")

    def _outranks(self, pod, victim):
        tree = self._checker.heard
        return tree.path(pod) == tree.path(victim) and super()._outranks(pod, victim)

    def _fault(self, victim, earmark, accounts):
        tree, pod = self._checker.heard, self._pods[earmark.uid]
        if not may_take(pod, victim):
            return f"pod {earmark.uid} may not evict it"
        if (ran := self._has_run(victim)) < tree.min_runtime(tree.path(victim)):
            return f"it had run for only {ran:.1f} s"
        if tree.path(pod) == tree.path(victim):
            return None if self._outranks(pod, victim) else f"pod {earmark.uid} does not outrank it"
        self._reclaimed.add(uid_of(victim))
        if "tonnage.io/gang-eviction" in notes_of(victim):
            return None
        return self._within_share(victim, earmark, accounts) or self._beyond_share(earmark, accounts)

    def _within_share(self, victim, earmark, accounts):
        """Each queue on the victim's side must be above its share until the last of its victims goes."""
        tree, claimant = self._checker.heard, self._checker.heard.path(self._pods[earmark.uid])
        use = {claim.uid: self._most_of(claim) for claim in self._of_pods(accounts) if not claim.leaving}
        own = set(accounts.awaited(earmark))
        staying = [each for uid, each in use.items() if uid not in accounts.victims]
        seats = {seat.uid for seat in accounts.earmarked_with(earmark)}
        before = tree.cards(self._surely_staying(accounts, seats), claimant[-1])
        lacks_guarantee = any(before[pool] < tree.guarantee[claimant[-1], pool] for pool in tree.capacity)
        for queue in (each for each in tree.path(victim) if each not in claimant):
            units = defaultdict(list)
            for uid in sorted(own & use.keys()):
                units[gang_of(self._pods[uid]) or uid].append(use[uid])

            def is_above(last, queue=queue):
                cards = tree.cards(staying + last, queue)
                for pool in tree.cards(last, queue):
                    share = tree.least_share(queue, pool, list(use.values()))
                    # Past use can lower a share, which counts only for a claimant that lacks its guarantee.
                    if lacks_guarantee:
                        share = standing.lowered(self._world, share, tree.guarantee[queue, pool])
                    if cards[pool] > share + SLACK / 1000:
                        return True
                return False

            if uid_of(victim) in use and not any(map(is_above, units.values())):
                return f"queue {queue} was within its share"
        return None

    def _beyond_share(self, earmark, accounts):
        """The claimant cannot have a share of what the other queues are sure to keep."""
        tree, seats = self._checker.heard, accounts.earmarked_with(earmark)
        leaf, most = tree.path(self._pods[earmark.uid])[-1], list(map(self._most_of, self._of_pods(accounts)))
        use = self._surely_staying(accounts, ())
        taken = list(map(self._most_of, seats))
        after = tree.cards([each for each in use if uid_of(each[0]) not in accounts.victims] + taken, leaf)
        for pool in tree.cards(taken):
            others = (name for name in tree.leaves if name != leaf)
            kept = sum(
                min(tree.cards(use, name)[pool], tree.least_share(name, pool, most)) for name in others
            )
            if after[pool] > max(tree.capacity[pool] - kept, tree.guarantee[leaf, pool]) + SLACK:
                return f"pod {earmark.uid} takes queue {leaf} past its share"
        return None

    def _of_pods(self, accounts):
        """A pod in doubt has further claims, under other keys."""
        return [claim for claim in accounts.claims.values() if claim.uid in self._pods]

    def _surely_staying(self, accounts, without):
        """The pods that run, and that the writer cannot but count."""
        staying = {uid for uid, claim in accounts.claims.items() if not claim.leaving and uid not in without}
        return self._checker.use(staying & self._checker.charges.keys())

    def _most_of(self, claim):
        """The most that a pod with a claim can be thought to use."""
        checker, pod = self._checker, self._pods[claim.uid]
        amounts = self._most[claim.uid]
        for grants in claim.grants, claim.target:
            slices = {
                each["name"]: [(g.card, g.memory, g.cores) for g in grants if g.container == index]
                for index, each in enumerate(containers(pod))
            }
            amounts = amounts | checker.amounts(checker.charge(pod, slices))
        return pod, amounts or standing.dearest(self._world, pod)

    def _could_reclaim(self, gang, pods):
        """A few victims that the rule allows, by the shares in the queues' statuses, and that make room."""
        checker, tree = self._checker, self._checker.tree
        claimant, use = tree.path(pods[0]), checker.use(checker.charges)
        if not tree.is_in_use or any(tree.path(pod) != claimant for pod in pods):
            return None
        wanted = [(pod, standing.dearest(self._world, pod)) for pod in pods]
        after, shares = tree.cards(use + wanted, claimant[-1]), standing.shares(self._world)
        for pool in tree.cards(wanted):
            guarantee, share = tree.guarantee[claimant[-1], pool], shares[claimant[-1], pool]
            sure = standing.lowered(self._world, share - standing.PRECISION, guarantee)
            if after[pool] > sure or (claimant[-1] == IMPLICIT):
                return None
        candidates = [
            (pod, amounts)
            for pod, amounts in use
            if tree.path(pod) != claimant and all(may_take(each, pod) for each in pods)
            if not (gang_of(pod) or is_guarded(pod) or NOTES & notes_of(pod).keys())
        ]

        def is_owed(victim, others):
            """Even if the other victims have gone first."""
            left = [each for each in use if each not in others]
            return all(
                any(
                    tree.cards(left, queue)[pool] > shares[queue, pool] + standing.PRECISION
                    for pool in tree.cards([victim])
                )
                for queue in tree.path(victim[0])
                if queue not in claimant
            )

        candidates = [each for each in candidates if is_owed(each, [])]
        for victims in chain(*(combinations(candidates, n + 1) for n in range(_MOST_VICTIMS))):
            uids = [uid_of(pod) for pod, _ in victims]
            owed = (is_owed(each, [other for other in victims if other is not each]) for each in victims)
            if all(owed) and checker.gangs.fit(gang, pods, without=uids):
                return uids
        return None
