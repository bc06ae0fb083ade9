"""Tests the promises against the API server's own objects, with none of the product's arithmetic."""

from collections import Counter
from itertools import combinations, product
from math import inf
from typing import NamedTuple

from tests.simulation.broken import Broken
from tests.simulation.gang_checker import GangChecker, gang_of
from tests.simulation.kubernetes_rules import allows, on_nodes
from tests.simulation.preemption_checker import PreemptionChecker
from tests.simulation.quotas import counting, is_narrowed, limits_of
from tests.simulation.store import key_of, node_of, notes_of, uid_of
from tests.simulation.unseen_use import UnseenUse
from tests.support.recount import billed, peak, read_segment

LOCK = "hami.io/mutex.lock"
USE_TYPE = "nvidia.com/use-gputype"
_COLUMNS = "count", "devmem", "devcore"


class Vendor(NamedTuple):
    word: str
    count: str
    memory: str
    cores: str
    percent: str
    register: str
    allocated: str


NVIDIA = Vendor(
    *("NVIDIA", "nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/gpumem-percentage"),
    *("hami.io/node-nvidia-register", "hami.io/vgpu-devices-allocated"),
)
# Its plugin reads no lock.
ACME = Vendor(
    *("Acme", "acme.example/npu", "acme.example/memory", "acme.example/cores", ""),
    *("hami.io/node-Acme-register", "hami.io/Acme-devices-allocated"),
)


def containers(pod):
    return pod["spec"]["initContainers"] + pod["spec"]["containers"]


def vendor_of(container):
    return NVIDIA if NVIDIA.count in container["resources"]["limits"] else ACME


