"""Everything that can happen around the ledger, as rules for Hypothesis to put in any order."""

import sys

import msgspec
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
)

from tests.builders import ALLOCATED, VENDORS, card, container, exited, gpu, node_json, pod_json, quota_json
from tests.unit.ledger import audit
from tests.unit.ledger.api_server import KINDS, Binding, key, version
from tests.unit.ledger.world import HOLD, SETTLE_AFTER, World
from tonnage.api.accounting import Commit, Release, Reserve
from tonnage.deviceplugin.node_lock import read_lock
from tonnage.model.objects import Node, Pod, ResourceQuota
from tonnage.model.policy import Policy

# Each is (init containers, app containers).
SHAPES = [
    ([], [gpu(3000, gpucores=40)]),
    ([gpu(5000, "init")], [gpu(2000)]),
    ([], [container(gpu=1, gpumem_percentage=50)]),
    ([gpu(1000, "side", sidecar=True), gpu(4000, "init", gpucores=60)], [gpu(2000, gpucores=20)]),
    ([], [container(gpu=1, gpucores=100)]),
    ([gpu(4000, "init")], [container()]),
    ([container("init")], [gpu(2000, gpu=2), container("plain"), gpu(1000, "second", gpucores=30)]),
    ([gpu(3000, "init"), gpu(2000, "side", sidecar=True)], [gpu(1000)]),
]
CARDS = {"n1": {"GPU-a": 8000, "GPU-b": 6000}, "n2": {"GPU-c": 8000, "GPU-d": 8000}}

nodes = st.sampled_from(list(CARDS))
namespaces = st.sampled_from(["ml", "web"])
# Picks one of whatever exists by then, newest first.
picks = st.integers(0, 3)
rarely = st.sampled_from([False, False, False, True])
deliveries = st.sampled_from(["once", "twice", "once", "late"])
upsets = st.lists(
    st.sampled_from(
        ["edit", "takeover", "timeout", "release", "retry", "refilter", "unseen edit", "quota", "card"]
    ),
    max_size=3,
)


def pick(items, index):
    items = list(items)
    return items[-1 - index % len(items)]


