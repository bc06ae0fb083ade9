"""The vendors that are only a `VendorSpec`, and override no hook."""

from tonnage.model import keys
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import BirenSettings, CustomVendor, EnflameSettings, HygonSettings
from tonnage.vendors.spec import (
    CapacityLayout,
    VendorSpec,
    chip_uuid_selector_keys,
    gpuuuid_selector_keys,
    hami_allocated_key,
    hami_to_allocate_key,
)


def hygon(settings: HygonSettings) -> Vendor:
    """Return the vendor for Hygon DCUs, which are shared by memory and cores."""
    return Vendor(
        VendorSpec(
            name="DCU",
            container_runtime=container_runtimes.HYGON,
            count_resource=settings.resource_count_name,
            memory_resource=settings.resource_memory_name,
            cores_resource=settings.resource_core_name,
            memory_factor=settings.memory_factor or 1,
            default_cores=100,
            register_key="hami.io/node-dcu-register",
            allocated_key=hami_allocated_key("dcu"),
            to_allocate_key=hami_to_allocate_key("dcu"),
            selector_keys=gpuuuid_selector_keys(
                "hygon.com", types="hygon.com/use-dcutype", not_types="hygon.com/nouse-dcutype"
            ),
        )
    )


def biren(settings: BirenSettings) -> Vendor:
    """Return the vendor for Biren cards, of which only slots are counted."""
    return Vendor(
        VendorSpec(
            name="Biren",
            container_runtime=container_runtimes.BIREN,
            count_resource=settings.resource_count_name,
            counts_memory=False,
            register_key="hami.io/node-biren-register",
            allocated_key=hami_allocated_key("Biren"),
            to_allocate_key=hami_to_allocate_key("Biren"),
            selector_keys=gpuuuid_selector_keys("birentech.com"),
        )
    )


def enflame_gcu(settings: EnflameSettings) -> Vendor:
    """Return the vendor for whole Enflame cards (GCU)."""
    return Vendor(
        VendorSpec(
            name="GCU",
            container_runtime=container_runtimes.ENFLAME,
            count_resource=settings.gcu,
            default_cores=100,
            capacity_layout=CapacityLayout(id_infix="GCU", memory=100),
            allocated_key=hami_allocated_key("enflame-gcu"),
            to_allocate_key=hami_to_allocate_key("enflame-gcu"),
            lock="",
        )
    )


def custom(settings: CustomVendor) -> Vendor:
    """Return the vendor for one item of `devices.custom`."""
    name, listed = settings.name, settings.source == "annotation"
    return Vendor(
        VendorSpec(
            name=name,
            container_runtime=container_runtimes.ContainerRuntime(
                settings.visible_devices_env, stock_resources=(settings.resource_count_name,)
            ),
            count_resource=settings.resource_count_name,
            memory_resource=settings.resource_memory_name,
            cores_resource=settings.resource_core_name,
            memory_factor=settings.memory_factor or 1,
            counts_memory=bool(settings.resource_memory_name),
            default_cores=settings.default_cores,
            runtime_class=settings.runtime_class_name,
            register_key=(settings.register_key or f"hami.io/node-{name}-register") if listed else "",
            capacity_layout=None if listed else CapacityLayout(id_infix=name),
            allocated_key=settings.allocated_key or hami_allocated_key(name),
            to_allocate_key=settings.to_allocate_key or hami_to_allocate_key(name),
            lock=keys.LOCK if settings.lock else "",
            selector_keys=chip_uuid_selector_keys(name),
        )
    )
