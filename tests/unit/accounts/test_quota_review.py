"""What is said of a quota that cannot work."""

import pytest

from tests.builders import VENDORS
from tests.support.quotas import quota_with
from tonnage.accounts.quota_review import review_quota

GPU, MEMORY = "limits.nvidia.com/gpu", "limits.nvidia.com/gpumem"


@pytest.mark.parametrize(
    ("quota", "advice"),
    [
        (quota_with({MEMORY: "16Gi"}), "write 16384"),
        (quota_with({MEMORY: "16G"}), "write 15258"),
        (quota_with({MEMORY: "429496729600m"}), "write 409"),
        (quota_with({"requests.nvidia.com/gpumem": "16Gi"}), "write 16384"),
        (quota_with({MEMORY: "500Mi"}), "write 500"),
        (quota_with({"limits.cambricon.com/mlu.smlu.vmemory": "16Gi"}), "write 64"),
        (quota_with({"nvidia.com/gpumem": "4000"}), f"write {MEMORY}"),
        (quota_with({"limit.nvidia.com/gpumem": "4000"}), f"write {MEMORY}"),
        (quota_with({"limits.nvidia.com/gpu-mem": "4000"}), f"write {MEMORY}"),
        (quota_with({"requests.nvidia.com/gpu-mem": "4000"}), f"write {MEMORY}"),
        (quota_with({"limits.nvidia.com/gpus": "4"}), f"write {GPU}"),
        (quota_with({"limits.nvidia.com/gpumem-percentage": "50"}), f"or {MEMORY} or"),
        (
            quota_with({GPU: "1"}, annotations={"tonnage.io/devicetype": "H100"}),
            "annotation tonnage.io/device-type",
        ),
        (
            quota_with({GPU: "1"}, labels={"tonnage.io/device-type": "H100"}),
            "annotation tonnage.io/device-type",
        ),
        (quota_with({GPU: "1"}, scopes=["VolumeAttributesClass"]), "counts no pod"),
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
    assert review_quota(quota_with(hard), VENDORS).mistakes == []