class Cluster(RuleBasedStateMachine):
    def __init__(self, reached):
        super().__init__()
        self.world = World(reached)
        self.api = self.world.api
        self.sent = []  # every request, since any may arrive late or again
        self.filtered = []

    @initialize(memory=st.sampled_from([12000, 30000]), shape=st.sampled_from(SHAPES))
    def start(self, memory, shape):
        for name in CARDS:
            self.change_node(name, "restored", lagging=False)
        self.set_quota("ml", "q1", {"gpumem": memory}, lagging=False)
        self.submit("ml", "p1", shape, "n1", "filter", lagging=False)

    @rule(
        namespace=namespaces,
        name=st.sampled_from(["p1", "p2", "p3", "p4"]),
        shape=st.sampled_from(SHAPES),
        node=nodes,
        reaches=st.sampled_from(["run", "send", "filter", "land"]),
        lagging=rarely,
    )
    def submit(self, namespace, name, shape, node, reaches, lagging):
        """Takes a pod some way along its path at once, which keeps the cards and quotas busy."""
        uid = f"uid-{len(self.world.specs)}"
        self.api.delete(Pod, (namespace, name))
        pod = pod_json(*shape[1], inits=shape[0], name=name, namespace=namespace, uid=uid)
        self.world.specs[uid] = pod
        self.api.store(Pod, pod)
        self._catch_up(Pod, lagging)
        self.filter([0], node, "once")
        if reaches != "filter":
            self.bind(0, stale=False, delivery="once", lands=reaches != "send")
        if reaches == "run":
            self._start(uid)
            self._catch_up(Pod, lagging)

    @rule(indexes=st.lists(picks, min_size=1, max_size=2), node=nodes, delivery=deliveries)
    def filter(self, indexes, node, delivery):
        for index in indexes:
            self._reserve(pick(self.world.specs, index), node, delivery)

    @rule(index=picks, node=nodes, delivery=deliveries, undo_delivery=deliveries, rival=st.booleans())
    def filter_and_undo(self, index, node, delivery, undo_delivery, rival):
        holds = [uid for uid, claim in self.world.ledger.accounts.claims.items() if claim.state == "held"]
        request = self._reserve(pick(holds or self.world.specs, index), node, delivery)
        for other in CARDS if rival else ():
            self.submit("ml", f"rival-{other}", ([], [gpu(6000, gpu=2)]), other, "filter", lagging=False)
        self._send(Release(request.uid, node, request.attempt), undo_delivery)

    @rule(index=picks, stale=rarely, delivery=deliveries, lands=st.booleans())
    def bind(self, index, stale, delivery, lands):
        request = pick(self.filtered, index)
        uid, node, created = request.uid, request.node, self.world.specs[request.uid]
        carried = version(created if stale else self.api.pods.get(uid, created))
        if not self.world.lock(node, uid, carried):
            return
        reply = self._send(Commit(uid, node, carried), delivery)
        if reply and not reply.refused:
            binding = Binding(uid, carried, node, audit.device_list(created, reply.claim.grants))
            self.world.bindings.append(binding)
            if lands:
                self.world.land(binding)

    @rule(shape=st.sampled_from(SHAPES), node=nodes, before=upsets, after=upsets, stale=st.booleans())
    def troubled_bind(self, shape, node, before, after, stale):
        """Things go wrong on both sides of the commit, and a rival then races the late Binding."""
        self.api.delete(ResourceQuota, ("ml", "q2"))
        self.world.watch(ResourceQuota)
        self.submit("ml", "p1", shape, node, "filter", lagging=False)
        self._upset(before, node)
        self.bind(0, stale, "once", lands=False)
        self._upset(after, node)
        self.submit("ml", "p2", shape, node, "filter", lagging=True)
        for binding in list(self.world.bindings):
            self.world.land(binding)

    @rule(index=picks, by_attempt=st.booleans(), delivery=deliveries)
    def release(self, index, by_attempt, delivery):
        request = pick(self.filtered, index)
        self._send(Release(request.uid, request.node, request.attempt if by_attempt else ""), delivery)

    @rule(indexes=st.lists(st.integers(0, 11), min_size=1, max_size=4))
    def deliver_old_requests(self, indexes):
        for index in indexes:
            self.world.ask(pick(self.sent, index))

    @precondition(lambda self: self.world.bindings)
    @rule(index=picks)
    def binding_arrives(self, index):
        self.world.land(pick(self.world.bindings, index))

    @precondition(lambda self: self.api.pods)
    @rule(index=picks, what=st.sampled_from(["edit", "terminate", "vanish", "end", "delete"]), lagging=rarely)
    def change_pod(self, index, what, lagging):
        pod = pick(self.api.pods.values(), index)
        match what:
            case "edit":
                self.api.patch(pod)
            case "terminate":
                self.api.patch(pod, deletionTimestamp="2026-03-01T09:30:00Z")
            case "end":
                self.api.patch(pod, status={"phase": "Failed"})
            case "delete":
                self.api.delete(Pod, key(pod))
            case "vanish":
                self.api.delete(Pod, key(pod))
                self.api.relist(Pod)
        self._catch_up(Pod, lagging)

    @precondition(lambda self: self._bound())
    @rule(index=picks, inits=st.sampled_from([("init",), ("side", "init"), ("side",)]), lagging=rarely)
    def kubelet_runs(self, index, inits, lagging):
        self._start(uid := pick(self._bound(), index))
        done = {status["name"] for status in self.api.pods[uid]["status"].get("initContainerStatuses", ())}
        self.api.patch(self.api.pods[uid], status=exited(*sorted({*done, *inits})))
        self._catch_up(Pod, lagging)

    @precondition(lambda self: self._bound())
    @rule(index=picks, keep=st.none() | st.integers(0, 30), restart=st.booleans())
    def damage_allocation(self, index, keep, restart):
        uid = pick(self._bound(), index)
        text = None if keep is None else self.api.landed[uid].devices[:keep]
        self.api.patch(self.api.pods[uid], annotations={ALLOCATED: text})
        if restart:
            self.world.take_over()

    @rule(
        namespace=namespaces,
        name=st.sampled_from(["q1", "q2"]),
        amounts=st.sampled_from(
            [
                {"gpumem": 9000},
                None,
                {"gpumem": 20000, "gpucores": 100},
                {"gpumem": 3000},
                {"gpucores": 0},
                {"gpu": 2},
            ]
        ),
        lagging=rarely,
    )
    def set_quota(self, namespace, name, amounts, lagging):
        if amounts is None:
            self.api.delete(ResourceQuota, (namespace, name))
        else:
            self.api.store(ResourceQuota, quota_json(name, namespace, **amounts))
        self._catch_up(ResourceQuota, lagging)

    @rule(
        name=nodes,
        how=st.sampled_from(["restored", "sick", "restored", "fewer slots", "lost a card", "deleted"]),
        lagging=rarely,
    )
    def change_node(self, name, how, lagging):
        cards = [card(id_, size, count=1 if how == "fewer slots" else 3) for id_, size in CARDS[name].items()]
        cards[0]["health"] = how != "sick"
        if how == "deleted":
            self.api.delete(Node, ("", name))
        else:
            self.api.store(Node, node_json(*cards[how == "lost a card" :], name=name))
        self._catch_up(Node, lagging)

    @rule(kind=st.sampled_from([Pod, *KINDS]), relist=st.booleans(), most=st.integers(0, 4))
    def watch(self, kind, relist, most):
        if relist:
            self.api.relist(kind)
        self.world.watch(kind, most)

    @rule(seconds=st.sampled_from([SETTLE_AFTER, 1, HOLD]), answered=st.booleans())
    def time_passes(self, seconds, answered):
        self.world.tick(seconds)
        if answered:
            self.world.hear_replies()

    @rule(lands_meanwhile=rarely, settles=st.booleans())
    def take_over(self, lands_meanwhile, settles):
        world = self.world
        world.take_over(lambda: lands_meanwhile and world.bindings and world.land(world.bindings[-1]))
        world.reached["takeover with a live Binding"] += any(map(self.api.would_accept, world.bindings))
        if settles:
            self.time_passes(0, answered=True)

    @invariant()
    def promises_hold(self):
        self.world.check_always()
        self.world.reached["withheld"] += any(c.withheld for c in self.world.ledger.accounts.claims.values())

    def teardown(self):
        if sys.exception() is None:
            self.world.check_once_quiet()

    def _upset(self, upsets, node):
        for upset in upsets:
            match upset:
                case "edit" | "unseen edit":
                    self.change_pod(0, "edit", lagging=upset != "edit")
                case "quota":
                    self.set_quota("ml", "q2", {"gpumem": 3000}, lagging=False)
                case "card":
                    self.change_node(node, "sick", lagging=False)
                case "release":
                    self.release(0, by_attempt=False, delivery="once")
                case "refilter":
                    self.filter([0], node, "once")
                case "retry":
                    self.change_pod(0, "edit", lagging=True)
                    self.bind(0, stale=False, delivery="once", lands=False)
                    self.bind(0, stale=True, delivery="once", lands=False)
                    self.world.watch(Pod)
                case "timeout":
                    self.time_passes(HOLD, answered=True)
                case "takeover":
                    self.take_over(lands_meanwhile=False, settles=False)
                    self.filter([0], node, "once")
            self.world.check_always()

    def _reserve(self, uid, node, delivery):
        pod = msgspec.convert(self.world.specs[uid], Pod)
        meta, attempt = pod.metadata, f"attempt-{len(self.sent)}"
        request = Reserve(uid, meta.namespace, meta.name, node, VENDORS.demand(pod, Policy()), HOLD, attempt)
        self.filtered.append(request)
        reply = self._send(request, delivery)
        for reason in ("ResourceQuotaNotFit", "CardInsufficientMemory", "CardTimeSlicingExhausted"):
            self.world.reached[reason] += bool(reply and reason in reply.message)
        return request

    def _send(self, request, delivery):
        self.sent.append(request)
        return None if delivery == "late" else self.world.ask(request, twice=delivery == "twice")

    def _start(self, uid):
        """The device plugin allocates and unlocks."""
        if uid in self._bound():
            node = self.api.landed[uid].node
            self.api.patch(self.api.pods[uid], annotations={"hami.io/bind-phase": "success"})
            if (lock := read_lock(self.world.locks.get(node, {}))) and lock.uid == uid:
                del self.world.locks[node]

    def _bound(self):
        return [uid for uid in self.api.pods if uid in self.api.landed]

    def _catch_up(self, kind, lagging):
        if not lagging:
            self.world.watch(kind)
