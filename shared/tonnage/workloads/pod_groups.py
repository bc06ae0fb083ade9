"""Reads the objects that exist only to declare a group: three kinds of PodGroup, and a Workload."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import LabelSelector
from tonnage.model.gang import MAX_GANG, Segment, controller_digest, label_key, owner_digest
from tonnage.model.labels import requirements_of, selects
from tonnage.model.objects import Metadata
from tonnage.workloads import objects
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.objects import CustomObject, Lookup, Spec
from tonnage.workloads.pods import gang_name_of

_Count = Annotated[int, Meta(ge=0, le=MAX_GANG)]
_HOST = "kubernetes.io/hostname"
_SWITCHES = tuple(f"fabric.topograph.run/tier-{tier}" for tier in range(8))
_SWITCH_NAMES = dict(zip(("leaf", "spine", "core"), _SWITCHES, strict=False))


class _PluginsSpec(Spec, frozen=True):
    min_member: _Count = 0


class _NetworkTopology(Spec, frozen=True):
    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Annotated[int, Meta(ge=0)] | None = None
    highest_tier_name: str = ""


class _SubGroups(Spec, frozen=True):
    name: str = ""
    sub_group_size: _Count = 0
    min_sub_groups: _Count = 0
    label_selector: LabelSelector = field(default_factory=LabelSelector)
    match_label_keys: tuple[str, ...] = ()
    network_topology: _NetworkTopology | None = None


class _VolcanoSpec(_PluginsSpec, frozen=True):
    min_task_member: dict[str, _Count] = {}
    network_topology: _NetworkTopology | None = None
    sub_group_policy: tuple[_SubGroups, ...] = ()


class _GangPolicy(Spec, frozen=True):
    min_count: _Count


class _Policy(Spec, frozen=True):
    gang: _GangPolicy | None = None


class _TopologyKey(Spec, frozen=True):
    key: str


class _Constraints(Spec, frozen=True):
    topology: Annotated[tuple[_TopologyKey, ...], Meta(max_length=1)] = ()


class _KubernetesSpec(Spec, frozen=True):
    scheduling_policy: _Policy
    scheduling_constraints: _Constraints | None = None
    parent_composite_pod_group_name: str | None = None


class _NamedGroup(Spec, frozen=True):
    name: str
    policy: _Policy


class _WorkloadSpec(Spec, frozen=True):
    pod_groups: tuple[_NamedGroup, ...] = ()


class PodGroup(Struct, frozen=True):
    """What a group's object declares, and the object's annotations."""

    declaration: Declaration
    annotations: Mapping[str, str]


def read_pod_group(
    pod: Metadata, groups: Mapping[str, Group], lookup: Lookup, tiers: Sequence[str]
) -> PodGroup | None:
    """Return the first of a pod's `groups` whose object exists. `tiers` is the setting `gangs.tiers`."""
    for source, kind, read in _SOURCES:
        if (group := groups.get(source)) and (found := lookup.wait_for(kind, group.name)):
            # A PodGroup that a person wrote may serve one Job after another, and each is a gang of its own.
            job = next(iter(found.metadata.owner_references), None)
            owner = owner_digest(job.uid, *group.details) if job else controller_digest(pod)
            blank = Declaration(gang_name_of(group), owner, 1, group, sole_owner=job is not None)
            return PodGroup(read(found, blank, pod, tiers), found.metadata.annotations)
    return None


def _plugins(found: CustomObject, blank: Declaration, _: Metadata, __: Sequence[str]) -> Declaration:
    return replace(blank, size=found.read(_PluginsSpec, "PodGroup").min_member)


