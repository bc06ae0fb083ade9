"""What Tonnage stores in Kubernetes. Each record is compared with what is written, and then read back."""

import msgspec
import pytest

from tests.builders import card, gpu, node_json, pod_json
from tests.pins.pinning import as_json, check_record, read_record
from tests.support.vendors import ROWS
from tests.unit.vendors.bench import Bench, annotated
from tonnage.api.accounting import Earmark, Reserve, ReserveGang
from tonnage.deviceplugin.deleted_pod import annotation_key, read_deleted_pods, write_deleted_pod
from tonnage.deviceplugin.gang_annotations import read_eviction, read_owners, write_eviction, write_owners
from tonnage.deviceplugin.hold_annotations import write_earmark, write_gang_earmark, write_seat
from tonnage.deviceplugin.node_lock import read_locks, write_lock
from tonnage.deviceplugin.possible_cards import add_possible_cards
from tonnage.ledger.observations import RestoreHolds, TakeoverPage
from tonnage.model import agent_report, keys
from tonnage.model.claims import Claim, State
from tonnage.model.deleted_pod import DeletedPod
from tonnage.model.gang import GangEviction, gang_owner
from tonnage.model.objects import Metadata, OwnerReference, Pod
from tonnage.model.pod_info import seating_digest
from tonnage.model.policy import Policy
from tonnage.model.scopes import charged_traits, scope_annotations
from tonnage_topology.core.payload import read_payload
from tonnage_topology.store import RequestStore

NODE = node_json(card("a"), card("b"), card("c"))
TIME = "2026-01-02T03:04:05Z"
LOCK_KEYS = ("hami.io/mutex.lock", "cambricon.com/dsmlu.lock", "tonnage.io/vendors.lock")


def test_annotation_and_label_keys_keep_their_names():
    values = {
        value for module in (keys, agent_report) for name, value in vars(module).items() if name.isupper()
    }
    names = sorted(value for value in values if isinstance(value, str) and "/" in value)
    check_record("keys.txt", "".join(f"{name}\n" for name in names))


def bind(row):
    bench = Bench(row.node())
    return bench, bench.run({"name": "plain"}, row.container())


def charge(claim):
    return {name: msgspec.to_builtins(getattr(claim, name)) for name in ("cards", "quota")}


def test_every_vendors_allocation_is_written_as_recorded():
    placed = {name: bind(row)[1] for name, row in ROWS.items()}
    record = {name: {"annotations": pod.written, "charge": charge(pod.claim)} for name, pod in placed.items()}
    check_record("allocations.json", as_json(record))


@pytest.mark.parametrize("vendor", ROWS)
def test_a_new_writer_charges_a_recorded_allocation(vendor):
    recorded, (bench, placed) = read_record("allocations.json")[vendor], bind(ROWS[vendor])
    pod = annotated(annotated(placed.pod, dict.fromkeys(placed.written)), recorded["annotations"])
    assert as_json(charge(bench.restarted(pod).accounts.claims["p1"])) == as_json(recorded["charge"])


def reservation(bench, pod):
    uid = pod["metadata"]["uid"]
    return Reserve(uid, "ml", uid, "n1", bench.vendors.demand(msgspec.convert(pod, Pod), Policy()))


def gang_member():
    labels, annotations = {"scheduling.x-k8s.io/pod-group": "train"}, {"tonnage.io/gang-size": "1"}
    return pod_json(gpu(1000, gpu=2), name="member", labels=labels, annotations=annotations)


def seat_annotation():
    bench = Bench(NODE)
    bench.see(pod := gang_member())
    assert not bench.apply(ReserveGang((reservation(bench, pod),))).refused
    return write_seat(bench.accounts.claims["member"])


def preemption():
    """Return a full node, the pod that fills it, and a pod of higher priority."""
    bench = Bench(NODE)
    victim = bench.run(gpu(16000, gpu=3))
    preemptor = pod_json(gpu(9000), name="preemptor")
    preemptor["spec"]["priority"] = 10
    return bench, victim.pod, preemptor


def earmark_annotation():
    bench, _, preemptor = preemption()
    bench.see(preemptor)
    assert not bench.apply(Earmark(reservation(bench, preemptor), ("p1",))).refused
    return write_earmark(bench.accounts.claims["preemptor"])


def gang_annotations():
    owner = gang_owner(Metadata(owner_references=(OwnerReference("Job", "train", "job-uid", True),)))
    seat = Claim("a", "ml", "a", "n1", State.HELD, (), {}, {}, victims=("v",), owners=("", owner))
    return write_owners(seat) | {
        keys.GANG_EARMARK: write_gang_earmark(seat, seating_digest("ab")),
        keys.GANG_EVICTION: write_eviction(GangEviction("first-uid", "ml/urgent")),
    }


