"""What a pod costs, which containers are idle or too large, and what they should ask for."""

import msgspec
import pytest

from tests.builders import ALLOCATED, VENDORS, card, container, gpu, node_json, pod_json
from tests.support.filled_ledger import ledger_of, reserve, tenant
from tests.support.queued_cluster import QueuedCluster
from tests.support.vendors import BUILT_IN, ROWS
from tonnage.accounts.charging import priced
from tonnage.model.claims import State
from tonnage.model.queue import CARD
from tonnage.model.use import SliceUse
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors
from tonnage.views.holdings import Rates, granted_by_model, rates_by_model
from tonnage.views.idle import MAX_HOLDERS
from tonnage.views.idle_search import IdleSearch
from tonnage.views.right_sizing import Need, smaller_request

NODE = node_json(card("a"), card("b"))


def use(peak_memory=1000, peak_cores=10, *, idle=0, observed=7200, on="a", name="app"):
    return SliceUse("p", name, on, peak_memory, peak_cores, peak_memory, peak_cores, observed, idle)


def report_of(pod, *uses):
    accounts, search = ledger_of([NODE], [pod]).accounts, IdleSearch(VENDORS)
    search.add(accounts.claims["p"], accounts.cards("n1"), uses)
    return search.report()


def two_containers(first, second):
    listed = "".join(f"{on},NVIDIA,{memory},0:;" for on, memory in (first, second))
    return pod_json(gpu(first[1], "one"), gpu(second[1], "two"), node="n1", annotations={ALLOCATED: listed})


def held(row):
    """The claim and the cards of a pod with one slice of a vendor's card."""
    ledger = ledger_of([row.node()])
    assert reserve(ledger, pod_json(row.container()), "n1")
    return msgspec.structs.replace(ledger.accounts.claims["p"], state=State.BOUND), ledger.accounts


@pytest.mark.parametrize(("memory", "cores", "cost"), [(4000, 0, 0.25), (4000, 10, 0.25), (4000, 60, 0.6)])
def test_a_slice_costs_the_larger_of_its_memory_and_cores(memory, cores, cost):
    assert report_of(tenant("p", "a", memory, cores)).granted == cost


@pytest.mark.parametrize("row", BUILT_IN, ids=lambda row: row.name)
def test_every_vendors_slice_costs_what_it_costs_a_queue(row):
    claim, accounts = held(row)
    granted = granted_by_model(claim, accounts.cards("n1"), VENDORS)

    accounts.queues.tree = QueuedCluster(1).accounts.queues.tree

    (model,) = granted
    assert model == accounts.cards("n1")[claim.grants[0].card].type != ""
    assert (
        0
        < granted[model]
        == max(priced(accounts, VENDORS.quota_charges, claim, ()).fractions.values())
        <= CARD
    )


def test_a_pod_whose_cards_are_unknown_costs_its_request_once():
    assert report_of(pod_json(gpu(4000), node="n1")).granted == 0.25