def _volcano(found: CustomObject, blank: Declaration, pod: Metadata, tiers: Sequence[str]) -> Declaration:
    spec, where = found.read(_VolcanoSpec, "PodGroup"), f"PodGroup {found.metadata.name}'s spec"
    in_sub_groups = sum(each.sub_group_size * each.min_sub_groups for each in spec.sub_group_policy)
    # Volcano passes over the tasks' minimums where `minMember` is too small for them all.
    tasks = {} if 0 < spec.min_member < sum(spec.min_task_member.values()) else spec.min_task_member
    declared = replace(
        blank,
        size=max(spec.min_member, sum(tasks.values()), in_sub_groups),
        task_minimums=tuple(sorted(tasks.items())),
        segments=tuple(_sub_group(spec.sub_group_policy, pod, tiers, f"{where}.subGroupPolicy")),
    )
    if (wanted := spec.network_topology) is None:
        return declared
    key = _tier(wanted, tiers, f"{where}.networkTopology")
    return replace(declared, required=key) if wanted.mode == "hard" else replace(declared, preferred=key)


def _sub_group(
    policies: Sequence[_SubGroups], pod: Metadata, tiers: Sequence[str], where: str
) -> Iterator[Segment]:
    """Yield the pod's sub-group, if that must stay within one domain."""
    own = (each for each in policies if selects(requirements_of(each.label_selector), pod.labels))
    if (policy := next(own, None)) and (wanted := policy.network_topology) and wanted.mode == "hard":
        name = "/".join((policy.name, *(pod.labels.get(key, "") for key in policy.match_label_keys)))
        yield Segment(_tier(wanted, tiers, f"{where}.networkTopology"), name, policy.sub_group_size)


def _tier(wanted: _NetworkTopology, tiers: Sequence[str], where: str) -> str:
    """Return the node label for one of Volcano's tiers, of which 1 is the narrowest above a node."""
    levels = [tier for tier in tiers if tier != _HOST] or _SWITCHES
    if name := wanted.highest_tier_name:
        by_name = {each: key for key in (_HOST, *levels) for each in (key, key.rpartition("/")[2])}
        if key := by_name.get(name) or (not tiers and _SWITCH_NAMES.get(name)):
            return key
        raise Invalid(
            f"{where}.highestTierName is {quoted(name)}, which is no tier; see the setting gangs.tiers"
        )
    number = 1 if wanted.highest_tier_allowed is None else wanted.highest_tier_allowed
    if number > len(levels):
        raise Invalid(f"{where}.highestTierAllowed is {number}, and there are only {len(levels)} tiers")
    return (_HOST, *levels)[number]


def _kubernetes(found: CustomObject, blank: Declaration, _: Metadata, __: Sequence[str]) -> Declaration:
    spec, where = found.read(_KubernetesSpec, "PodGroup"), f"PodGroup {found.metadata.name}'s spec"
    if spec.parent_composite_pod_group_name:
        raise Invalid(f"{where}.parentCompositePodGroupName is set, and groups of groups are not supported")
    levels = spec.scheduling_constraints.topology if spec.scheduling_constraints else ()
    required = label_key(levels[0].key, f"{where}.schedulingConstraints.topology") if levels else ""
    return replace(blank, size=_min_count(spec.scheduling_policy), required=required)


def _workload(found: CustomObject, blank: Declaration, _: Metadata, __: Sequence[str]) -> Declaration:
    workload, name = blank.group.name, blank.group.details[0]
    for group in found.read(_WorkloadSpec, "Workload").pod_groups:
        if group.name == name:
            return replace(blank, size=_min_count(group.policy))
    raise Invalid(f"spec.workloadRef.podGroup is {quoted(name)}, which Workload {workload} does not have")


def _min_count(policy: _Policy) -> int:
    return policy.gang.min_count if policy.gang else 1


_SOURCES = (
    ("kubernetes", objects.KUBERNETES_GROUP, _kubernetes),
    ("workload", objects.KUBERNETES_WORKLOAD, _workload),
    ("volcano", objects.VOLCANO_GROUP, _volcano),
    ("scheduler-plugins", objects.PLUGINS_GROUP, _plugins),
)
