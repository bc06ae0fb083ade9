"""Iluvatar cards."""

from tonnage.model.devices import MAX_CARDS
from tonnage.model.objects import Container
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import IluvatarChip
from tonnage.vendors.hooks import Annotations, ContainerDefaults
from tonnage.vendors.spec import VendorSpec, chip_uuid_selector_keys, hami_allocated_key, hami_to_allocate_key

_NAME_ENV = "SOL_CONTINER_NAME"  # as its runtime spells it


class Iluvatar(Vendor):
    """One Iluvatar chip. A container with several cards gets all of their cores."""

    def __init__(self, chip: IluvatarChip) -> None:
        name = chip.common_word
        super().__init__(
            VendorSpec(
                name=name,
                container_runtime=container_runtimes.ILUVATAR,
                count_resource=chip.resource_count_name,
                memory_resource=chip.resource_memory_name,
                cores_resource=chip.resource_core_name,
                memory_factor=256,
                register_key=f"hami.io/node-{name}-register",
                allocated_key=hami_allocated_key(name),
                to_allocate_key=hami_to_allocate_key(name),
                selector_keys=chip_uuid_selector_keys(name),
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Give a container with several cards all their cores, and tell the runtime the container's name."""
        defaults = super().normalize(container, annotations)
        count = read_amount(container, self.spec.count_resource, MAX_CARDS)
        if count > 1:
            defaults.limits[self.spec.cores_resource] = str(100 * count)
        if count and all(variable.name != _NAME_ENV for variable in container.env):
            defaults.env[_NAME_ENV] = container.name
        return defaults

    def max_cores(self, count: int) -> int:
        """Return 100 for each card, because the cores resource is a total over the container's cards."""
        return 100 * max(count, 1)