def claims_after_takeover(*pods):
    bench = Bench(NODE)
    bench.apply(TakeoverPage([msgspec.convert(pod, Pod) for pod in pods]))
    bench.apply(RestoreHolds(60, 60))
    return bench.accounts.claims


def test_other_annotations_are_written_as_recorded():
    messages = read_record("messages.json")
    deleted = msgspec.convert(messages["deleted-pod-annotation"], DeletedPod)
    report = msgspec.convert(messages["agent-report-annotation"] | {"version": 1}, agent_report.AgentReport)
    node = {
        annotation_key("uid-1"): write_deleted_pod(deleted),
        agent_report.KEY: agent_report.write_report(report),
    }
    for key in LOCK_KEYS:
        node |= write_lock(TIME, "ml", "train-0", "uid-1", 42, key)
    node[keys.LOCK_CONFIRMED] = read_locks(node)[keys.LOCK].confirmation
    pod = {
        keys.GANG_SEAT: seat_annotation(),
        keys.EARMARK: earmark_annotation(),
        **gang_annotations(),
        keys.POSSIBLE_CARDS: add_possible_cards(add_possible_cards("", 0, ["b", "a"]), 1, ["c"]),
    }
    check_record("annotations.json", as_json({"node": node, "pod": pod | scope_annotations(())}))


def recorded_on_pod(key):
    return {key: read_record("annotations.json")["pod"][key]}


def test_recorded_node_annotations_are_read_back():
    node, messages = read_record("annotations.json")["node"], read_record("messages.json")
    locks = {
        key: (lock.time, lock.namespace, lock.name, lock.uid, lock.version)
        for key, lock in read_locks(node).items()
    }
    assert locks == dict.fromkeys(LOCK_KEYS, (TIME, "ml", "train-0", "uid-1", 42))
    deleted, report = (
        read_deleted_pods(node)["uid-1"],
        agent_report.read_report(node["tonnage.io/agent-report"]),
    )
    assert as_json(msgspec.to_builtins(deleted)) == as_json(messages["deleted-pod-annotation"])
    assert msgspec.to_builtins(report) == messages["agent-report-annotation"] | {"version": 1}


def test_a_new_writer_holds_a_recorded_gang_seat():
    seat = recorded_on_pod("tonnage.io/gang-seat")
    bound = annotated(Bench(NODE).run(gpu(1000)).pod, {"tonnage.io/gang-size": "2"})
    bound["metadata"]["labels"] = gang_member()["metadata"]["labels"]
    claim = claims_after_takeover(bound, annotated(gang_member(), seat | {"tonnage.io/gang-size": "2"}))[
        "member"
    ]
    assert (claim.node, sorted(claim.cards)) == ("n1", ["b", "c"])


def test_a_new_writer_holds_a_recorded_earmark():
    earmark, (_, victim, preemptor) = recorded_on_pod("tonnage.io/earmark"), preemption()
    claim = claims_after_takeover(victim, annotated(preemptor, earmark))["preemptor"]
    assert write_earmark(claim) == earmark["tonnage.io/earmark"]


def test_a_gangs_recorded_owners_and_eviction_are_read():
    assert len(read_owners(recorded_on_pod("tonnage.io/gang-owners"))) == 2
    assert read_eviction(recorded_on_pod("tonnage.io/gang-eviction")) == GangEviction(
        "first-uid", "ml/urgent"
    )


def test_a_new_writer_charges_the_recorded_possible_cards():
    pod = Bench(NODE).run(gpu(1000, "first"), gpu(1000, "second")).pod
    claim = claims_after_takeover(annotated(pod, recorded_on_pod("tonnage.io/possible-cards")))["p1"]
    assert sorted(claim.cards) == ["a", "b", "c"]


def test_a_pod_stays_in_its_recorded_scope():
    assert charged_traits(("Terminating",), recorded_on_pod("tonnage.io/granted-scope")) == ()


class FakeConfigMap:
    def __init__(self, data):
        self.data = data

    async def read(self):
        return dict(self.data)

    async def write(self, changes):
        self.data |= changes


async def test_topologys_configmap_is_written_as_recorded_and_read_back():
    configured = read_payload({"provider": {"name": "test"}, "engine": {"name": "k8s"}})
    request = read_payload(
        {
            "provider": {"name": "test", "params": {"model": "small"}},
            "engine": {"name": "k8s", "params": {"dryRun": True}},
            "nodes": [{"instances": {"i-1": "n1"}}],
        }
    )
    await RequestStore(written := FakeConfigMap({}), configured).save("k8s", request)
    check_record("topology-configmap.json", as_json(written.data))
    assert await RequestStore(FakeConfigMap(read_record("topology-configmap.json")), configured).load() == {
        "k8s": request
    }
