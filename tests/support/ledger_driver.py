"""A ledger with short ways to command it, for example tests."""

from copy import deepcopy

from msgspec.structs import replace

from tests.builders import ALLOCATED, VENDORS, card, demand, gpu, node, pod
from tonnage.api.accounting import Commit, Release, Reply, Reserve
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.ledger.ledger import Ledger, Result
from tonnage.ledger.observations import Expire, Gone, Relisted, Reprice, RestoreHolds, Seen, TakeoverPage
from tonnage.model.objects import PodStatus


def state(accounts):
    parts = (accounts.nodes, accounts.limits, accounts.claims, accounts.loads, accounts.used)
    return [dict(part) for part in parts[:3]] + deepcopy(list(parts[3:]))


def apply_whole(ledger, command, now):
    """As the writer does: a list one object at a time, and then any pricing that is left."""
    steps = ledger.observations_in(command) if isinstance(command, Relisted) else [command]
    results = [ledger.apply(step, now) for step in steps]
    while ledger.repricing:
        results.append(ledger.apply(Reprice(), now))
    assert not [transition for result in results for transition in result.unlisted]
    changes = [change for result in results for change in result.changes]
    events = [event for result in results for event in result.events]
    return Result(results[0].reply if results else Reply(), changes, events)


def stopped(made):
    """The deletion of a pod whose kubelet has stopped it first, as in any deletion that is not by force."""
    return Gone(replace(made, status=PodStatus("Succeeded")))


def running(devices, *apps, version=2, **fields):
    """A pod on n1, with `devices` as its allocation. By default it asks for 4000 MiB."""
    fields = {"node": "n1", "annotations": {} if devices is None else {ALLOCATED: devices}} | fields
    return pod(*apps or [gpu(4000)], version=version, **fields)


class Driver:
    """Node n1 has the cards GPU-a and GPU-b, and n2 has GPU-c. Holds last 30 s; Bindings are due in 10 s."""

    def __init__(self, queues=None):
        self.ledger = Ledger(VENDORS, DevicePluginAdapter(VENDORS), settle_after=10, queues=queues)
        self.accounts = self.ledger.accounts
        self.now = 0
        self.see(node(card("GPU-a"), card("GPU-b")), node(card("GPU-c"), name="n2"))

    def apply(self, command):
        self.last = apply_whole(self.ledger, command, self.now)
        return self.last.reply

    def see(self, *items):
        for item in items:
            self.apply(Seen(item))

    def reserve(self, uid="p", memory=4000, on="n1", attempt="", card="", namespace="ml", **limits):
        annotations = {"nvidia.com/use-gpuuuid": card}
        wanted = demand(gpu(memory, **limits), annotations=annotations)
        return self.apply(Reserve(uid, namespace, uid, on, wanted, 30, attempt))

    def commit(self, uid="p", on="n1", version=1):
        return self.apply(Commit(uid, on, version))

    def release(self, uid="p", on="n1", attempt=""):
        return self.apply(Release(uid, on, attempt))

    def wait(self, seconds):
        self.now += seconds
        self.apply(Expire())

    @property
    def state(self):
        return state(self.accounts)

    @property
    def claims(self):
        return {uid: (claim.state, claim.node) for uid, claim in self.accounts.claims.items()}

    @property
    def memory(self):
        """MiB charged, by card."""
        return {id_: load.memory for loads in self.accounts.loads.values() for id_, load in loads.items()}

    @property
    def events(self):
        """Of the last command."""
        return [event.event for event in self.last.events]

    @property
    def overdue(self):
        return [pod.uid for pod in self.ledger.overdue(self.now)]


def takeover(*items, queues=None):
    """A new writer that has listed these. Seats come back for 60 s, and earmarks for 30."""
    ledger = Driver(queues)
    ledger.apply(TakeoverPage(items))
    ledger.apply(RestoreHolds(60, 30))
    return ledger


def rehearsal(driver, request):
    """What the writer has of a large gang before it applies the request."""
    return {fitted.hold.uid: fitted for fitted in driver.ledger.rehearse(request) if fitted}