class Checker:
    """Amounts are kept by (card, column) and by (namespace, resource), in one Counter."""

    def __init__(self, world, preemption=PreemptionChecker):
        self._world = world
        self._slices = {}  # by pod UID and container name, as Tonnage wrote them
        self._handed = {}
        self.charges = {}
        self.truth = Counter()
        self._limits = {}  # by namespace, all that it has had
        self._since = {}  # by pod UID, the first of those that its grant can have gone by
        self._checked = None
        self._initialized = set()  # the UIDs of pods whose init containers have finished once
        self.unseen = UnseenUse(world)
        self.gangs, self._preemption = GangChecker(world, self), preemption(world, self)
        world.store.listeners.append(self._written)

    def handed(self, pod, index, segment):
        self._handed.setdefault(uid_of(pod), {})[containers(pod)[index]["name"]] = read_segment(segment)
        self._check_handed(uid_of(pod))

    def after_step(self):
        """Promise 2, of the writer that took over last. An earlier one may be behind, but must not grant."""
        writer = self._writer()
        state = writer, writer and writer._journal.version, self._world.store.version
        if state == self._checked:
            return
        self._checked = state
        if writer:
            self.gangs.after_step(writer.ledger.accounts)
            self._preemption.after_step(writer.ledger.accounts)
        # An unplaced pod could be anywhere, so its vendor grants nothing until it is found.
        excused = (
            {uid for uids in writer.ledger._state.blocked_vendors.values() for uid in uids} if writer else ()
        )
        totals = writer and _totals(writer.ledger.accounts)

        def shortfall(charges):
            held = self.truth + (self.unseen.owed_by(writer) if writer else Counter())
            for uid, charge in (dict.fromkeys(excused) | charges).items():
                held.subtract(self.charges.get(uid, {}))
                held.update({} if uid in excused else charge)
            return (
                _counted(held - totals, writer.ledger.accounts, writer.ledger._state.unpriced)
                if writer
                else {}
            )

        def hurts(pod):
            if node_of(pod) not in self._world.users.nodes:
                return False
            return shortfall({uid_of(pod): self.charge(pod, _slices(pod))}) or self._lacks_its_lock(pod)

        self._world.ambush.spring(hurts)
        if short := shortfall({}):
            raise Broken("promise 2", f"the ledger is short of {dict(short)}")

    def unrest(self):
        """Why promise 3 does not hold yet, if it does not."""
        world, writer = self._world, self._writer()
        if writer is None or not world.bus.newest.is_connected:
            return "no writer serves"
        replicas = [p.replica for p in world.faults.running.values() if p.service == "scheduler"]
        ledgers = {"the ledger": writer.ledger} | {
            f"replica {n}": r and r.planner for n, r in enumerate(replicas)
        }
        for name, ledger in ledgers.items():
            if ledger is None or _totals(ledger.accounts) != _counted(self.truth, ledger.accounts):
                return f"{name} differs from the recount"
            if {uid: c.state for uid, c in ledger.accounts.claims.items()} != dict.fromkeys(
                self.charges, "bound"
            ):
                return f"{name} has claims that are not bound pods'"
            if any(
                _limits(ledger.accounts, namespace) != each[-1] for namespace, each in self._limits.items()
            ):
                return f"{name} has other limits"
        if locked := [key[1] for key, node in world.store.objects["nodes"].items() if LOCK in notes_of(node)]:
            return f"{locked[0]} is locked"
        waiting = (pod for pod in world.store.objects["pods"].values() if not pod["spec"].get("nodeName"))
        waiting = [pod for pod in waiting if uid_of(pod) not in world.users.held_back and not gang_of(pod)]
        if fitting := next((pod for pod in waiting if self.fit([pod], world.users.nodes)), None):
            return f"pod {uid_of(fitting)} fits and waits"
        return self.gangs.unrest() or self._preemption.unrest(waiting * world.settings.preemption.enabled)

    def fit(self, pods, nodes, without=(), rules=True, also=(), seated=False):
        """Whether they fit together, trying every way. With `rules`, kube-scheduler and queues count too.

        No uncapped slice is granted on a card whose cores are all taken, but one that is `seated` may stay.
        """

        def fit_rest(pods, held, placed, charged):
            if not pods:
                return not rules or self.may_have(charged, without)
            pod, names = pods[0], [each["name"] for each in containers(pods[0])]
            usable = (node for node in self._world.users.nodes_for(pod) if node in nodes)
            for node in (node for node in usable if not rules or allows(pod, node, placed)):
                for choice in product(*(self._choices(node, pod, each) for each in containers(pod))):
                    charge = self.charge(pod, dict(zip(names, choice, strict=True)))
                    room = all(held[key] + n <= self._capacity(key, -1) for key, n in charge.items())
                    uncapped = (card for own in choice for card, _, cores in own if not cores)
                    room &= seated or all(held[card, 2] < 100 for card in uncapped)
                    more = [*placed, (node, pod)], [*charged, (pod, charge)]
                    if room and fit_rest(pods[1:], held + charge, *more):
                        return True
            return False

        freed = sum((self.charges[uid] for uid in without), Counter())
        staying = [(node, pod) for node, pod in on_nodes(self._world.store) if uid_of(pod) not in without]
        return fit_rest(pods, self.truth - freed + Counter(also), staying, [])

    def may_have(self, charged, without):
        """Whether anything but cards and quotas allows these pods these charges."""
        return True

    def charge(self, pod, slices):
        charge = peak(pod, slices)
        for (card, column), amount in peak(
            pod, billed(slices, lambda id_: self._card(id_)["devmem"])
        ).items():
            vendor = NVIDIA if NVIDIA.word in card else ACME
            resource = (vendor.count, vendor.memory, vendor.cores)[column]
            for ending in ("", *counting(pod, self._card(card))):
                charge[key_of(pod)[0], resource + ending] += amount
        return charge

    def allowed(self, key, pod):
        """The highest limit by which the pod can have been granted."""
        return self._capacity(key, self._since[uid_of(pod)])

    def in_doubt(self):
        return bool(self._writer().ledger._state.doubts)

    def node_deleted(self, node):
        """Its machine is gone, so its pods hold nothing."""
        for pod in self._world.store.objects["pods"].values():
            if node_of(pod) == node and uid_of(pod) in self.charges:
                self.truth -= self.charges[uid_of(pod)]
                self.charges[uid_of(pod)] = Counter()
                self.unseen.inits(uid_of(pod), 0, None)

    def _lacks_its_lock(self, pod):
        lock = notes_of(self._world.store.get("nodes", ("", node_of(pod)))).get(LOCK, "")
        return NVIDIA.allocated in notes_of(pod) and tuple(lock.split(",")[1:]) != key_of(pod)

    def _writer(self):
        newest = self._world.bus.newest
        return newest and newest.process.writers.get(newest)

    def _written(self, write):
        if write.kind == "resourcequotas":
            namespace, quotas = key_of(write.new or write.old)[0], self._world.store.objects[write.kind]
            limits = limits_of(quota for key, quota in quotas.items() if key[0] == namespace)
            self._limits.setdefault(namespace, []).append(limits)
            for pod in self._world.store.objects["pods"].values():
                self._note_quota(pod)
        elif write.kind == "pods" and write.old is None:
            self._since[uid_of(write.new)] = 0
            self._note_quota(write.new)
        elif write.kind == "pods":
            self._recount(write)
        if write.kind == "pods":
            self.gangs.written(write)
            self._preemption.written(write, (writer := self._writer()) and writer.ledger.accounts)

    def _note_quota(self, pod):
        """A pod that holds nothing cannot be granted by an older quota than the writer has heard of."""
        uid, namespace, writer = uid_of(pod), key_of(pod)[0], self._writer()
        if writer and uid not in writer.ledger.accounts.claims and uid not in writer.ledger._state.doubts:
            self._since[uid] = self._limits[namespace].index(_limits(writer.ledger.accounts, namespace))

    def _recount(self, write):
        pod, uid = write.new, uid_of(write.old)
        before, after = self.charges.pop(uid, Counter()), Counter()
        if pod and pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            if not write.old["spec"].get("nodeName") or write.actor == "refit":
                self._world.weather.tally["move" if write.actor == "refit" else "Binding"] += 1
                self._slices[uid] = _slices(pod)
                self._check_asked(pod)
                self._check_handed(uid)
            after = self.charges[uid] = self._held(pod, write.version, before)
        else:
            self.unseen.inits(uid, write.version, None)
            if before and pod is None:
                self.unseen.deleted_by_force(write.old, before, self._writer())
        self.truth = self.truth - before + after
        for key in after - before:
            if self.truth[key] > self.allowed(key, pod):
                raise Broken("promise 1", f"pod {uid} takes {key} to {self.truth[key]}")

    def _held(self, pod, version, before):
        """What it was granted. Init containers that run again take more, which nobody can refuse them."""
        uid = uid_of(pod)
        if node_of(pod) not in self._world.users.nodes:
            return Counter()
        charge = self.charge(pod, self._slices[uid])
        again = uid in self._initialized and not pod["status"].get("initContainerStatuses")
        if pod["status"].get("initContainerStatuses"):
            self._initialized.add(uid)
        self.unseen.inits(uid, version, charge - before if again else None)
        return before if again else charge

    def _check_asked(self, pod):
        for each in containers(pod):
            allowed = self._choices(pod["spec"]["nodeName"], pod, each, sick_too=True)
            if tuple(sorted(self._slices[uid_of(pod)][each["name"]])) not in allowed:
                raise Broken("promise 2", f"a container of pod {uid_of(pod)} is not given what it asks for")

    def _check_handed(self, uid):
        if not self._handed.get(uid, {}).items() <= self._slices[uid].items():
            raise Broken("promise 2", f"a container of pod {uid} has other cards than it is charged for")

    def _capacity(self, key, since):
        owner, what = key
        if owner in self._limits:
            return max(limits.get(what, inf) for limits in self._limits[owner][since:])
        return self._card(owner)[_COLUMNS[what]]

    def _card(self, name):
        return next(
            card for cards in self._world.users.cards.values() for card in cards if card["id"] == name
        )

    def _choices(self, node, pod, container, sick_too=False):
        vendor, limits = (
            vendor_of(container),
            {k: int(v) for k, v in container["resources"]["limits"].items()},
        )
        slices = [
            (
                card["id"],
                limits.get(vendor.memory) or card["devmem"] * limits[vendor.percent] // 100,
                limits[vendor.cores],
            )
            for card in self._world.users.cards[node, vendor]
            if card["health"] or sick_too
            if vendor is not NVIDIA or notes_of(pod).get(USE_TYPE, "") in card["type"]
        ]
        return combinations(slices, limits[vendor.count])


def _slices(pod):
    return {
        each["name"]: read_segment(notes_of(pod)[vendor_of(each).allocated].split(";")[index])
        for index, each in enumerate(containers(pod))
    }


def _counted(amounts, accounts, unpriced=()):
    """A narrowed account exists only once the ledger knows of its quota, and has priced its claims."""
    known = {
        (owner, name) for owner, some in accounts.limits.items() if owner not in unpriced for name in some
    }
    kept = (key for key in amounts if not is_narrowed(key) or key in known)
    return Counter({key: amounts[key] for key in kept})


def _totals(accounts):
    totals = Counter({(owner, name): n for owner, used in accounts.used.items() for name, n in used.items()})
    for loads in accounts.loads.values():
        for card, load in loads.items():
            totals.update({(card, 0): load.slots, (card, 1): load.memory, (card, 2): load.cores})
    return totals


def _limits(accounts, namespace):
    return {name: limit.amount for name, limit in accounts.limits.get(namespace, {}).items()}
