"""The model's bookkeeping. tests/e2e/place holds its rules to the real kube-scheduler."""

from random import Random

import pytest
from msgspec import convert

from tests.support.random_kubernetes import HOST, IGNORED, REQUIRED, ZONE, Dice
from tonnage.model.full_objects import (
    FullNode,
    FullPod,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    Toleration,
)
from tonnage.model.objects import KubeObject
from tonnage.scheduling.kubernetes import node_sets, pod_rules, tallies, volumes
from tonnage.scheduling.kubernetes.cluster import Cluster, eased
from tonnage.scheduling.kubernetes.node_rules import NodeChoice
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage.scheduling.kubernetes.residents import Term, resident

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
WEB = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOST}
APART = {"podAntiAffinity": {REQUIRED: [WEB]}}
SPREAD = WEB | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}


def node(name, labels=None, annotations=None, cpu="4", **spec):
    meta = {"name": name, "labels": {HOST: name} | (labels or {}), "annotations": annotations or {}}
    status = {"allocatable": {"cpu": cpu, "pods": "110"}}
    return convert({"metadata": meta, "spec": spec, "status": status}, FullNode)


def pod(labels=None, cpu="1", ports=(), **spec):
    containers = [{"resources": {"requests": {"cpu": cpu}}, "ports": ports}]
    meta = {"namespace": "ml", "labels": {"app": "web"} if labels is None else labels}
    return convert({"metadata": meta, "spec": {"containers": containers} | spec}, FullPod)


def needs(*arguments, **spec):
    return requirements_of_pod(pod(*arguments, **spec), ())


def running(*arguments, **spec):
    return resident(pod(*arguments, **spec), ())


def cluster_of(*nodes):
    cluster = Cluster()
    for each in nodes:
        cluster.put_node(each)
    return cluster


class Story:
    """A cluster and two overlays that change at random, with a plain record of what each should hold."""

    def __init__(self, dice):
        self.dice, self.nodes, self.namespaces = dice, {}, {}
        self.storage = [pair for namespace in dice.namespaces for pair in dice.storage(namespace)]
        self.layers = [{}, {}, {}]
        self.base = self.afresh(0)
        self.views = [self.base, middle := self.base.what_if(), middle.what_if()]

    def uid(self):
        return f"u{self.dice.random.randrange(20)}"

    def afresh(self, level, without=()):
        cluster, pods = cluster_of(*self.nodes.values()), {}
        for claim, volume in self.storage:
            cluster.put_volume_claim(convert(claim, PersistentVolumeClaim))
            if volume:
                cluster.put_volume(convert(volume, PersistentVolume))
        for namespace in self.namespaces.values():
            cluster.put_namespace(namespace)
        for layer in self.layers[: level + 1]:
            pods |= layer
        for uid, placed in pods.items():
            if placed and uid not in without:
                cluster.put(uid, *placed)
        return cluster

    def change(self):
        dice, uid = self.dice, self.uid()
        level, name, chance = dice.pick(0, 1, 2), dice.pick(*dice.nodes), dice.random.random()
        if len(self.nodes) < 4 or chance < 0.1:
            self.nodes[name] = convert(dice.node(name), FullNode)
            self.base.put_node(self.nodes[name])
        elif chance < 0.13:
            self.nodes.pop(name, None)
            self.base.remove_node(name)
        elif chance < 0.2:
            name = dice.pick(*dice.namespaces)
            self.namespaces[name] = convert(dice.namespace(name), KubeObject)
            self.base.put_namespace(self.namespaces[name])
        elif chance < 0.4 and self.views[level].pod(uid):
            self.views[level].remove(uid)
            self.layers[level][uid] = None
        elif not any(uid in layer for layer in self.layers[level + 1 :]):
            self.layers[level][uid] = name, resident(convert(dice.resident(uid), FullPod), [IGNORED])
            self.views[level].put(uid, *self.layers[level][uid])


@pytest.mark.parametrize("seed", range(12))
def test_counts_that_are_kept_equal_a_recount(seed, monkeypatch):
    if seed % 3 == 0:
        monkeypatch.setattr(tallies, "_KEPT", 3)
        monkeypatch.setattr(node_sets, "_KEPT_CHANGES", 1)
    story = Story(dice := Dice(Random(seed), [f"n{number}" for number in range(6)], ["a", "b"]))
    asking = [requirements_of_pod(convert(dice.pod("p"), FullPod), [IGNORED]) for _ in range(25)]

    for _ in range(30):
        for _ in range(4):
            story.change()
        level, gone = dice.pick(0, 1, 2), [story.uid() for _ in range(4)]
        view, fresh, emptier = story.views[level], story.afresh(level), story.afresh(level, gone)

        assert not eased(view.snapshot(), fresh.snapshot()) | eased(fresh.snapshot(), view.snapshot())
        for each in asking:
            assert view.eligible(each) == fresh.eligible(each)
            assert view.rules_state(each) == fresh.rules_state(each)
            for name in dice.nodes:
                assert view.objection(each, name) == fresh.objection(each, name)
                assert view.objection(each, name, gone) == emptier.objection(each, name)
                assert view.preference(each, name) == fresh.preference(each, name)


def test_a_planned_pod_that_becomes_real_counts_once():
    cluster, member = cluster_of(node("a", cpu="2")), running()
    plan, asking = (
        cluster.what_if(),
        needs(topologySpreadConstraints=[SPREAD | {"minDomains": 2, "maxSkew": 2}]),
    )
    plan.put("u", "a", member)
    assert (plan.objection(asking, "a"), cluster.pods_on("a")) == (None, {})

    cluster.put("u", "a", member)

    assert plan.objection(asking, "a") is None


