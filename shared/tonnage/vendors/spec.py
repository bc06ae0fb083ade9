"""The part of a vendor that is only names and numbers."""

from dataclasses import dataclass, field
from functools import cached_property

from tonnage.model import keys
from tonnage.vendors.container_runtimes import ContainerRuntime


@dataclass(frozen=True, kw_only=True)
class SelectorKeys:
    """The pod annotations that narrow the choice of cards. An empty key is not offered."""

    types: str = ""
    not_types: str = ""
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()
    mode: str = ""
    same_numa: str = ""

    @cached_property
    def all_keys(self) -> frozenset[str]:
        return frozenset((self.types, self.not_types, *self.ids, *self.not_ids, self.mode, self.same_numa))


@dataclass(frozen=True, kw_only=True)
class CapacityLayout:
    """The cards of a plugin that registers none, which are worked out from the node's capacity."""

    infix: str  # a card's id is NODE-INFIX-INDEX
    # With more than one, the capacity of cores gives the number of cards, and that of memory their size.
    slots: int = 1
    memory: int = 0
    cores: int = 100


@dataclass(frozen=True, kw_only=True)
class VendorSpec:
    name: str  # names the vendor in device lists
    count_resource: str
    memory_resource: str = ""
    cores_resource: str = ""
    percent_resource: str = ""
    other_resources: tuple[str, ...] = ()  # that kube-scheduler must leave to us
    memory_factor: int = 1  # MiB for each unit of `memory_resource`
    count_unit: str = "cards"  # what `count_resource` counts, as people call it
    counts_memory: bool = True
    takes_bytes: bool = False  # its memory may be written as a size, such as 16Gi
    rounds_up: bool = False  # a slice may be larger than its request
    needs_count: bool = True  # beside memory or cores
    single_container_only: bool = False  # its plugin is told the cards of only one container
    default_count: int = 0
    default_memory: int = 0
    default_cores: int = 0
    runtime_class: str = ""
    container_runtime: ContainerRuntime = field(default_factory=ContainerRuntime)
    register_key: str = ""
    capacity_layout: CapacityLayout | None = None
    allocated_key: str
    to_allocate_key: str = ""
    record_keys: tuple[str, ...] = ()  # more pod annotations that `decode` needs
    plugin_keys: tuple[str, ...] = ()  # those that `encode` writes for the plugin alone
    lock: str = keys.LOCK  # empty for a plugin that reads no lock
    movable: bool = False  # by refit
    selector_keys: SelectorKeys = SelectorKeys()

    @property
    def resources(self) -> tuple[str, ...]:
        names = self.count_resource, self.memory_resource, self.percent_resource, self.cores_resource
        return tuple(filter(None, (*names, *self.other_resources)))

    @property
    def quota_resources(self) -> tuple[str, str, str]:
        """The resources under which slots, memory and cores are charged. An empty one is not."""
        return self.count_resource, self.memory_resource, self.cores_resource

    @property
    def written_keys(self) -> tuple[str, ...]:
        return tuple(
            filter(None, (self.allocated_key, self.to_allocate_key, *self.record_keys, *self.plugin_keys))
        )


def allocated(name: str) -> str:
    return f"hami.io/{name}-devices-allocated"


def to_allocate(name: str) -> str:
    return f"hami.io/{name}-devices-to-allocate"


def by_gpuuuid(domain: str, *, types: str = "", not_types: str = "") -> SelectorKeys:
    ids, not_ids = (f"{domain}/use-gpuuuid",), (f"{domain}/nouse-gpuuuid",)
    return SelectorKeys(types=types, not_types=not_types, ids=ids, not_ids=not_ids)


def by_chip_uuid(word: str) -> SelectorKeys:
    return SelectorKeys(ids=(f"hami.io/use-{word}-uuid",), not_ids=(f"hami.io/no-use-{word}-uuid",))
