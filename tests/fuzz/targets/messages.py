"""What arrives over NATS, and the bodies of the extender's and refit's routes."""

import io
import json
from contextlib import redirect_stdout, suppress

import msgspec

from tests.builders import ALLOCATED, VENDORS, card, demand, gpu, node_json, pod_json
from tests.fuzz.target import as_bytes, as_text, check_travels, received, target
from tests.fuzz.targets.objects import POD, check_books
from tests.support.vendors import ROWS
from tests.unit.vendors.bench import Bench
from tonnage.accounts.changes import ClaimChange, NodeChange, QuotaChange
from tonnage.api.accounting import Check, Commit, Move, Release, Reply, Reserve
from tonnage.api.explain import Explain, Explanation
from tonnage.api.feed import Batch
from tonnage.api.refit import RefitRequest
from tonnage.deviceplugin.allocations import decode_allocation
from tonnage.explain.explanation import WaitingPod
from tonnage.model.errors import Invalid
from tonnage.model.naming import NAME_ALL
from tonnage.model.objects import Node, Pod
from tonnage.model.policy import Policy
from tonnage.model.refusal_messages import describe_nodes
from tonnage.runtime.card_metrics import card_metrics
from tonnage.scheduling.planner import Planner
from tonnage.views.events import EventFilter
from tonnage_cli.operate.events import event_line, summary_of
from tonnage_cli.terminal import print_json
from tonnage_refit.segments import move_for, patch_for, segment
from tonnage_scheduler.extender import _BindArgs, _FilterArgs, _PreemptArgs

NODE = node_json(card("GPU-a"), card("GPU-b", numa=1))
LISTS = dict.fromkeys((ALLOCATED, "hami.io/vgpu-devices-to-allocate"), "GPU-a,NVIDIA,9000,0:;")
BOUND = pod_json(gpu(9000), name="old", node="n1", annotations=LISTS)
WANTED = demand(gpu(1000), gpu(2000, "b"), annotations={"nvidia.com/use-gputype": "a100"})
HARD = {"limits.nvidia.com/gpumem": "20000"}
REQUESTS = {kind.__name__.encode(): kind for kind in (Reserve, Commit, Release, Move, Check)}


def bench_of(*nodes):
    bench = Bench(*nodes or [NODE], hard=HARD)
    bench.see(BOUND)
    return bench


def _requests(*requests):
    return b"\n".join(b"%s %s" % (type(each).__name__.encode(), as_bytes(each)) for each in requests)


def _one_of_each_vendor():
    for row in ROWS.values():
        wanted = Bench().vendors.demand(msgspec.convert(pod_json(row.container()), Pod), Policy())
        yield (
            row.name.encode() + b"\n" + _requests(Reserve("u", "ml", "p", "n1", wanted), Commit("u", "n1", 1))
        )


@target(
    b"-\n"
    + _requests(
        Reserve("u", "ml", "p", "n1", WANTED, attempt="a"),
        Reserve("u", "ml", "p", "n1", demand(gpu(3000)), attempt="b"),
        Release("u", "n1", "b"),
        Commit("u", "n1", 1),
        Move("old", "n1", 1, 0, "NVIDIA", ("GPU-b",)),
        Check("ml", WANTED),
    ),
    *_one_of_each_vendor(),
    words=',"slices":3 ,"percent":0 ,"cores":100 ,"tags":["mig"] ,"selector":{"sameNuma":true} init sidecar '
    + " ".join(row.word for row in ROWS.values()),
)
def ledger_requests(data):
    """A vendor's node, then a request on each line. Nothing is overbooked, and a refusal changes nothing."""
    name, *lines = data.split(b"\n")
    bench = Bench(ROWS[as_text(name)].node()) if as_text(name) in ROWS else bench_of()
    replica, accounts = bench.planner().accounts, bench.accounts
    for kind, _, body in (each.partition(b" ") for each in lines):
        request, before = received(body, REQUESTS.get(kind, Check)), dict(accounts.claims)
        try:
            result = bench.ledger.apply(request, 0)
        except Invalid:
            assert accounts.claims == before
            raise
        check_travels(result.reply, Reply)
        assert not result.reply.refused or accounts.claims == before
        for change in received(as_bytes(Batch(1, 1, result.changes)), Batch).changes:
            replica.apply(change)
        assert (replica.claims, replica.loads, replica.used) == (
            accounts.claims,
            accounts.loads,
            accounts.used,
        )
        assert bench.ledger.exceeded() == {"card": 0, "quota": 0}
    check_books(bench)


def _everything(bench):
    kinds = zip((NodeChange, QuotaChange, ClaimChange), ("nodes", "limits", "claims"), strict=True)
    return [kind(*entry) for kind, name in kinds for entry in getattr(bench.accounts, name).items()]


