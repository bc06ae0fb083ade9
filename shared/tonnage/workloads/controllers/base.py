"""What is asked of every kind of controller, and how a pod that it has yet to make is imagined."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha1

from msgspec.structs import replace

from tonnage.model.full_objects import (
    Affinity,
    AffinityTerm,
    FullPod,
    FullPodStatus,
    LabelSelector,
    Requirement,
)
from tonnage.model.keys import GANG
from tonnage.scheduling.kubernetes.creation import with_defaults
from tonnage.workloads import keys
from tonnage.workloads.declaration import Declaration, Group
from tonnage.workloads.pods import index_of

# An operator writes these on all the pods of a group alike, or a `Controller` replaces them.
_SHARED_PREFIXES = "scheduling.", keys.LWS, keys.JOBSET, keys.KUBEFLOW, keys.KUEUE_GROUP


@dataclass(frozen=True)
class LaterPod:
    """A pod that its controller makes only once others run, as it will be."""

    pod: FullPod
    # Pods of one batch are made together, so once one exists the rest are on their way.
    batch: Hashable


@dataclass(frozen=True)
class Controller(ABC):
    """A controller, as one of its pods sees it. `group` is the pods that it manages together."""

    pod: FullPod
    group: Group
    annotations: Mapping[str, str]

    @abstractmethod
    def declaration(self) -> Declaration:
        """Return the gang that the controller's pods form, if they are meant to be one."""

    def refine(self, declared: Declaration) -> Declaration:
        """Return a declaration from any source, with what the controller adds to it."""
        return declared

    def later_pods(self, gang: Group) -> Iterator[LaterPod]:
        """Yield the pods that are made only once others run, in order, whether or not they now exist.

        Those that cannot be of the group `gang` may be left out.
        """
        return iter(())

    @property
    def segment_size(self) -> int:
        """The size of a segment, for a pod that asks for segments and states none. It is 0 if unknown."""
        return 0

    def segment_number(self, size: int) -> int | None:
        """Return which of its role's segments of this size the pod is in, or None if it has no number."""
        index = index_of(self.pod.metadata)
        return None if index is None else index // size


def imagined_pod(
    template: FullPod, sibling: FullPod, name: str, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> FullPod:
    """Return the pod that a template will give. An existing pod of its job shows what admission adds."""

    def shared(values: Mapping[str, str]) -> dict[str, str]:
        return {
            key: value for key, value in values.items() if key.startswith(_SHARED_PREFIXES) or key == GANG
        }

    meta, spec = sibling.metadata, sibling.spec
    own_meta = replace(
        meta,
        name=name,
        deletion_timestamp=None,
        uid=f"later/{meta.namespace}/{name}",
        labels=shared(meta.labels) | template.metadata.labels | dict(labels),
        annotations=shared(meta.annotations) | template.metadata.annotations | dict(annotations),
    )
    unranked = replace(template.spec, priority_class_name="", priority=0, preemption_policy=None)
    own = with_defaults(FullPod(own_meta, unranked, FullPodStatus()), (), ())
    own_spec = replace(
        own.spec,
        node_name="",
        scheduler_name=spec.scheduler_name,
        priority=spec.priority,
        priority_class_name=spec.priority_class_name,
        preemption_policy=spec.preemption_policy,
        overhead=spec.overhead,
        tolerations=tuple(dict.fromkeys((*(own.spec.tolerations or ()), *(spec.tolerations or ())))),
        # Claims that are made for each pod do not exist yet.
        volumes=tuple(volume for volume in own.spec.volumes or () if volume.ephemeral is None),
    )
    return replace(own, spec=own_spec)


def alone_in_domain(pod: FullPod, label: str, topology_key: str) -> FullPod:
    """Return a pod that shuns the domains of pods with another value of its `label`."""
    others = Requirement(label, "Exists"), Requirement(label, "NotIn", (pod.metadata.labels[label],))
    term = AffinityTerm(topology_key, LabelSelector(match_expressions=others))
    shunned = Affinity(pod.spec.preferred("podAntiAffinity"), (*pod.spec.terms("podAntiAffinity"), term))
    return replace(
        pod, spec=replace(pod.spec, affinity=(pod.spec.affinity or {}) | {"podAntiAffinity": shunned})
    )


def hashed_key(scope: str, name: str) -> str:
    """Return the label value by which JobSet and LeaderWorkerSet know a Job or a sub-group."""
    return sha1(f"{scope}/{name}".encode(), usedforsecurity=False).hexdigest()
