"""Takes pods of any vendor through admission, the ledger and the Binding's annotations, with no I/O."""

import json
from dataclasses import dataclass

import msgspec

from tests.builders import pod_json
from tests.support.admission import admit
from tests.support.vendors import CUSTOM_SETTINGS
from tonnage.accounts.changes import ClaimChange, NodeChange, QuotaChange
from tonnage.api.accounting import Commit, Reserve
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Gone, Seen
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.model.policy import Policy
from tonnage.scheduling.planner import Planner
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors

SECONDS, NANOSECONDS = "1700000000", "1700000000123456789"
EVERY_VENDOR = Vendors(msgspec.convert(CUSTOM_SETTINGS, DeviceConfig))


def asking(domain, name="app", *, sidecar=False, **amounts):
    """`asking("a.com", x_y=1)` has the limit `a.com/x-y: "1"`."""
    limits = {f"{domain}/{key.replace('_', '-')}": str(value) for key, value in amounts.items()}
    return {"name": name, "resources": {"limits": limits}} | ({"restartPolicy": "Always"} if sidecar else {})


def plain(name="plain"):
    return {"name": name}


def admitted(*apps, settings=CUSTOM_SETTINGS, **fields):
    """The pod after admission. A second review must change nothing."""
    return admit(pod_json(*apps, **fields), **settings)


def limits_after_admission(app, **fields):
    """Without their domain."""
    limits = admitted(app, **fields)["spec"]["containers"][0]["resources"]["limits"]
    return {key.partition("/")[2].replace("-", "_"): value for key, value in limits.items()}


def edited(row, cards, name="n1"):
    """A node with one card for each item, which holds what differs in its registration."""
    node = row.node(name, len(cards))
    notes = node["metadata"]["annotations"]
    entries = json.loads(notes[row.register])
    notes[row.register] = json.dumps([entry | changes for entry, changes in zip(entries, cards, strict=True)])
    return node


def annotated(item, annotations):
    """A copy of a pod or a node. None removes a key."""
    merged = item["metadata"]["annotations"] | annotations
    kept = {key: value for key, value in merged.items() if value is not None}
    return item | {"metadata": item["metadata"] | {"annotations": kept}}


@dataclass
class Placed:
    refusal: str = ""
    pod: dict | None = None
    written: dict | None = None
    claim: object = None

    @property
    def outcome(self):
        """The numbers that end its cards' ids, sorted for each container; or HAMi's text for the refusal."""
        if self.refusal:
            return self.refusal.partition(" (")[0]
        grants = sorted((g.container, int(g.card.rpartition("-")[2])) for g in self.claim.grants)
        return [index for _, index in grants]


class Bench:
    """All pods are in the namespace `ml`."""

    def __init__(self, *nodes, hard=None, settings=None):
        self.nodes, self.hard, self.settings = nodes, hard, settings
        self.vendors = Vendors(msgspec.convert(settings, DeviceConfig)) if settings else EVERY_VENDOR
        self.ledger = Ledger(self.vendors, DevicePluginAdapter(self.vendors), settle_after=10)
        self.accounts = self.ledger.accounts
        self.pods, self.events, self._made = {}, [], 0
        for node in nodes:
            self.see(node, Node)
        if hard:
            self.see({"metadata": {"name": "q", "namespace": "ml"}, "spec": {"hard": hard}}, ResourceQuota)

    def apply(self, command):
        outcome = self.ledger.apply(command, 0)
        assert not outcome.unlisted
        self.events += outcome.events
        return outcome.reply

    def see(self, item, kind=Pod):
        self.apply(Seen(msgspec.convert(item, kind)))
        if kind is Pod:
            self.pods[item["metadata"]["uid"]] = item

    def delete(self, placed):
        self.apply(
            Gone(msgspec.convert(self.pods.pop(placed.claim.uid) | {"status": {"phase": "Failed"}}, Pod))
        )

    def new_pod(self, *apps, webhook=True, **fields):
        self._made += 1
        fields["name"] = f"p{self._made}"
        if webhook:
            return admitted(*apps, settings=self.settings or CUSTOM_SETTINGS, **fields)
        return pod_json(*apps, **fields)

    def run(self, *apps, on="n1", **fields):
        """Creates a pod, and binds it to `on` if it fits there."""
        made = self.new_pod(*apps, **fields)
        pod, uid = msgspec.convert(made, Pod), made["metadata"]["uid"]
        reply = self.apply(Reserve(uid, "ml", uid, on, self.vendors.demand(pod, Policy())))
        if reply.refused:
            return Placed(reply.message)
        reply = self.apply(Commit(uid, on, 1))
        assert not reply.refused, reply.message
        written = encode_allocation(self.vendors, pod, on, reply.claim.grants, reply.cards, int(NANOSECONDS))
        made["spec"]["nodeName"], made["metadata"]["resourceVersion"] = on, "2"
        self.see(bound := annotated(made, written))
        assert self.accounts.claims[uid].cards == reply.claim.cards
        return Placed("", bound, written, self.accounts.claims[uid])

    def finish_inits(self, placed):
        pod = placed.pod
        done = [{"name": c["name"], "state": {"terminated": {}}} for c in pod["spec"]["initContainers"]]
        newer = pod["metadata"] | {"resourceVersion": "3"}
        self.see(pod | {"metadata": newer, "status": {"initContainerStatuses": done}})

    def restarted(self, *pods):
        """A new ledger that has seen only the nodes, the quota and these pods, or else all that are bound."""
        fresh = Bench(*self.nodes, hard=self.hard, settings=self.settings)
        fresh._made = self._made
        for pod in pods or self.pods.values():
            fresh.see(pod)
        return fresh

    def planner(self):
        planner, accounts = Planner(self.vendors), self.accounts
        for kind, entries in (
            (NodeChange, accounts.nodes),
            (QuotaChange, accounts.limits),
            (ClaimChange, accounts.claims),
        ):
            for key, value in entries.items():
                planner.accounts.apply(kind(key, value))
        return planner

    def best_node(self, *apps, **fields):
        demand = self.vendors.demand(msgspec.convert(self.new_pod(*apps, **fields), Pod), Policy())
        plan = self.planner().plan("new", "ml", demand, list(self.accounts.nodes))
        return plan and plan.node

    @property
    def complaints(self):
        return [e.message for e in self.events if e.event.endswith((".invalid", ".exceeded"))]
