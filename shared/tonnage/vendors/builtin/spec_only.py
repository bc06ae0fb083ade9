"""The vendors that need no code."""

from tonnage.model import keys
from tonnage.vendors import container_runtimes
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import BirenSettings, CustomVendor, EnflameSettings, HygonSettings
from tonnage.vendors.spec import CapacityLayout, VendorSpec, allocated, by_chip_uuid, by_gpuuuid, to_allocate


def hygon(settings: HygonSettings) -> Vendor:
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
            allocated_key=allocated("dcu"),
            to_allocate_key=to_allocate("dcu"),
            selector_keys=by_gpuuuid(
                "hygon.com", types="hygon.com/use-dcutype", not_types="hygon.com/nouse-dcutype"
            ),
        )
    )


def biren(settings: BirenSettings) -> Vendor:
    return Vendor(
        VendorSpec(
            name="Biren",
            container_runtime=container_runtimes.BIREN,
            count_resource=settings.resource_count_name,
            counts_memory=False,
            register_key="hami.io/node-biren-register",
            allocated_key=allocated("Biren"),
            to_allocate_key=to_allocate("Biren"),
            selector_keys=by_gpuuuid("birentech.com"),
        )
    )


def enflame_gcu(settings: EnflameSettings) -> Vendor:
    return Vendor(
        VendorSpec(
            name="GCU",
            container_runtime=container_runtimes.ENFLAME,
            count_resource=settings.gcu,
            default_cores=100,
            capacity_layout=CapacityLayout(infix="GCU", memory=100),
            allocated_key=allocated("enflame-gcu"),
            to_allocate_key=to_allocate("enflame-gcu"),
            lock="",
        )
    )


def custom(settings: CustomVendor) -> Vendor:
    word, listed = settings.name, settings.source == "annotation"
    return Vendor(
        VendorSpec(
            name=word,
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
            register_key=(settings.register_key or f"hami.io/node-{word}-register") if listed else "",
            capacity_layout=None if listed else CapacityLayout(infix=word),
            allocated_key=settings.allocated_key or allocated(word),
            to_allocate_key=settings.to_allocate_key or to_allocate(word),
            lock=keys.LOCK if settings.lock else "",
            selector_keys=by_chip_uuid(word),
        )
    )
