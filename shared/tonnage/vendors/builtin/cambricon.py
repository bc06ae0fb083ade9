"""Cambricon cards."""

from tonnage.model import keys
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import CambriconSettings
from tonnage.vendors.hooks import Allocation
from tonnage.vendors.spec import (
    CapacityLayout,
    VendorSpec,
    gpuuuid_selector_keys,
    hami_allocated_key,
    hami_to_allocate_key,
)

_ASSIGNED = "CAMBRICON_DSMLU_ASSIGNED"
_PROFILE = "CAMBRICON_DSMLU_PROFILE"
_UNIT = 256


class Cambricon(Vendor):
    """Cambricon MLUs, whose plugin has a node lock of its own and serves one slice for each pod."""

    def __init__(self, settings: CambriconSettings) -> None:
        super().__init__(
            VendorSpec(
                name="MLU",
                container_runtime=container_runtimes.CAMBRICON,
                count_resource=settings.resource_count_name,
                memory_resource=settings.resource_memory_name,
                cores_resource=settings.resource_core_name,
                memory_factor=_UNIT,
                single_container_only=True,
                default_cores=100,
                capacity_layout=CapacityLayout(id_infix="cambricon-mlu", slots=100),
                allocated_key=hami_allocated_key("cambricon-mlu"),
                to_allocate_key=hami_to_allocate_key("cambricon-mlu"),
                plugin_keys=(_ASSIGNED, _PROFILE),
                lock=keys.MLU_LOCK,
                selector_keys=gpuuuid_selector_keys("cambricon.com"),
            )
        )

    # Annotations

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the profile that the plugin must create, `INDEX_CORES_MEMORY`, for the pod's first slice."""
        _, grant, card = next(iter(allocation))
        profile = f"{card.index}_{grant.cores}_{grant.memory // _UNIT}"
        return super().encode(allocation) | {_ASSIGNED: "false", _PROFILE: profile}
