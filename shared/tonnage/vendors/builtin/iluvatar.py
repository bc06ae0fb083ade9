"""Iluvatar cards. Each chip is a vendor of its own."""

from tonnage.model.devices import MAX_CARDS
from tonnage.model.objects import Container
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import IluvatarChip
from tonnage.vendors.hooks import Annotations, ContainerDefaults
from tonnage.vendors.spec import VendorSpec, allocated, by_chip_uuid, to_allocate

_NAME_ENV = "SOL_CONTINER_NAME"  # as its runtime spells it


class Iluvatar(Vendor):
    def __init__(self, chip: IluvatarChip) -> None:
        word = chip.common_word
        super().__init__(
            VendorSpec(
                name=word,
                container_runtime=container_runtimes.ILUVATAR,
                count_resource=chip.resource_count_name,
                memory_resource=chip.resource_memory_name,
                cores_resource=chip.resource_core_name,
                memory_factor=256,
                register_key=f"hami.io/node-{word}-register",
                allocated_key=allocated(word),
                to_allocate_key=to_allocate(word),
                selector_keys=by_chip_uuid(word),
            )
        )

    def max_cores(self, count: int) -> int:
        return 100 * max(count, 1)

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        defaults = super().normalize(container, annotations)
        count = read_amount(container, self.spec.count_resource, MAX_CARDS)
        if count > 1:
            defaults.limits[self.spec.cores_resource] = str(100 * count)
        if count and all(variable.name != _NAME_ENV for variable in container.env):
            defaults.env[_NAME_ENV] = container.name
        return defaults
