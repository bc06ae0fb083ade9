"""A ledger inside a model cluster, with each of its promises checked at every command."""

import json
from collections import Counter, defaultdict

import msgspec

from tests.builders import ALLOCATED, REGISTER, VENDORS
from tests.support.ledger_driver import apply_whole, state
from tests.unit.ledger import audit
from tests.unit.ledger.api_server import KINDS, ApiServer, Binding, ended
from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import Change
from tonnage.api.accounting import Commit, Reserve
from tonnage.deviceplugin.adapter import DevicePluginAdapter
from tonnage.deviceplugin.node_lock import pods_named_by, read_lock, why_spent, write_lock
from tonnage.ledger.ledger import Ledger
from tonnage.ledger.observations import Expire, PodInDoubt
from tonnage.model.objects import Node, ResourceQuota

SETTLE_AFTER, HOLD = 10, 30


class World:
    def __init__(self, reached):
        self.reached = reached
        self.api = ApiServer()
        self.now = 0
        self.specs = {}  # by UID: every pod that ever existed, as it was created
        self.locks = {}  # by node: its lock annotations
        self.bindings = []  # sent, and not yet arrived
        self.take_over()

    def take_over(self, between_lists=lambda: None):
        self.ledger, self.replica = Ledger(VENDORS, DevicePluginAdapter(VENDORS), SETTLE_AFTER), Accounts()
        self.known = {}  # by kind: the objects as the writer last heard of them
        self.replies = []  # to settling patches, still on their way
        locks = {node: read_lock(annotations) for node, annotations in self.locks.items()}
        for kind in KINDS:
            self.api.relist(kind)
            self.watch(kind)
            if kind is Node:
                between_lists()
        for node, pod in pods_named_by(locks.items(), self.ledger.pod_infos()):
            self.apply(PodInDoubt(pod.uid, node))

    def apply(self, command):
        result = apply_whole(self.ledger, command, self.now)
        for change in msgspec.json.decode(msgspec.json.encode(result.changes), type=list[Change]):
            self.replica.apply(change)
        self.reached.update(text for event in result.events for text in (event.event, event.message))
        return result

    def watch(self, kind, most=None):
        notices = self.api.watches[kind]
        for _ in range(len(notices) if most is None else min(most, len(notices))):
            notice, self.known[kind] = notices.popleft()
            self.apply(notice)

    def ask(self, request, *, twice=False):
        before = state(self.ledger.accounts)
        result = self.apply(request)
        reply = result.reply
        self.reached[f"{type(request).__name__} {reply.refused or 'ok'}"] += 1
        if reply.refused:
            assert (result.changes, result.events, state(self.ledger.accounts)) == ([], [], before)
        elif isinstance(request, Reserve | Commit) or (reply.claim and result.changes):
            # An undo that brings back an earlier hold is a grant too.
            self._check_grant(reply.claim)
        if twice:
            after = state(self.ledger.accounts)
            again = self.apply(request)
            assert (again.reply, again.changes, state(self.ledger.accounts)) == (reply, [], after)
        return reply

    def lock(self, node, uid, version):
        """As a scheduler does before it commits. Returns whether the pod has the lock."""
        self._clear_if_spent(node)
        lock, meta = read_lock(self.locks.get(node, {})), self.specs[uid]["metadata"]
        if lock is None or (lock.uid == uid and lock.version < version):
            self.locks[node] = write_lock(
                "2026-03-01T09:30:00Z", meta["namespace"], meta["name"], uid, version
            )
        return lock is None or lock.uid == uid

    def land(self, binding):
        self.bindings.remove(binding)
        landed = self.api.bind(binding)
        self.reached["Binding landed" if landed else "Binding rejected"] += 1
        return landed

    def tick(self, seconds):
        self.now += seconds
        self.apply(Expire())
        for pod in self.ledger.overdue(self.now):
            self.replies += self.api.settle(pod)

    def hear_replies(self):
        while self.replies:
            self.apply(self.replies.pop())

    def check_always(self):
        accounts = self.ledger.accounts
        assert state(self.replica) == state(accounts)
        cards, quota = defaultdict(Counter), defaultdict(Counter)
        for claim in accounts.claims.values():
            cards[claim.node] += audit.as_tally(claim.cards)
            quota[claim.namespace] += Counter(claim.quota)
        self._check_totals(cards, quota)
        for binding, held in self._at_stake():
            claim = accounts.claims.get(binding.uid) or accounts.claims[f"{binding.uid}/{binding.node}"]
            assert (claim.node, claim.state == "held") == (binding.node, False)
            assert held <= audit.as_tally(claim.cards)
            assert audit.against_quota(held) <= Counter(claim.quota)
        for node in list(self.locks):
            self._clear_if_spent(node)
        for binding in filter(self.api.would_accept, self.bindings):
            assert read_lock(self.locks[binding.node]).uid == binding.uid

    def check_once_quiet(self):
        for uid, pod in self.api.pods.items():
            if (binding := self.api.landed.get(uid)) and pod["metadata"]["annotations"].get(
                ALLOCATED
            ) != binding.devices:
                self.api.patch(pod, annotations={ALLOCATED: binding.devices})
        for _ in range(3):
            for kind in KINDS:
                self.watch(kind)
            self.tick(HOLD)
            self.hear_replies()
        assert not any(map(self.api.would_accept, self.bindings))
        cards, quota, states = defaultdict(Counter), defaultdict(Counter), {}
        for uid, pod in self.api.pods.items():
            if pod["spec"]["nodeName"] and not ended(pod):
                held = audit.tally(pod, pod["metadata"]["annotations"][ALLOCATED])
                cards[pod["spec"]["nodeName"]] += held
                sizes = {id_: card["devmem"] for id_, card in self._cards(pod["spec"]["nodeName"]).items()}
                billed = audit.tally(pod, pod["metadata"]["annotations"][ALLOCATED], sizes)
                quota[pod["metadata"]["namespace"]] += audit.against_quota(billed)
                states[uid] = "bound"
        self._check_totals(cards, quota)
        assert {uid: claim.state for uid, claim in self.ledger.accounts.claims.items()} == states
        assert self.ledger.overdue(self.now + HOLD) == []

    def _clear_if_spent(self, node):
        if lock := read_lock(self.locks.get(node, {})):
            pod = self.ledger.pod_info(lock.uid)
            if self.ledger.knows_gone(lock.uid) or (pod and why_spent(lock, node, pod)):
                del self.locks[node]

    def _cards(self, name):
        nodes = [node["metadata"] for node in self.known[Node] if node["metadata"]["name"] == name]
        return {card["id"]: card for node in nodes for card in json.loads(node["annotations"][REGISTER])}

    def _at_stake(self):
        """What is really bound, and what still could be, each with its tally."""
        pods = self.api.pods
        for binding in {*self.api.landed.values(), *filter(self.api.would_accept, self.bindings)}:
            if (pod := pods.get(binding.uid)) is None or ended(pod):
                continue
            held, claim = audit.tally(pod, binding.devices), self.ledger.accounts.claims.get(binding.uid)
            # With neither a readable allocation nor the card's registration, nobody could know the charge.
            if (claim and not claim.withheld) or {card for card, _ in held} <= set(self._cards(binding.node)):
                yield binding, held

    def _check_grant(self, claim):
        pod, cards = self.specs[claim.uid], self._cards(claim.node)
        devices = audit.device_list(pod, claim.grants)
        for container, got in zip(audit.containers(pod), audit.slices(devices), strict=True):
            count, allowed = audit.wanted(container, [card for card in cards.values() if card["health"]])
            assert len(got) == len(set(got) & set(allowed)) == count
        own = audit.tally(pod, devices)
        promised = {binding.uid: (binding, held) for binding, held in self._at_stake()}
        for other in self.ledger.accounts.claims.values():
            if other.state == "held" or other.uid == claim.uid:
                text = audit.device_list(self.specs[other.uid], other.grants)
                promised[other.uid] = (
                    Binding(other.uid, 0, other.node, text),
                    audit.tally(self.specs[other.uid], text),
                )
        on_node, in_namespace = Counter(), Counter()
        for binding, held in promised.values():
            if binding.node == claim.node:
                on_node += held
            if self.specs[binding.uid]["metadata"]["namespace"] == claim.namespace:
                sizes = {id_: card["devmem"] for id_, card in self._cards(binding.node).items()}
                spec = self.api.pods.get(binding.uid, self.specs[binding.uid])
                # What a slice of a card that is not listed will cost is not known.
                sizes = dict.fromkeys((id_ for id_, _ in held), 10**6) | sizes
                in_namespace += audit.against_quota(audit.tally(spec, binding.devices, sizes))
        for card, kind in own:
            assert on_node[card, kind] <= cards[card][audit.CAPACITY[kind]]
        for resource in audit.QUOTA.values():
            limit = audit.lowest_limit(self.known[ResourceQuota], claim.namespace, resource)
            assert limit is None or (limit > 0 and in_namespace[resource] <= limit)

    def _check_totals(self, cards, quota):
        accounts = self.ledger.accounts
        assert {n: +audit.as_tally(loads) for n, loads in accounts.loads.items()} == _without_empty(cards)
        assert accounts.used == _without_empty(quota)


def _without_empty(totals):
    return {key: total for key, total in totals.items() if total}