def _with_an_instance():
    bench = Bench(ROWS["mig"].node(cards=1))
    bench.run(ROWS["mig"].container())
    return bench


@target(
    *(Batch(1, 3, _everything(bench)) for bench in (bench_of(), _with_an_instance())),
    words='held binding moving mig ,"units":[0] ,"withheld":true',
)
def journal_batch(data):
    """A replica goes on planning and reporting, and a change can be undone."""
    planner = Planner(VENDORS)
    undo = []
    for change in received(data, Batch).changes:
        undo.append(planner.accounts.apply(change))
    plans = planner.plans("u", "ml", WANTED, ["n1"])
    refused = describe_nodes(planner.refusals("u", "ml", WANTED, ["n1"]))
    assert plans or refused or planner.accounts.nodes
    assert all(text.endswith("\n") for text in card_metrics(planner.accounts))
    for change in reversed(undo):
        planner.accounts.apply(change)
    assert (planner.accounts.nodes, planner.accounts.claims, planner.accounts.used) == ({}, {}, {})


def _plan(pod, offered, bench):
    planner, meta = bench.planner(), pod.metadata
    if (wanted := VENDORS.demand(pod, Policy())) is not None:
        plans = planner.plans(meta.uid, meta.namespace, wanted, offered)
        refused = describe_nodes(planner.refusals(meta.uid, meta.namespace, wanted, offered))
        assert {plan.node for plan in plans} | refused.keys() == set(offered)
        assert all(refused.values())


EXTENDER = {
    "filter": {"Pod": POD, "NodeNames": ["n1", "n2"]},
    "prioritize": {"Pod": POD, "Nodes": {"items": [NODE]}},
    "preempt": {
        "Pod": POD,
        "NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "old"}], "NumPDBViolations": 0}},
    },
    "bind": {"PodName": "p", "PodNamespace": "ml", "PodUID": "p", "Node": "n1"},
}


@target(*EXTENDER.values(), words="Always old")
def extender_body(data):
    with suppress(Invalid):
        check_travels(received(data, _BindArgs), _BindArgs)
        return
    args, victims = received(data, _FilterArgs), received(data, _PreemptArgs).node_name_to_meta_victims
    nodes = [received(item, Node) for item in (args.nodes and args.nodes.items) or ()]
    bench = bench_of(*map(msgspec.to_builtins, nodes))
    _plan(
        args.pod, [*(args.node_names or ()), *(victims or ()), *(node.metadata.name for node in nodes)], bench
    )


VERDICT = {
    "type": "PodScheduled",
    "status": "False",
    "message": "0/2 nodes are available: 1 NumaNotFit on 1 of 1 card.",
}
EXPLAIN = {
    "pod": pod_json(
        gpu(12000, gpu=2),
        annotations={"nvidia.com/use-gputype": "A100", "nvidia.com/numa-bind": "true"},
        status={"conditions": [VERDICT]},
    )
}


@target(EXPLAIN, words="nvidia.com/gpucores nvidia.com/gpumem-percentage nvidia.com/nouse-gpuuuid")
def explain_request(data):
    pod = received(data, Explain).pod
    if (wanted := VENDORS.demand(pod, Policy())) is not None:
        steps = WaitingPod(pod, wanted, None, (), NAME_ALL).explain(VENDORS, bench_of().accounts)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            check_travels(end.value, Explanation)


REFIT = {
    "podUID": "old",
    "podNamespace": "ml",
    "podName": "old",
    "nodeName": "n1",
    "containerIndex": 0,
    "containerName": "app",
    "deviceType": "NVIDIA",
    "allowedDeviceUUIDs": ["GPU-b"],
}


@target([REFIT, BOUND], words="GPU-a ;;")
def refit_request(data):
    request, pod = received(data, tuple[RefitRequest, Pod])
    move, bench = move_for(request, pod, VENDORS, Policy()), Bench(NODE)
    bench.see({"metadata": {"uid": ""}} | msgspec.to_builtins(pod))
    reply = bench.apply(received(as_bytes(move), Move))
    if reply.refused:
        raise Invalid(reply.message)
    text = segment(reply.claim.target or reply.claim.grants, move)
    annotations = patch_for(pod, move, text, VENDORS)["metadata"]["annotations"]
    grants = decode_allocation(VENDORS, annotations, VENDORS.asks(pod), {})
    assert {grant.card for grant in grants if grant.container == move.container} <= set(request.allowed)


@target(*bench_of().events, words="node.invalid \\u001b[2J")
def event(data):
    if (picked := EventFilter().match(data)) is None or (summary := summary_of(picked)) is None:
        raise Invalid("it is not an event")
    assert event_line(summary).plain.isprintable()
    with redirect_stdout(io.StringIO()) as printed:
        print_json(picked, one_line=True)
    assert json.loads(printed.getvalue())["event"] == summary.event
