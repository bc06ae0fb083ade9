"""Whole nodes and pods of every vendor, through admission, the ledger and a replica."""

import json
from contextlib import suppress

import msgspec

from tests.builders import card, exited, gpu, node_json, pod_json, quota_json
from tests.fuzz.target import as_text, check_travels, lines_of, pairs_in, received, target
from tests.support.admission import patched
from tests.support.vendors import CUSTOM_SETTINGS, ROWS
from tests.unit.vendors.bench import EVERY_VENDOR, Bench, annotated
from tonnage.admission.review import review
from tonnage.kube.decoding import decode
from tonnage.ledger.observations import Seen
from tonnage.model.claims import Claim
from tonnage.model.devices import Demand, Inventory
from tonnage.model.errors import Invalid
from tonnage.model.objects import KubeObject, Node, Pod, ResourceQuota
from tonnage.model.policy import Policy
from tonnage.runtime.settings import Settings
from tonnage_admission.admission_review import Review

SETTINGS = msgspec.convert(CUSTOM_SETTINGS, Settings)
ON_NODES = {
    "nvidia": {
        "hami.io/node-nvidia-score": '[{"uuid":"n1-card-0","score":{"n1-card-1":420}}]',
        "hami.io/device-cordon": "n1-card-1, 0",
    },
    "metax": {"metax-tech.com/gpu.topology.losses": '{"1":0,"2":10}'},
    "ascend": {"hami-vnpu-core": "true"},
}
ON_PODS = {
    "nvidia": {"hami.io/gpu-scheduler-policy": "topology-aware", "hami.io/numa-alignment": "strict"},
    "ascend": {"huawei.com/vnpu-mode": "template"},
    "metax-sgpu": {
        "metax-tech.com/sgpu-qos-policy": "fixed-share",
        "metax-tech.com/sgpu-app-class": "offline",
        "metax-tech.com/sgpu-topology-aware": "true",
    },
}
WORDS = (
    "mig hami-core online die inf1 1g.5gb 999g.999gb binpack mutex "
    ',"custominfo":{"NetworkID":1} ,"custominfo":{"AIC":1,"DeviceStrategy":"die"} ,"linkZone":1 ,"numa":1'
)
POD = pod_json(
    gpu(1000, priority=1) | {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]},
    {"name": "plain", "securityContext": {"privileged": False}},
    inits=[gpu(2000, "init"), gpu(500, "side", sidecar=True)],
    annotations={"hami.io/bind-phase": "success"},
    labels={"hami.io/vgpu-node": "n1"},
)


def check_books(bench):
    for kind, entries in ((Inventory, bench.accounts.nodes), (Claim, bench.accounts.claims)):
        for entry in entries.values():
            check_travels(entry, kind)


def serve(bench, *apps, **fields):
    """What is placed is found by a replica too, is within its cards, and is read back after a takeover."""
    wanted = EVERY_VENDOR.demand(msgspec.convert(pod_json(*apps, **fields), Pod), Policy())
    if wanted is None:
        return
    check_travels(wanted, Demand)
    plan = bench.planner().plan("new", "ml", wanted, ["n1"])
    placed = bench.run(*apps, webhook=False, **fields)
    assert (plan is None) == bool(placed.refusal)
    assert not [event for event in bench.events if event.event in ("pod.invalid", "card.exceeded")]
    if placed.claim:
        assert bench.restarted(placed.pod).accounts.claims[placed.claim.uid].cards == placed.claim.cards
    check_books(bench)


def split(data):
    """The vendor's row, amounts of resources, and annotations."""
    pairs = pairs_in(data)
    if (row := ROWS.get(pairs.pop("vendor", ""))) is None:
        raise Invalid("no vendor is named")
    return row, {key: pairs.pop(key) for key in EVERY_VENDOR.resource_names if key in pairs}, pairs


def _node_seeds():
    for name, row in ROWS.items():
        for old_form in sorted({False, row.old_form}):
            node = row.node(cards=2, old_form=old_form)
            amounts = {resource: node["status"]["capacity"][resource] for resource in row.each}
            yield lines_of(
                {"vendor": name} | amounts | node["metadata"]["annotations"] | ON_NODES.get(name, {})
            )


@target(*_node_seeds(), words=WORDS)
def registration(data):
    row, amounts, annotations = split(data)
    node = annotated(row.node(cards=2), annotations)
    node["status"]["capacity"] |= amounts
    bench = Bench(node)
    check_books(bench)
    serve(bench, row.container(), annotations=ON_PODS.get(row.name, {}))
    serve(bench, {"name": "whole", "resources": {"limits": {row.count: "1"}}})
    if problems := bench.complaints:
        raise Invalid(problems[0])