def test_only_the_measured_part_of_a_pod_counts_as_measured():
    accounts = ledger_of([NODE], [two_containers(("a", 8000), ("b", 8000))]).accounts
    uses = [use(4000, 30), use(4000, None, on="b"), use(on="not its card")]

    rates = rates_by_model(accounts.claims["p"], accounts.cards("n1"), {"NVIDIA A100": CARD}, uses)

    assert rates == {"NVIDIA A100": Rates(CARD, CARD // 2, 3 * CARD // 10, CARD // 4)}


@pytest.mark.parametrize(
    ("seen", "suggestion", "saves"),
    [
        (use(3000, 20), (3840, 25), 0.75),
        (use(3000, 90, idle=900), (3840, 100), 0),
        (use(15000, 20, idle=900), (16000, 25), 0),
        (use(3000, None, idle=900), (3840, 100), 0),
        (use(0, 0, idle=900), (256, 5), 0.95),
    ],
)
def test_a_suggestion_covers_the_peaks_with_a_margin(seen, suggestion, saves):
    (holder,) = report_of(tenant("p", "a", 16000, 100), seen).holders

    assert holder.suggestion == dict(
        zip(("nvidia.com/gpumem", "nvidia.com/gpucores"), suggestion, strict=True)
    )
    assert holder.saves == saves


def test_uncapped_cores_stay_uncapped():
    assert report_of(tenant("p", "a", 8000), use()).holders[0].suggestion == {"nvidia.com/gpumem": 1280}


@pytest.mark.parametrize("uses", [[], [use(11000, 70)], [use(15000, 20)], [use(observed=3599)]])
def test_a_container_that_is_unmeasured_well_sized_or_young_is_not_listed(uses):
    assert report_of(tenant("p", "a", 16000, 100), *uses).holders == []


def test_an_idle_container_is_listed_before_there_is_a_suggestion():
    report = report_of(tenant("p", "a", 8000), use(idle=700, observed=700))

    assert [(each.pod, each.idle_seconds, each.suggestion) for each in report.holders] == [("p", 700, {})]
    assert (report.granted, report.measured, report.idle, report.saves) == (0.5, 0.5, 0.5, 0)


def test_a_container_with_two_cards_is_sized_for_the_busier():
    listed = {ALLOCATED: "a,NVIDIA,8000,0:b,NVIDIA,8000,0:;"}
    pod = pod_json(container(gpu=2, gpumem=8000), node="n1", annotations=listed)

    (holder,) = report_of(pod, use(100, 0, idle=900), use(3000, on="b")).holders

    assert (holder.slices, holder.idle_seconds, holder.suggestion) == (2, 0, {"nvidia.com/gpumem": 3840})
    assert report_of(pod, use(100, 0, idle=900)).holders == []


def test_containers_are_matched_with_their_own_slices():
    uses = use(name="two", on="b"), use(name="one")

    holders = report_of(two_containers(("a", 4000), ("b", 8000)), *uses).holders

    assert [(each.container, each.memory) for each in holders] == [("two", 8000), ("one", 4000)]


def test_containers_that_cannot_be_told_apart_get_no_suggestion():
    uses = use(name="two", idle=900), use(name="one", idle=800)

    (holder,) = report_of(two_containers(("a", 4000), ("a", 8000)), *uses).holders

    assert (holder.container, holder.cards, holder.idle_seconds, holder.suggestion) == (
        "one,two",
        0.75,
        800,
        {},
    )


def test_a_suggestion_is_in_the_configured_names_and_units():
    settings = {"nvidia": {"resourceMemoryName": "example.com/gib", "memoryFactor": 1024}}
    vendors, accounts = (
        Vendors(msgspec.convert(settings, DeviceConfig)),
        ledger_of([NODE], [tenant("p", "a", 8192)]).accounts,
    )

    found = smaller_request(
        vendors["NVIDIA"], accounts.cards("n1")["a"], accounts.claims["p"].grants[0], 1, Need(2304, 5)
    )

    assert found.request == {"example.com/gib": 3}


@pytest.mark.parametrize(
    ("need", "memory"), [(Need(4000, None), 5120), (Need(4000, 20), 10240), (Need(30000, 5), None)]
)
def test_a_mig_instance_shrinks_to_a_profile(need, memory):
    claim, accounts = held(ROWS["mig"])
    whole = msgspec.structs.replace(claim.grants[0], memory=40960, cores=100)

    found = smaller_request(VENDORS["NVIDIA"], accounts.cards("n1")[whole.card], whole, 1, need)

    assert (found and found.request) == (memory and {"nvidia.com/gpumem": memory})


@pytest.mark.parametrize("row", BUILT_IN, ids=lambda row: row.name)
def test_whatever_is_suggested_for_any_vendor_is_granted_and_smaller(row):
    claim, accounts = held(row)
    grant = claim.grants[0]

    found = smaller_request(VENDORS[grant.vendor], accounts.cards("n1")[grant.card], grant, 1, Need(1024, 5))

    assert found or row.name not in ("nvidia", "hygon", "amd", "iluvatar", "cambricon", "mthreads")
    if found:
        smaller, ledger = row.container(), ledger_of([row.node()])
        smaller["resources"]["limits"] |= {name: str(amount) for name, amount in found.request.items()}
        assert reserve(ledger, pod_json(smaller), "n1")
        after = ledger.accounts.claims["p"].grants[0]
        assert (after.memory, after.cores) == (found.slice.memory, found.slice.cores)
        assert 1024 <= after.memory <= grant.memory


def test_the_list_is_bounded_and_the_sums_are_not():
    accounts, search = ledger_of([NODE], [tenant("p", "a", 8000)]).accounts, IdleSearch(VENDORS)
    for idle in (*[0] * MAX_HOLDERS, 900, 900):
        search.add(accounts.claims["p"], accounts.cards("n1"), [use(idle=idle)])

    report = search.report()

    assert (len(report.holders), report.omitted, report.idle) == (MAX_HOLDERS, 2, 1)
    assert [each.idle_seconds for each in report.holders[:3]] == [900, 900, 0]
