"""What is said of a quota that cannot work, and how a quota's use is written back."""

import msgspec
import pytest

from tests.builders import VENDORS, demand, gpu
from tests.support.ledger_driver import running
from tonnage.accounts.quota_review import review_quota
from tonnage.api.accounting import Check
from tonnage.ledger.quota_use import requested, stale_use
from tonnage.model.objects import ResourceQuota

GPU, MEMORY = "limits.nvidia.com/gpu", "limits.nvidia.com/gpumem"


def made(hard, used=None, scopes=(), **metadata):
    body = {
        "metadata": {"name": "q", "namespace": "ml", **metadata},
        "spec": {"hard": hard, "scopes": scopes},
    }
    return msgspec.convert(body | {"status": {"used": used or {}}}, ResourceQuota)


@pytest.mark.parametrize(
    ("quota", "advice"),
    [
        (made({MEMORY: "16Gi"}), "write 16384"),
        (made({MEMORY: "16G"}), "write 15258"),
        (made({MEMORY: "429496729600m"}), "write 409"),
        (made({"requests.nvidia.com/gpumem": "16Gi"}), "write 16384"),
        (made({MEMORY: "500Mi"}), "write 500"),
        (made({"limits.cambricon.com/mlu.smlu.vmemory": "16Gi"}), "write 64"),
        (made({"nvidia.com/gpumem": "4000"}), f"write {MEMORY}"),
        (made({"limit.nvidia.com/gpumem": "4000"}), f"write {MEMORY}"),
        (made({"limits.nvidia.com/gpu-mem": "4000"}), f"write {MEMORY}"),
        (made({"requests.nvidia.com/gpu-mem": "4000"}), f"write {MEMORY}"),
        (made({"limits.nvidia.com/gpus": "4"}), f"write {GPU}"),
        (made({"limits.nvidia.com/gpumem-percentage": "50"}), f"or {MEMORY} or"),
        (
            made({GPU: "1"}, annotations={"tonnage.io/devicetype": "H100"}),
            "annotation tonnage.io/device-type",
        ),
        (made({GPU: "1"}, labels={"tonnage.io/device-type": "H100"}), "annotation tonnage.io/device-type"),
        (made({GPU: "1"}, scopes=["VolumeAttributesClass"]), "counts no pod"),
    ],
)
def test_a_mistake_comes_with_what_to_write(quota, advice):
    [mistake] = review_quota(quota, VENDORS).mistakes
    assert advice in mistake


@pytest.mark.parametrize(
    "hard",
    [
        {MEMORY: "16k", GPU: "4", "limits.nvidia.com/gpucores": "400"},
        {"requests.nvidia.com/gpu": "4", "requests.nvidia.com/mig-1g.5gb": "2"},
        {"limits.metax-tech.com/vmemory": "16Gi"},
        {
            "limits.memory": "16Gi",
            "count/jobs.batch": "3",
            "gold.storageclass.storage.k8s.io/requests.storage": "1Ti",
        },
    ],
)
def test_a_quota_that_works_has_no_mistake(hard):
    assert review_quota(made(hard), VENDORS).mistakes == []


def test_kubernetes_own_quota_is_shown_as_kubernetes_counts_it(ledger):
    key = "requests.nvidia.com/gpumem"
    ledger.see(made({key: "16Gi"}, {key: "24100"}))
    [row] = requested(ledger.ledger.quotas["ml"]["q"], VENDORS)
    assert (row.used, row.limit, row.unit) == (24_100, 16 << 30, "MiB")


def test_a_cost_that_depends_on_the_card_is_told_as_a_floor(ledger):
    ledger.see(made({"limits.nvidia.com/gpucores": "0"}))
    assert "needs at least 1 of" in ledger.apply(Check("ml", demand(gpu(8000)))).message
    assert "needs 30 of" in ledger.apply(Check("ml", demand(gpu(8000, gpucores=30)))).message
    largest = {"NVIDIA": ledger.accounts.cards("n1")["GPU-a"]}
    assert VENDORS.quota_charges.min_charge_on(demand(gpu(8000)).asks, largest)["nvidia.com/gpucores"] == 50


def test_a_stored_size_in_bytes_means_that_size_and_is_reported(ledger):
    ledger.see(made({MEMORY: "16Gi"}))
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
    ledger.see(running("GPU-a,NVIDIA,4000,0:;", gpu(4000)), made(hard, used))
    assert stale_use(ledger.ledger.quotas["ml"]["q"], ledger.accounts, VENDORS) == stale
