"""Moore Threads cards."""

from msgspec.structs import replace

from tonnage.model.devices import MAX_CARDS, MAX_MEMORY, Ask, Card, Grant, Load, Role
from tonnage.model.objects import Container
from tonnage.model.reasons import Reason
from tonnage.vendors import container_runtimes
from tonnage.vendors.amounts import invalid_amount, names_resource, read_amount
from tonnage.vendors.base import Vendor
from tonnage.vendors.config import MthreadsSettings
from tonnage.vendors.hooks import Allocation, Annotations, ContainerDefaults, FitContext
from tonnage.vendors.spec import CapacityLayout, VendorSpec, gpuuuid_selector_keys, hami_allocated_key

_CORES = 16
_SIZES = (2, 4, 8, 16, 32, 64, 96)
_UNIT = 512
_INDEX, _NODE, _TIME = (f"mthreads.com/{name}" for name in ("gpu-index", "predicate-node", "predicate-time"))


class Mthreads(Vendor):
    """Moore Threads cards, of 16 cores each. A container's memory and cores are totals over its cards."""

    def __init__(self, settings: MthreadsSettings) -> None:
        super().__init__(
            VendorSpec(
                name="Mthreads",
                container_runtime=container_runtimes.MTHREADS,
                count_resource=settings.resource_count_name,
                memory_resource=settings.resource_memory_name,
                cores_resource=settings.resource_core_name,
                memory_factor=_UNIT,
                capacity_layout=CapacityLayout(id_infix="mthreads", slots=100, cores=_CORES),
                allocated_key=hami_allocated_key("mthreads-vgpu"),
                plugin_keys=(_INDEX, _NODE, _TIME),
                lock="",
                selector_keys=gpuuuid_selector_keys("mthreads.ai"),
            )
        )

    # Requests

    def normalize(self, container: Container, annotations: Annotations) -> ContainerDefaults:
        """Give whole cards to a container that asks for several or names no memory; else check its size."""
        spec, defaults = self.spec, super().normalize(container, annotations)
        count = read_amount(container, spec.count_resource, MAX_CARDS)
        if count > 1 or (count and not names_resource(container, spec.memory_resource)):
            defaults.limits[spec.memory_resource] = str(count * _SIZES[-1])
            defaults.limits[spec.cores_resource] = str(count * _CORES)
        elif count and self.read_memory(container, clamp=False) // _UNIT not in _SIZES:
            raise invalid_amount(container, spec.memory_resource, f"one of {', '.join(map(str, _SIZES))}")
        if count > 1:
            defaults.annotations["mthreads.com/request-gpu-num"] = str(count)
        return defaults

    def read_ask(
        self, position: int, role: Role, container: Container, annotations: Annotations, *, running: bool
    ) -> Ask | None:
        """Return the ask with the container's cores divided among its cards."""
        if (ask := super().read_ask(position, role, container, annotations, running=running)) is None:
            return None
        cores = read_amount(container, self.spec.cores_resource, 100 * ask.count, clamp=True)
        return replace(ask, cores=cores // ask.count)

    def read_memory(self, container: Container, *, clamp: bool) -> int:
        """Return the container's memory divided among its cards."""
        count = max(read_amount(container, self.spec.count_resource, MAX_CARDS, clamp=True), 1)
        maximum = count * (MAX_MEMORY // _UNIT)
        return (
            read_amount(container, self.spec.memory_resource, maximum, clamp=clamp, unit=_UNIT)
            * _UNIT
            // count
        )

    def max_cores(self, count: int) -> int:
        """Return all the cores of `count` cards."""
        return _CORES * max(count, 1)

    # Sizing

    def propose_slice(self, ask: Ask, card: Card, load: Load, context: FitContext) -> Grant | Reason:
        """Refuse a card that the pod's other containers do not use, if they use any."""
        # The plugin reads one list of indexes for all of a pod's containers.
        if context.pod_grants and all(grant.card != card.id for grant in context.pod_grants):
            return Reason.OTHER_CARD
        return super().propose_slice(ask, card, load, context)

    # Annotations

    def encode(self, allocation: Allocation) -> dict[str, str]:
        """Add the indexes of the cards, the node and the time, which are what the plugin reads."""
        plugin_annotations = {
            _INDEX: allocation.last_indexes(),
            _NODE: allocation.node,
            _TIME: str(allocation.time_ns),
        }
        return super().encode(allocation) | plugin_annotations
