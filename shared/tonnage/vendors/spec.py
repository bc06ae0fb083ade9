"""The part of a vendor that is only names and numbers. `base.Vendor` derives its defaults from these."""

from dataclasses import dataclass, field
from functools import cached_property

from tonnage.model import keys
from tonnage.vendors.container_runtimes import ContainerRuntime


@dataclass(frozen=True, kw_only=True)
class SelectorKeys:
    """The keys of the pod annotations that narrow the choice of cards, by field of `Selector`.

    A vendor leaves empty those that it does not support.
    """

    types: str = ""
    not_types: str = ""
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()
    mode: str = ""
    same_numa: str = ""

    @cached_property
    def all_keys(self) -> frozenset[str]:
        """Every key, and "" if some are not supported."""
        return frozenset((self.types, self.not_types, *self.ids, *self.not_ids, self.mode, self.same_numa))


@dataclass(frozen=True, kw_only=True)
class CapacityLayout:
    """How to work out the cards from a node's capacity, for a plugin that does not list them."""

    id_infix: str  # a card's id is NODE-INFIX-INDEX
    # With one slot, the capacity of the count resource is the number of cards, and each has `memory`. With
    # more, the capacity of cores gives the number of cards, and the capacity of memory their size.
    slots: int = 1
    memory: int = 0
    cores: int = 100


@dataclass(frozen=True, kw_only=True)
class VendorSpec:
    """A vendor's resource names, defaults and annotation keys. An empty name or key is not used."""

    name: str  # as it appears in `Card.vendor` and in device lists, such as NVIDIA

    # The resources that a container asks for
    count_resource: str
    memory_resource: str = ""
    cores_resource: str = ""
    percent_resource: str = ""  # memory, in percent of a card
    other_resources: tuple[str, ...] = ()  # any more that kube-scheduler must leave to Tonnage

    # How a request is read and sized
    memory_factor: int = 1  # MiB for each unit of `memory_resource`
    count_unit: str = "cards"  # what `count_resource` counts, for messages and reports
    counts_memory: bool = True  # if not, a slice is charged no memory
    takes_bytes: bool = False  # its memory may be written as a size, such as 16Gi
    rounds_up: bool = False  # a slice may be larger than its ask
    needs_count: bool = True  # admission denies memory or cores without a count
    default_count: int = 0  # what admission sets for memory or cores without a count
    default_memory: int = 0  # in MiB; 0 is all of a card
    default_cores: int = 0  # 0 is no cap
    selector_keys: SelectorKeys = SelectorKeys()
    movable: bool = False  # the refit service may move a bound pod's slices to other cards

    # Its container runtime
    runtime_class: str = ""  # what admission gives a pod that names no RuntimeClass
    container_runtime: ContainerRuntime = field(default_factory=ContainerRuntime)

    # How its device plugin lists cards: set one of these two
    register_key: str = ""  # the node annotation
    capacity_layout: CapacityLayout | None = None

    # How its device plugin is told a pod's slices
    allocated_key: str  # the pod annotation with the device list, which stays as the record
    to_allocate_key: str = ""  # a copy from which the plugin removes each container that it has served
    record_keys: tuple[str, ...] = ()  # more pod annotations that `encode` writes and `decode` needs
    plugin_keys: tuple[str, ...] = ()  # those that `encode` writes for the plugin alone
    lock: str = keys.LOCK  # the node annotation by which the plugin finds the pod
    single_container_only: bool = False  # the plugin is told the cards of only one container

    @property
    def resources(self) -> tuple[str, ...]:
        """The names of all of the vendor's resources."""
        names = self.count_resource, self.memory_resource, self.percent_resource, self.cores_resource
        return tuple(filter(None, (*names, *self.other_resources)))

    @property
    def quota_resources(self) -> tuple[str, str, str]:
        """The resources under which slots, memory and cores are charged, with "" for one that is not."""
        return self.count_resource, self.memory_resource, self.cores_resource

    @property
    def written_keys(self) -> tuple[str, ...]:
        """The keys of all the pod annotations that `Vendor.encode` may write to record or announce slices."""
        return tuple(
            filter(None, (self.allocated_key, self.to_allocate_key, *self.record_keys, *self.plugin_keys))
        )


def hami_allocated_key(name: str) -> str:
    """Return HAMi's usual `allocated_key` for the vendor that it calls `name`."""
    return f"hami.io/{name}-devices-allocated"


def hami_to_allocate_key(name: str) -> str:
    """Return HAMi's usual `to_allocate_key` for the vendor that it calls `name`."""
    return f"hami.io/{name}-devices-to-allocate"


def gpuuuid_selector_keys(domain: str, *, types: str = "", not_types: str = "") -> SelectorKeys:
    """Return selector keys in the style `DOMAIN/use-gpuuuid`, with any keys for card types."""
    ids, not_ids = (f"{domain}/use-gpuuuid",), (f"{domain}/nouse-gpuuuid",)
    return SelectorKeys(types=types, not_types=not_types, ids=ids, not_ids=not_ids)


def chip_uuid_selector_keys(name: str) -> SelectorKeys:
    """Return selector keys in the style `hami.io/use-NAME-uuid`."""
    return SelectorKeys(ids=(f"hami.io/use-{name}-uuid",), not_ids=(f"hami.io/no-use-{name}-uuid",))
