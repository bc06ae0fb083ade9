"""Tests what is promised of preemption. Only who is earmarked for whom is taken from the ledger."""

from collections import Counter, defaultdict

from tests.simulation.broken import Broken
from tests.simulation.evictions import is_guarded, is_leaving
from tests.simulation.gang_checker import gang_of
from tests.simulation.store import node_of, notes_of, uid_of

LONG_WAIT_SECONDS = 60
NOTE = "tonnage.io/earmark"


class PreemptionChecker:
    def __init__(self, world, checker):
        self._world, self._checker = world, checker
        self._pods = {}  # by UID, as each last was
        self._evictors = defaultdict(set)  # by victim
        self._preemptors = set()
        self._chosen = {}  # by victim: its fellow victims
        self._evicted = []
        self._books, self._victims = None, {}  # the last writer's
        self._paid = set()  # the preemptors for which a pod has been evicted

    def after_step(self, accounts):
        if accounts is not self._books:
            self._check_kept(accounts)
        self._books, self._victims = accounts, dict(accounts.victims)
        self._paid &= accounts.claims.keys()
        for victim, uid in accounts.victims.items():
            if uid not in self._evictors[victim]:
                self._evictors[victim].add(uid)
                self._preemptors.add(uid)
                self._check_whole(self._pods[victim], accounts.claims[uid].victims)
                self._chosen[victim] = accounts.claims[uid].victims

    def written(self, write, accounts):
        pod = self._pods[uid_of(write.new or write.old)] = write.new or write.old
        if write.actor == "eviction":
            self._world.weather.tally["eviction"] += 1
            self._evicted.append(pod)
            self._paid.add(self._victims.get(uid_of(pod)))
            if not any(_outranks(self._pods[uid], pod) for uid in self._evictors[uid_of(pod)]):
                raise Broken("preemption", f"pod {uid_of(pod)} is evicted for no pod that may preempt it")
        elif write.old and NOTE in notes_of(write.old) and NOTE not in notes_of(pod):
            self._paid.discard(uid_of(pod))
        elif accounts and write.old and not node_of(write.old) and node_of(pod):
            for uid in sorted(self._preemptors & accounts.claims.keys() - self._checker.charges.keys()):
                self._check_room(pod, accounts.claims[uid])

    def unrest(self, waiting):
        """A gang or a budget can rightly stand in a preemptor's way, so those pods are taken to stay."""
        bound = [self._pods[uid] for uid in self._checker.charges]
        for pod in waiting:
            lower = [uid_of(p) for p in bound if _outranks(pod, p) and not gang_of(p) and not is_guarded(p)]
            if lower and self._checker.fit([pod], self._world.users.nodes, without=lower):
                return f"pod {uid_of(pod)} could preempt and waits"
        broken = (pod for pod in self._evicted if self._left_its_gang_running(pod))
        return next((f"pod {uid_of(pod)} was evicted without the rest of its gang" for pod in broken), None)

    def _left_its_gang_running(self, victim):
        """Any scheduler finishes what another began, but gives up after `waitSeconds`."""
        fellows = self._chosen[uid_of(victim)]
        patient = self._world.settings.preemption.wait_seconds >= LONG_WAIT_SECONDS
        if not (gang_of(victim) and patient):
            return False
        return any(uid in self._checker.gangs.gangs[gang_of(victim)].members for uid in fellows)

    def _check_kept(self, accounts):
        """A new writer keeps the room that was made, unless users have taken it away."""
        if not self._world.users.steady or self._checker.in_doubt():
            return
        for uid in sorted(self._paid & set(self._victims.values()) - accounts.claims.keys()):
            if self._world.store.current(pod := self._pods[uid]) and not node_of(pod):
                raise Broken("preemption", f"pods were evicted for pod {uid}, and a takeover lost its room")

    def _check_whole(self, victim, victims):
        gang = self._checker.gangs.gangs[gang_of(victim)] if gang_of(victim) else None
        if gang and uid_of(victim) in gang.members and any(uid_of(p) not in victims for p in gang.bound):
            raise Broken("preemption", f"pod {uid_of(victim)} is a victim without the rest of its gang")

    def _check_room(self, newcomer, earmark):
        checker, pod = self._checker, self._pods[earmark.uid]
        if not self._world.store.current(pod) or is_leaving(pod):
            return
        names = [each["name"] for each in pod["spec"]["initContainers"] + pod["spec"]["containers"]]
        slices = {
            name: [(g.card, g.memory, g.cores) for g in earmark.grants if g.container == index]
            for index, name in enumerate(names)
        }
        needed = checker.charge(pod, slices)
        leaving = sum((checker.charges.get(uid, Counter()) for uid in earmark.victims), Counter())
        for key in checker.charges[uid_of(newcomer)] & needed:
            most = max(checker.allowed(key, each) for each in (pod, newcomer))
            if checker.truth[key] - leaving[key] + needed[key] > most:
                raise Broken("preemption", f"pod {uid_of(newcomer)} takes {key} from pod {earmark.uid}")


def _outranks(pod, victim):
    spec = pod["spec"]
    return spec.get("preemptionPolicy") != "Never" and spec["priority"] > victim["spec"]["priority"]
