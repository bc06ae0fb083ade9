"""How a quota's use is shown, and written back to its status."""

import pytest

from tests.builders import VENDORS, demand, gpu
from tests.support.ledger_driver import running
from tests.support.quotas import quota_with
from tonnage.api.accounting import Check
from tonnage.ledger.quota_use import requested, stale_use

GPU, MEMORY = "limits.nvidia.com/gpu", "limits.nvidia.com/gpumem"


def test_kubernetes_own_quota_is_shown_as_kubernetes_counts_it(ledger):
    key = "requests.nvidia.com/gpumem"
    ledger.see(quota_with({key: "16Gi"}, {key: "24100"}))
    [row] = requested(ledger.ledger.quotas["ml"]["q"], VENDORS)
    assert (row.used, row.limit, row.unit) == (24_100, 16 << 30, "MiB")


def test_a_cost_that_depends_on_the_card_is_told_as_a_floor(ledger):
    ledger.see(quota_with({"limits.nvidia.com/gpucores": "0"}))
    assert "needs at least 1 of" in ledger.apply(Check("ml", demand(gpu(8000)))).message
    assert "needs 30 of" in ledger.apply(Check("ml", demand(gpu(8000, gpucores=30)))).message
    largest = {"NVIDIA": ledger.accounts.cards("n1")["GPU-a"]}
    assert VENDORS.quota_charges.min_charge_on(demand(gpu(8000)).asks, largest)["nvidia.com/gpucores"] == 50


def test_a_stored_size_in_bytes_means_that_size_and_is_reported(ledger):
    ledger.see(quota_with({MEMORY: "16Gi"}))
    assert (ledger.accounts.limits["ml"]["nvidia.com/gpumem"].amount, ledger.events) == (
        16_384,
        ["quota.invalid"],
    )


@pytest.mark.parametrize(
    ("hard", "used", "stale"),
    [
        ({MEMORY: "9000", GPU: "2"}, {}, {MEMORY: "4000", GPU: "1"}),
        ({MEMORY: "9000", GPU: "2"}, {MEMORY: "4k", GPU: "2"}, {GPU: "1"}),
        ({MEMORY: "16Gi"}, {}, {MEMORY: "4000Mi"}),
        (
            {"limits.hygon.com/dcunum": "1", "requests.nvidia.com/gpu": "1"},
            {},
            {"limits.hygon.com/dcunum": "0"},
        ),
    ],
)
def test_only_our_own_keys_that_are_out_of_date_are_written(ledger, hard, used, stale):
    ledger.see(running("GPU-a,NVIDIA,4000,0:;", gpu(4000)), quota_with(hard, used))
    assert stale_use(ledger.ledger.quotas["ml"]["q"], ledger.accounts, VENDORS) == stale
