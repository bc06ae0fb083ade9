"""Labels each bound pod with its node, for HAMi's monitor. The API server drops a Binding's labels."""

import asyncio
from functools import partial

import stamina
import structlog

from tonnage.kube.client import METADATA, Kube, KubeError, Unanswered, pod_path
from tonnage.kube.informer import Handlers, Informer
from tonnage.model import keys
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.objects import KubeObject, Metadata
from tonnage.runtime.work_queue import WorkQueue

log = structlog.get_logger()

_MAX_LABEL = 63
_MAX_PODS = 50_000
_GRACE_SECONDS = 3.0


def node_label(node: str) -> dict[str, str]:
    """Return the label that names a pod's node, or none if the name is too long to be a label's value."""
    return {keys.ASSIGNED_NODE: node} if len(node) <= _MAX_LABEL else {}


class PodLabeler:
    """Labels the pods that this process binds, and any bound pod that another process has missed."""

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._work = WorkQueue("labels", limit=_MAX_PODS, workers=4, expected=KubeError)
        self._unlabeled: BoundedDict[str, tuple[Metadata, dict[str, str]]] = BoundedDict(_MAX_PODS)

    def label_later(self, pod: Metadata, node: str) -> None:
        """Queue the labelling of a pod that has just been bound."""
        if labels := node_label(node):
            self._work.add(partial(self._patch, Metadata(pod.name, pod.namespace, pod.uid), labels))

    async def run(self) -> None:
        """Label pods until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for part in (self._work.run, self._find_missed, self._label_missed):
                tasks.create_task(part())

    async def _find_missed(self) -> None:
        """Watch for bound pods that lack the label.

        A Binding may land after its bind gave up, and a process may stop before it labels.
        """
        query = {"labelSelector": f"!{keys.ASSIGNED_NODE}", "fieldSelector": "spec.nodeName!="}
        handlers: Handlers[KubeObject] = Handlers(
            on_update=lambda pod: self._on_unlabeled(pod.metadata),
            on_delete=lambda uid, _: self._unlabeled.pop(uid, None),
            known_keys=self._unlabeled.keys,
        )
        await Informer(self._kube, "/api/v1/pods", KubeObject, query, metadata_only=True).run(handlers)

    def _on_unlabeled(self, pod: Metadata) -> None:
        if (node := pod.annotations.get(keys.ASSIGNED_NODE)) and (labels := node_label(node)):
            self._unlabeled[pod.uid] = Metadata(pod.name, pod.namespace, pod.uid), labels

    async def _label_missed(self) -> None:
        """Label the missed pods after a pause, since the process that bound a pod is usually about to."""
        while True:
            uids = list(self._unlabeled)
            await asyncio.sleep(_GRACE_SECONDS)
            for uid in uids:
                if entry := self._unlabeled.pop(uid, None):
                    pod, labels = entry
                    try:
                        await self._patch(pod, labels)
                    except KubeError as error:
                        log.warning("pod not labelled", pod=pod.name, error=str(error))

    async def _patch(self, pod: Metadata, labels: dict[str, str]) -> None:
        patch = {"metadata": {"uid": pod.uid, "labels": labels}}
        async for attempt in stamina.retry_context(Unanswered, attempts=8, timeout=120):
            with attempt:
                await self._kube.patch(
                    pod_path(pod.namespace, pod.name), patch, KubeObject, accept=METADATA, background=True
                )