@pytest.mark.parametrize("rule", [{"affinity": APART}, {"topologySpreadConstraints": [SPREAD]}])
def test_members_with_labels_of_their_own_share_their_counts(rule, monkeypatch):
    size, tried, selects = 300, [], Term.selects
    monkeypatch.setattr(Term, "selects", lambda *arguments: tried.append(1) or selects(*arguments))
    plan = cluster_of(*(node(f"n{number}") for number in range(size))).what_if()
    members = [pod({"app": "web", "index": str(number)}, **rule) for number in range(size)]

    for number, member in enumerate(members):
        asking = requirements_of_pod(member, ())
        assert number == 0 or plan.objection(asking, "n0")
        assert plan.objection(asking, f"n{number}") is None
        plan.put(f"u{number}", f"n{number}", resident(member, ()))

    assert len({requirements_of_pod(member, ()).shape for member in members}) == 1
    assert len(tried) < 5 * size


def test_eligible_nodes_are_one_object_and_only_a_changed_node_is_tested(monkeypatch):
    cluster, asking = cluster_of(node("a"), node("b"), node("c", unschedulable=True)), needs()
    first, tested = cluster.eligible(asking), []
    monkeypatch.setattr(NodeChoice, "labels", property(lambda _: tested.append(1) or ()))

    cluster.put_node(node("b", {"new": "label"}))

    assert first == {"a", "b"}
    assert cluster.what_if().eligible(needs({"other": "labels"})) is first
    assert len(tested) == 1


def test_the_revision_ignores_what_no_rule_reads():
    cluster = cluster_of(node("a"))
    cluster.put("u", "a", running())
    before = cluster.revision

    cluster.put_node(node("a", annotations={"lock": "taken"}))
    cluster.put("u", "a", running())
    cluster.remove("unknown")

    assert (cluster.revision, cluster.nodes["a"].metadata.annotations) == (before, {"lock": "taken"})


def test_a_node_is_eased_only_by_what_could_help():
    cluster = cluster_of(*map(node, "abcdef"))
    cluster.put("large", "a", running())
    cluster.put("server", "b", running(ports=[{"hostPort": 80}]))
    before = cluster.snapshot()

    cluster.remove("large")
    cluster.put("server", "b", running())
    cluster.put("passing", "c", running())
    cluster.remove("passing")
    cluster.put("new", "d", running())
    cluster.put_node(node("e", {"new": "label"}))
    cluster.remove_node("f")
    cluster.put_node(node("g"))

    assert eased(before, cluster.snapshot()) == {"a", "b", "e", "g"}


def test_the_state_of_the_rules_follows_only_the_pods_that_bear_on_it():
    cluster, shy, plain = cluster_of(node("a")), needs(affinity=APART), needs()
    before = cluster.rules_state(shy)

    cluster.put("other", "a", running({"app": "db"}))
    assert (cluster.rules_state(shy), cluster.rules_state(plain)) == (before, None)
    cluster.put("twin", "a", running(affinity=APART))
    assert cluster.rules_state(shy) != before
    assert (cluster.objection(plain, "a"), cluster.objection(shy, "a", ["twin"])) == (
        pod_rules.REPELLED,
        None,
    )
    assert cluster.rules_state(plain) is not None
    cluster.remove("twin")
    assert (cluster.rules_state(shy), cluster.rules_state(plain)) == (before, None)


IN_X = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["x"]}]}


@pytest.mark.parametrize(
    ("spec", "order"),
    [
        ({"affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": IN_X}]}}}, "abc"),
        ({"affinity": {"podAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": WEB}]}}}, "abc"),
        ({"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 100, "podAffinityTerm": WEB}]}}}, "bac"),
        ({"topologySpreadConstraints": [SPREAD | {"whenUnsatisfiable": "ScheduleAnyway"}]}, "bac"),
    ],
)
def test_each_soft_rule_orders_the_nodes_and_a_soft_taint_comes_last(spec, order):
    taints = [{"key": "leaving", "effect": "PreferNoSchedule"}]
    cluster, asking = cluster_of(node("a", {ZONE: "x"}), node("b"), node("c", taints=taints)), needs(**spec)
    cluster.put("u", "a", running())

    best, second, last = (cluster.preference(asking, name) for name in order)

    assert best > second > last
    assert (asking.has_preferences, asking.has_pod_rules) == (True, False)
    assert (cluster.discouraged(()), cluster.discouraged([Toleration("leaving")])) == ({"c"}, set())


def test_a_claim_that_waits_for_its_consumer_allows_every_node_until_one_is_chosen():
    cluster = cluster_of(node("a"), node("b"))
    asking = needs(volumes=[{"persistentVolumeClaim": {"claimName": "data"}}])
    claim = {"metadata": {"namespace": "ml", "name": "data"}, "spec": {"storageClassName": "local"}}
    late = {"metadata": {"name": "local"}, "volumeBindingMode": "WaitForFirstConsumer"}

    cluster.put_volume_claim(convert(claim, PersistentVolumeClaim))
    assert (cluster.eligible(asking), cluster.objection(asking, "a")) == (set(), volumes.UNBOUND)
    before = cluster.rules_state(asking)
    cluster.put_storage_class(convert(late, StorageClass))
    assert (cluster.eligible(asking), cluster.awaits_volume(asking)) == ({"a", "b"}, True)
    assert cluster.rules_state(asking) != before
    claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": "b"}
    cluster.put_volume_claim(convert(claim, PersistentVolumeClaim))
    assert cluster.eligible(asking) == {"b"}
