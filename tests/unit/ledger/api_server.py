"""A model of the API server: versioned objects, Bindings with preconditions, and watches that lag."""

from collections import deque
from copy import deepcopy
from dataclasses import dataclass

import msgspec

from tests.builders import ALLOCATED
from tonnage.ledger.observations import Gone, Relisted, Seen
from tonnage.model.objects import Node, Pod, ResourceQuota

KINDS = (Node, Pod, ResourceQuota)


@dataclass(frozen=True)
class Binding:
    uid: str
    version: int
    node: str
    devices: str


def key(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def version(item):
    return int(item["metadata"]["resourceVersion"])


def ended(pod):
    return pod["status"].get("phase") in ("Succeeded", "Failed")


class ApiServer:
    def __init__(self):
        self.version = 0
        self.objects = {kind: {} for kind in KINDS}
        # Each notice waits here with all objects of its kind as they were then.
        self.watches = {kind: deque() for kind in KINDS}
        # By pod UID: the Binding that landed, whatever has happened to its annotations since.
        self.landed = {}

    @property
    def pods(self):
        return {pod["metadata"]["uid"]: pod for pod in self.objects[Pod].values()}

    def store(self, kind, item):
        self.version += 1
        item["metadata"]["resourceVersion"] = str(self.version)
        self.objects[kind][key(item)] = item
        return self._notify(kind, Seen(msgspec.convert(item, kind)))

    def patch(self, pod, *, status=(), annotations=(), **metadata):
        """An annotation set to None is removed."""
        pod = deepcopy(pod)
        pod["status"].update(status)
        merged = pod["metadata"]["annotations"] | dict(annotations)
        pod["metadata"].update(metadata, annotations={k: v for k, v in merged.items() if v is not None})
        return self.store(Pod, pod)

    def delete(self, kind, name):
        if (item := self.objects[kind].pop(name, None)) is not None:
            self.version += 1
            self._notify(kind, Gone(msgspec.convert(item, kind)))

    def relist(self, kind):
        """The watch breaks: what it had not delivered is lost, and a list takes its place."""
        self.watches[kind].clear()
        items = [msgspec.convert(item, kind) for item in self.objects[kind].values()]
        self._notify(kind, Relisted(kind, items, self.version))

    def would_accept(self, binding):
        pod = self.pods.get(binding.uid)
        return (
            pod is not None
            and version(pod) == binding.version
            and not pod["spec"]["nodeName"]
            and "deletionTimestamp" not in pod["metadata"]
        )

    def bind(self, binding):
        if not self.would_accept(binding):
            return False
        pod = self.pods[binding.uid]
        self.landed[binding.uid] = binding
        placed = pod | {"spec": pod["spec"] | {"nodeName": binding.node}}
        self.patch(placed, annotations={ALLOCATED: binding.devices})
        return True

    def settle(self, named):
        """Patches whichever pod has that name, and returns the evidence in the reply."""
        pod = self.objects[Pod].get((named.namespace, named.name))
        gone = [Gone(Pod(named))] if pod is None or pod["metadata"]["uid"] != named.uid else []
        return gone if pod is None else [*gone, self.patch(pod)]

    def _notify(self, kind, notice):
        self.watches[kind].append((notice, list(self.objects[kind].values())))
        return notice
