"""Quotas that count only some cards or pods. Node n1 has an A100, GPU-a, and an H100, GPU-b."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.builders import ALLOCATED, MEMORY, VENDORS, card, demand, gpu, node, pod_json, quota, quota_json
from tests.support.ledger_driver import running
from tonnage.api.accounting import Check, Commit, Move, Reserve
from tonnage.ledger.observations import Gone, PodInDoubt, Reprice, Seen
from tonnage.model import keys
from tonnage.model.objects import Pod, QuotaSpec, ResourceQuota
from tonnage.model.policy import Policy
from tonnage.model.scopes import matches_model, read_models

A100, H100 = card("GPU-a"), card("GPU-b", type="NVIDIA H100 80GB HBM3")
ON_A100, ON_H100 = "GPU-a,NVIDIA,4000,0:;", "GPU-b,NVIDIA,4000,0:;"


def narrowed(model=None, name="q", scopes=(), selector=None, **amounts):
    made = quota_json(name, **amounts or {"gpumem": 4000})
    made["metadata"]["annotations"] = {} if model is None else {keys.DEVICE_TYPE: model}
    made["spec"] |= {"scopes": scopes, "scopeSelector": selector and {"matchExpressions": [selector]}}
    return msgspec.convert(made, ResourceQuota)


def pod_with(spec, **fields):
    made = pod_json(gpu(4000), **fields)
    return msgspec.convert(made | {"spec": made["spec"] | spec}, Pod)


def used(ledger):
    """Of each limit, by the quota that sets it."""
    return {each.limit.source: each.limit.amount - each.free for each in ledger.accounts.quota_headroom("ml")}


@pytest.fixture
def ledger(ledger):
    ledger.see(node(A100, H100))
    return ledger


@pytest.mark.parametrize(
    ("annotation", "card_type", "expected"),
    [
        ("A10", "NVIDIA A10", True),
        ("A10", "NVIDIA A100", False),
        ("A10", "NVIDIA A10G", False),
        ("100", "NVIDIA A100", False),
        ("a100", "NVIDIA-A100-SXM4-80GB", True),
        ("RTX 4090", "NVIDIA GeForce_RTX-4090", True),
        ("A100 80GB", "NVIDIA A100 40GB", False),
        (" L4 , ,H100", "NVIDIA H100 PCIe", True),
        ("L4,H100", "NVIDIA L40", False),
        ("H-100", "NVIDIA H100 PCIe", True),
        ("RTX4090", "NVIDIA GeForce RTX 4090", True),
        ("H-10", "NVIDIA H100 PCIe", False),
    ],
)
def test_a_model_is_matched_by_whole_words(annotation, card_type, expected):
    assert matches_model(card_type, read_models(annotation)) is expected


def test_a_pod_that_is_out_of_one_model_gets_another(ledger):
    ledger.see(narrowed("H100"))
    assert ledger.reserve("first", card="GPU-b").refused is None
    before = ledger.state

    assert (ledger.reserve("second", card="GPU-b").refused, ledger.state) == ("no-fit", before)
    assert list(ledger.reserve("second").claim.cards) == ["GPU-a"]
    assert used(ledger) == {"q": 4000}


def test_a_pod_on_two_models_is_charged_each_ones_part(ledger):
    ledger.see(narrowed("H100"), narrowed("A100,H100", "both", gpumem=8000), quota("all", gpumem=8000))

    assert ledger.reserve(gpu=2).refused is None
    assert used(ledger) == {"q": 4000, "both": 8000, "all": 8000}


@pytest.mark.parametrize("amounts", [{"gpumem": 0}, {"gpucores": 0}])
def test_a_limit_of_zero_bars_only_its_model(ledger, amounts):
    ledger.see(narrowed("H100", **amounts))

    assert [ledger.reserve(card=id_).refused for id_ in ("GPU-b", "GPU-a")] == ["no-fit", None]
    assert ledger.apply(Check("ml", VENDORS.demand(pod_with({}), Policy()))).refused is None


def test_of_two_quotas_on_one_model_the_lower_holds(ledger):
    ledger.see(narrowed("h100", "high", gpumem=8000), narrowed("H100", "low", gpumem=3999))

    assert "quota low" in ledger.reserve(card="GPU-b").message


def test_a_quota_that_comes_after_the_pods_counts_them_and_leaves_no_trace(ledger):
    ledger.see(running(ON_H100, name="bound"), running(ON_A100, name="elsewhere"))
    ledger.reserve(card="GPU-b")
    before = ledger.state

    ledger.see(narrowed("H100"))
    assert (used(ledger), ledger.events) == ({"q": 8000}, ["quota.exceeded"])
    assert ledger.commit().refused == "no-fit"
    ledger.see(narrowed("A100"))
    assert used(ledger) == {"q": 4000}

    ledger.apply(Gone(narrowed("A100")))
    assert ledger.state == before


def test_a_card_that_has_vanished_may_be_of_any_model(ledger):
    ledger.see(narrowed("H100"), running(ON_A100))
    assert used(ledger) == {"q": 0}

    ledger.see(node(H100))
    assert used(ledger) == {"q": 4000}

    ledger.see(node(A100, H100))
    assert used(ledger) == {"q": 0}


def test_a_pod_whose_cards_are_unknown_is_charged_once_to_each_model(ledger):
    ledger.see(node(A100, H100, H100 | {"id": "GPU-d"}), narrowed("H100"), narrowed("A100", "a"))

    ledger.see(running(None))

    assert used(ledger) == {"q": 4000, "a": 4000}


def test_a_pod_in_doubt_is_charged_under_its_own_scope(ledger):
    ledger.see(narrowed(scopes=["Terminating"]), pod_with({"activeDeadlineSeconds": 5}))

    ledger.apply(PodInDoubt("p", "n1"))

    assert used(ledger) == {"q": 4000}


@pytest.mark.parametrize(
    ("landed", "after"), [(ON_H100, {"h": 4000, "a": 0}), (ON_A100, {"h": 0, "a": 4000})]
)
def test_a_move_between_models_is_charged_to_both_until_it_is_settled(ledger, landed, after):
    ledger.see(narrowed("H100", "h", gpumem=3999), narrowed("A100", "a"), running(ON_A100))
    move = Move("p", "n1", 2, 0, "NVIDIA", ("GPU-b",))
    assert ledger.apply(move).refused == "no-fit"

    ledger.see(narrowed("H100", "h"))
    assert (ledger.apply(move).refused, used(ledger)) == (None, {"h": 4000, "a": 4000})

    ledger.see(running(landed, version=3))
    assert used(ledger) == after


@pytest.mark.parametrize(
    ("made", "events"),
    [
        (narrowed("H" * 513), ["quota.invalid"]),
        (
            narrowed(selector={"scopeName": "PriorityClass", "operator": "In", "values": ["x" * 600]}),
            ["quota.invalid"],
        ),
        (narrowed(" ,-"), ["quota.invalid"]),
    ],
    ids=["long model", "long scope", "no words"],
)
def test_a_narrowing_that_cannot_be_kept_counts_everything(ledger, made, events):
    ledger.see(made)
    assert (ledger.events, list(ledger.accounts.limits["ml"])) == (events, [MEMORY])

    assert ledger.reserve(memory=4001, card="GPU-a").refused == "no-fit"


def _affinity(kind, when, rule):
    return {"affinity": {kind: {f"{when}DuringSchedulingIgnoredDuringExecution": rule}}}


SPECS = {
    "plain": {},
    "deadline": {"activeDeadlineSeconds": 60},
    "cpu": {"initContainers": [{"name": "i", "resources": {"limits": {"cpu": "1m"}}}]},
    "pod memory": {"resources": {"requests": {"memory": "1"}}},
    "zero cpu": {"initContainers": [{"name": "i", "resources": {"requests": {"cpu": "0"}}}]},
    "gold": {"priorityClassName": "gold"},
    "tin": {"priorityClassName": "tin"},
    "near": _affinity("podAffinity", "required", [{"topologyKey": "k", "namespaces": []}]),
    "node": _affinity("nodeAffinity", "required", {"nodeSelectorTerms": []}),
    "across": _affinity("podAffinity", "required", [{"namespaces": ["other"]}]),
    "apart": _affinity("podAntiAffinity", "preferred", [{"podAffinityTerm": {"namespaceSelector": {}}}]),
}


def by_class(operator, *values):
    return {"selector": {"scopeName": "PriorityClass", "operator": operator, "values": values}}


@pytest.mark.parametrize(
    ("scope", "counted"),
    [
        ({"scopes": ["Terminating"]}, {"deadline"}),
        ({"scopes": ["NotTerminating"]}, SPECS.keys() - {"deadline"}),
        ({"scopes": ["BestEffort"]}, SPECS.keys() - {"cpu", "pod memory"}),
        ({"scopes": ["NotBestEffort"]}, {"cpu", "pod memory"}),
        ({"scopes": ["CrossNamespacePodAffinity"]}, {"across", "apart"}),
        ({"scopes": ["PriorityClass"]}, {"gold", "tin"}),
        ({"scopes": ["VolumeAttributesClass"]}, set()),
        ({"scopes": ["FromALaterKubernetes"]}, SPECS.keys()),
        (by_class("In", "gold", "silver"), {"gold"}),
        (by_class("NotIn", "gold"), SPECS.keys() - {"gold"}),
        (by_class("Exists"), {"gold", "tin"}),
        (by_class("DoesNotExist"), SPECS.keys() - {"gold", "tin"}),
        (
            {"scopes": ["NotTerminating"]} | by_class("DoesNotExist"),
            SPECS.keys() - {"gold", "tin", "deadline"},
        ),
    ],
)
def test_a_scope_counts_and_refuses_the_pods_that_kubernetes_would(ledger, scope, counted):
    ledger.see(narrowed(gpumem=3999, **scope))
    wanted = {name: VENDORS.demand(pod_with(spec), Policy()) for name, spec in SPECS.items()}
    assert {name for name in SPECS if ledger.apply(Check("ml", wanted[name])).refused} == counted
    assert {
        name for name in SPECS if ledger.apply(Reserve("p", "ml", "p", "n1", wanted[name])).refused
    } == counted

    for name, spec in SPECS.items():
        ledger.see(pod_with(spec | {"nodeName": "n1"}, name=name, annotations={ALLOCATED: ON_A100}))
    assert {
        uid for uid, claim in ledger.accounts.claims.items() if any("[" in key for key in claim.quota)
    } == counted


def test_a_scope_and_a_model_must_both_match(ledger):
    ledger.see(narrowed("H100", scopes=["Terminating"]))
    for name, spec, devices in (
        ("a", "deadline", ON_H100),
        ("b", "deadline", ON_A100),
        ("c", "plain", ON_H100),
    ):
        ledger.see(pod_with(SPECS[spec] | {"nodeName": "n1"}, name=name, annotations={ALLOCATED: devices}))

    assert used(ledger) == {"q": 4000}


def test_the_pods_own_scope_outranks_what_a_request_says(ledger):
    ledger.see(narrowed(gpumem=3999, **by_class("In", "gold")), pod_with(SPECS["gold"]))

    assert ledger.reserve().refused == "no-fit"


@pytest.mark.parametrize(("limit", "refused", "charged"), [(3999, "no-fit", 0), (4000, None, 4000)])
def test_a_pod_that_enters_a_scope_while_it_is_held_is_judged_at_commit(ledger, limit, refused, charged):
    ledger.see(narrowed(scopes=["Terminating"], gpumem=limit))
    ledger.reserve()
    ledger.see(pod_with(SPECS["deadline"]))

    assert (ledger.commit().refused, used(ledger)) == (refused, {"q": charged})


def test_past_64_narrowed_accounts_the_rest_count_everything_and_that_is_said_once(ledger):
    ledger.see(*(narrowed(f"M{n}", f"q{n:02}") for n in range(64)))
    assert ledger.reserve("large", 8000).refused is None

    ledger.see(narrowed("M64", "q64"))
    assert ledger.events == ["quota.invalid", "quota.exceeded"]
    assert "only 64 limits" in ledger.last.events[0].message
    assert used(ledger)["q64"] == 8000
    ledger.see(narrowed("M64", "q64"))
    assert ledger.events == []

    ledger.apply(Gone(narrowed("M0", "q00")))
    assert used(ledger)["q64"] == 0


def test_a_model_quota_that_limits_nothing_of_ours_is_reported(ledger):
    ledger.see(replace(narrowed("H100"), spec=QuotaSpec({"requests.nvidia.com/gpu": "4"})))

    assert ledger.events == ["quota.invalid"]
    assert "such as limits.nvidia.com/gpu" in ledger.last.events[0].message


def test_a_model_is_reported_for_as_long_as_it_matches_no_card(ledger):
    def problems():
        return ledger.ledger.quotas["ml"]["q"].problems

    ledger.see(narrowed("H100, L4"))
    assert [(event.event, event.source) for event in ledger.last.events] == [("quota.invalid", "q")]
    assert problems() == ["the model 'L4' matches no card, so nothing is limited by it"]
    ledger.see(node(card("GPU-c", type="NVIDIA L4"), name="n2"))
    assert (ledger.events, problems()) == ([], [])
    ledger.see(node(A100))
    assert (ledger.events, len(problems())) == (["quota.invalid"], 1)


def test_a_large_namespace_is_priced_in_slices_and_granted_nothing_meanwhile(ledger):
    ledger.see(node(A100, H100 | {"count": 200}))
    ledger.see(*(running("GPU-b,NVIDIA,10,0:;", gpu(10), name=f"p{n}") for n in range(100)))
    held = ledger.reserve("held", 10, card="GPU-b")
    more = Reserve(
        "more", "ml", "more", "n1", demand(gpu(10), annotations={"nvidia.com/use-gputype": "H100"})
    )

    sizes = [len(ledger.ledger.apply(Seen(narrowed("H100", gpumem=1000)), 0).changes)]
    while ledger.ledger.repricing:
        for request in (more, Commit(held.claim.uid, "n1", 1)):
            assert ledger.ledger.apply(request, 0).reply.refused == "unsettled"
        sizes.append(len(ledger.ledger.apply(Reprice(), 0).changes))

    assert (sizes, used(ledger)) == ([33, 32, 32, 5], {"q": 1010})
    assert ledger.apply(more).refused == "no-fit"


def test_a_move_within_a_model_stays_within_its_quota(ledger):
    ledger.see(node(A100, H100, H100 | {"id": "GPU-d"}), narrowed("H100"))
    ledger.see(running(ON_H100 + ON_A100, gpu(4000), gpu(4000, "other")))

    assert ledger.apply(Move("p", "n1", 2, 0, "NVIDIA", ("GPU-d",))).refused is None
    assert (used(ledger), ledger.events) == ({"q": 4000}, ["claim.moving"])
