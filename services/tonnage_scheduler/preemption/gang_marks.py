"""Records in Kubernetes that a gang is being evicted, so that any scheduler can finish what another began.

Every member is marked with the UID of the one that will be evicted first, before that one is. So the marks
condemn nobody until a member is really lost, however few of them were written.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from tonnage.deviceplugin.gang_annotations import write_eviction
from tonnage.kube.client import METADATA, Absent, Kube, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.gang import GangEviction
from tonnage.model.objects import KubeObject


async def mark(kube: Kube, members: Sequence[Claim], preemptor: str) -> None:
    """Mark all of a gang's members. The caller must then evict `members[0]` before any other."""
    text = write_eviction(GangEviction(members[0].uid, preemptor))
    for member in members:
        await annotate(kube, member, {keys.GANG_EVICTION: text})


async def unmark(kube: Kube, member: Claim) -> None:
    """Take the mark off a member whose gang is not being evicted after all."""
    await annotate(kube, member, {keys.GANG_EVICTION: None})


async def annotate(kube: Kube, pod: Claim, annotations: Mapping[str, str | None]) -> None:
    """Set a pod's annotations, or with None remove them. A pod that has gone needs neither."""
    with suppress(Absent):
        patch = annotation_patch(pod.uid, annotations)
        await kube.patch(pod_path(pod.namespace, pod.name), patch, KubeObject, accept=METADATA)