def _allocation_seeds():
    for name, row in ROWS.items():
        written = Bench(row.node(cards=2)).run(row.container()).written
        kept = {
            key: written[key] for key in (row.allocated, "hami.io/vgpu-mig-allocations") if key in written
        }
        yield lines_of({"vendor": name} | row.limits() | kept)


@target(*_allocation_seeds(), words=f"{WORDS} n1-card-1")
def allocation(data):
    """A pod that is on a node is charged, whatever it says."""
    row, limits, annotations = split(data)
    bench = Bench(row.node(cards=2))
    odd = {"name": "odd", "resources": {"limits": limits}}
    for name, apps in (("one", [odd]), ("two", [odd, row.container()])):
        bench.see(pod_json(*apps, name=name, node="n1", annotations=annotations))
    check_books(bench)
    assert bench.accounts.claims["two"].quota[row.quota] > 0
    bench.planner().plan("new", "ml", EVERY_VENDOR.demand(_pod(row.container()), Policy()), ["n1"])
    if "one" not in bench.accounts.claims or bench.accounts.claims["one"].withheld:
        raise Invalid("it asks for nothing, or its cards are unknown")


def _pod(*apps):
    return msgspec.convert(pod_json(*apps), Pod)


def _admitted(pod):
    """The patch applies, and leaves nothing for a second review to change."""
    first = review(msgspec.convert(pod, Pod), SETTINGS, EVERY_VENDOR)
    result = patched(pod, first.patch)
    again = review(msgspec.convert(result, Pod), SETTINGS, EVERY_VENDOR)
    assert (again.patch, again.demand) == ([], first.demand)
    return result


@target(
    *(lines_of({"vendor": name} | row.limits() | ON_PODS.get(name, {})) for name, row in ROWS.items()),
    words=" ".join([WORDS, *EVERY_VENDOR.resource_names]),
)
def device_request(data):
    row, limits, annotations = split(data)
    app = {"name": "app", "resources": {"limits": limits}}
    with suppress(Invalid):  # It may skip admission.
        serve(Bench(row.node()), app, annotations=annotations)
    pod = _admitted(pod_json(app, annotations=annotations))
    serve(Bench(row.node()), *pod["spec"]["containers"], annotations=pod["metadata"]["annotations"])


@target({"request": {"uid": "u", "namespace": "ml", "object": POD}}, words="ignore Always nodeName")
def admission_review(data):
    if (pod := received(bytes(received(data, Review).request.object), Pod | None)) is not None:
        whole = msgspec.to_builtins(pod)
        # The API server always sends these.
        for key in ("containers", "initContainers"):
            whole["spec"] = whole.get("spec", {}) | {
                key: [{"resources": {}} | each for each in whole.get("spec", {}).get(key) or ()]
            }
        _admitted(json.loads(json.dumps({"metadata": {}} | whole)))


@target(
    [
        node_json(card("GPU-a")),
        quota_json(gpumem=3000),
        POD | {"spec": POD["spec"] | {"nodeName": "n1"}, "status": exited("init")},
    ],
    words="Succeeded Always deletionTimestamp startTime",
)
def watched_objects(data):
    bench = Bench()
    for item in received(data, tuple[Node, ResourceQuota, Pod]):
        bench.apply(Seen(item))
    check_books(bench)


@target(
    b'{"f:a":{"k:{\\"name\\":\\"\\\\]\\u00e9\\ud83d\\ude00\\"}":[1.5,{},"[{"]}}', words="\\udc00 \\ud83d \\\\"
)
def unread_fields(data):
    """Any JSON, however deep, may lie in a field that we skip, and so may bytes that are not UTF-8."""
    try:
        read = json.loads(as_text(data), parse_constant=int, parse_int=str, object_pairs_hook=list)
        # The API server replaces half of a surrogate pair.
        json.dumps(read, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise Invalid("the API server would not send it") from error
    for depth in (0, 61, 62, 63, 1500):
        for filler in (b"0", b"[" * 1500 + b"]" * 1500):
            fields = b"[" * depth + data + b"]" * depth
            content = b'{"metadata":{"a":%s,"managedFields":%s,"name":"p\\ud83d\\ude00"}}' % (filler, fields)
            assert decode(content, KubeObject).metadata.name == "p\U0001f600"
