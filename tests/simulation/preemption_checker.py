"""Tests what is promised of preemption. Only who is earmarked for whom is taken from the ledger."""

from collections import Counter, defaultdict

from tests.simulation.broken import Broken
from tests.simulation.evictions import is_guarded, is_leaving
from tests.simulation.gang_checker import gang_of
from tests.simulation.processes import wall_clock
from tests.simulation.store import node_of, notes_of, uid_of

LONG_WAIT_SECONDS = 60
NOTES = {"tonnage.io/earmark", "tonnage.io/gang-earmark"}
PREEMPTIBLE = "tonnage.io/preemptible"
_BIND_TIME = "hami.io/bind-time"


class PreemptionChecker:
    def __init__(self, world, checker):
        self._world, self._checker = world, checker
        self._pods = {}  # by UID, as each last was
        self._evictors = defaultdict(set)  # by victim
        self._preemptors = set()
        self._chosen = {}  # by victim: the members of its gang that must go with it
        self._evicted = []
        self._accounts, self._victims = None, {}  # the last writer's
        self._seated_with = {}  # by preemptor: all the pods of its earmark
        self._paid = set()  # the preemptors for which a pod has been evicted

    def after_step(self, accounts):
        if accounts is not self._accounts:
            self._check_kept(accounts)
        self._accounts, self._victims = accounts, dict(accounts.victims)
        self._paid &= accounts.claims.keys()
        for victim, uid in accounts.victims.items():
            if uid not in self._evictors[victim]:
                self._evictors[victim].add(uid)
                earmark = accounts.claims[uid]
                self._seated_with[uid] = [seat.uid for seat in accounts.earmarked_with(earmark)]
                self._preemptors.update(self._seated_with[uid])
                self._chosen[victim] = self._gang_if_broken(
                    self._pods[victim], accounts.awaited(earmark), accounts
                )

    def written(self, write, accounts):
        pod = self._pods[uid_of(write.new or write.old)] = write.new or write.old
        if write.actor == "eviction":
            self._world.weather.tally["eviction"] += 1
            self._evicted.append(pod)
            mark = notes_of(pod).get("tonnage.io/gang-eviction")
            if mark and mark.split(";")[1] in map(uid_of, self._evicted[:-1]):
                # It follows the member that its mark names, and that one's fellows are already owed.
                self._chosen[uid_of(pod)] = []
            elif uid_of(pod) in self._victims:
                # The preemptor may have chosen again, and now takes only the gang's surplus.
                self._chosen[uid_of(pod)] = [uid for uid in self._chosen[uid_of(pod)] if uid in self._victims]
            self._credit(uid_of(pod))
            self._check_victim(pod)
        elif write.old and NOTES & notes_of(write.old).keys() - notes_of(pod).keys():
            # A gang's earmark is called off on one of its seats.
            self._paid.difference_update([uid_of(pod)], *self._seated_with_pod(uid_of(pod)))
        elif accounts and write.old and not node_of(write.old) and node_of(pod):
            for uid in sorted(self._preemptors & accounts.claims.keys() - self._checker.charges.keys()):
                self._check_room(pod, accounts.claims[uid], accounts.awaited(accounts.claims[uid]))

    def unrest(self, waiting):
        """A gang or a budget can rightly stand in a preemptor's way, so those pods are taken to stay."""
        bound = [self._pods[uid] for uid in self._checker.charges]
        gangs = self._checker.gangs
        whole = [gang for gang in gangs.whole_and_waiting() if self._world.settings.preemption.enabled]
        for gang, pods in [(None, [pod]) for pod in waiting] + [
            (gang, gang.waiting[: gang.size]) for gang in whole
        ]:
            alone = (other for other in bound if not gang_of(other) and not is_guarded(other))
            lower = [uid_of(other) for other in alone if all(self._outranks(pod, other) for pod in pods)]
            if lower and gangs.fit(gang, pods, without=lower):
                return f"pod {uid_of(pods[0])} could preempt and waits"
        broken = (pod for pod in self._evicted if self._left_its_gang_running(pod))
        return next((f"pod {uid_of(pod)} was evicted without the rest of its gang" for pod in broken), None)

    def _check_victim(self, pod):
        if not any(self._outranks(self._pods[uid], pod) for uid in self._evictors[uid_of(pod)]):
            raise Broken("preemption", f"pod {uid_of(pod)} is evicted for no pod that may preempt it")
        if (ran := self._has_run(pod)) < self._world.settings.preemption.min_runtime_seconds:
            raise Broken("preemption", f"pod {uid_of(pod)} is evicted after only {ran:.1f} s")

    def _has_run(self, pod):
        return wall_clock(self._world.loop).timestamp() - int(notes_of(pod)[_BIND_TIME])

    def _outranks(self, pod, victim):
        return may_take(pod, victim) and _priority(pod) > _priority(victim)

    def _credit(self, victim):
        """A victim that has changed hands may go for its first preemptor, until the next has a record."""
        uid = self._victims.get(victim)
        if uid and (self._evictors[victim] == {uid} or NOTES & notes_of(self._pods[uid]).keys()):
            self._paid.add(uid)

    def _seated_with_pod(self, uid):
        return [seats for seats in self._seated_with.values() if uid in seats]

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
            # More urgent work may take over the victims, as it could without a takeover.
            heirs = (accounts.victims.get(victim) for victim, by in self._victims.items() if by == uid)
            if any(_priority(self._pods[heir]) > _priority(self._pods[uid]) for heir in filter(None, heirs)):
                continue
            if self._went_to_more_urgent_work(uid, accounts):
                continue
            # A gang that has lost a member has no use for the room.
            seated = [self._pods[each] for each in self._seated_with[uid]]
            if all(
                self._world.store.current(pod) and not (node_of(pod) or is_leaving(pod)) for pod in seated
            ):
                raise Broken("preemption", f"pods were evicted for pod {uid}, and a takeover lost its room")

    def _went_to_more_urgent_work(self, uid, accounts):
        """Whether a higher priority's recorded earmark was restored on some of the same cards."""
        seats = filter(None, map(self._accounts.claims.get, self._seated_with[uid]))
        cards = {grant.card for seat in seats for grant in seat.grants}
        return any(
            claim.state == "held"
            and _priority(self._pods[claim.uid]) > _priority(self._pods[uid])
            and any(grant.card in cards for grant in claim.grants)
            for claim in accounts.claims.values()
        )

    def _gang_if_broken(self, victim, victims, accounts):
        """The victim's gang if too few of it stay, which must then all be victims."""
        gang = self._checker.gangs.gangs[gang_of(victim)] if gang_of(victim) else None
        if not gang or uid_of(victim) not in gang.members:
            return []
        staying = [
            uid_of(p) for p in gang.bound if uid_of(p) not in accounts.victims and uid_of(p) not in victims
        ]
        # The writer judges by what it has heard, and a member may have been lost since.
        named = (claim for claim in accounts.members(*gang_of(victim)[:2]) if claim.state != "held")
        heard_of = [claim for claim in named if gang_of(self._pods[claim.uid]) == gang_of(victim)]
        enough = sum(claim.uid not in victims for claim in heard_of) + gang.succeeded >= gang.size
        if staying and not enough:
            raise Broken("preemption", f"pod {uid_of(victim)} is a victim without the rest of its gang")
        return [] if staying or enough else victims

    def _check_room(self, newcomer, earmark, victims):
        checker, pod = self._checker, self._pods[earmark.uid]
        if not self._world.store.current(pod) or is_leaving(pod):
            return
        names = [each["name"] for each in pod["spec"]["initContainers"] + pod["spec"]["containers"]]
        slices = {
            name: [(g.card, g.memory, g.cores) for g in earmark.grants if g.container == index]
            for index, name in enumerate(names)
        }
        needed = checker.charge(pod, slices)
        leaving = sum((checker.charges.get(uid, Counter()) for uid in victims), Counter())
        for key in checker.charges[uid_of(newcomer)] & needed:
            most = max(checker.allowed(key, each) for each in (pod, newcomer))
            if checker.truth[key] - leaving[key] + needed[key] > most:
                raise Broken("preemption", f"pod {uid_of(newcomer)} takes {key} from pod {earmark.uid}")


def is_preemptible(pod):
    return pod["metadata"]["labels"].get(PREEMPTIBLE) != "false"


def may_take(pod, victim):
    return is_preemptible(victim) and pod["spec"].get("preemptionPolicy") != "Never"


def _priority(pod):
    return pod["spec"]["priority"]
