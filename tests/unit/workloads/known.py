"""Objects that are all known at once, as the `Lookup` through which pods are read."""

import msgspec

from tests.builders import gpu, pod_json
from tonnage.model.full_objects import FullPod
from tonnage.workloads.reading import Reader


class Known:
    def __init__(self, tiers=()):
        self._objects, self.reader = {}, Reader(self, tiers)

    def add(self, kind, name, spec, *, status=None, **metadata):
        written = {"metadata": {"name": name, "uid": name} | metadata, "spec": spec, "status": status or {}}
        self._objects[kind, name] = msgspec.json.decode(msgspec.json.encode(written), type=kind.type)
        return self

    def get(self, kind, name, uid=""):
        return self._objects.get((kind, name))

    wait_for = get

    def read(self, pod):
        return self.reader.declaration(pod)

    def later(self, pod):
        return [made.pod for made, own in self.reader.later_members(pod, self.read(pod)) if own]


def made_pod(name="p", app=None, *, owner=None, spec=None, **metadata):
    """`owner` is its controller's kind and name."""
    owners = [{"kind": owner[0], "name": owner[1], "uid": owner[1], "controller": True}] if owner else []
    written = pod_json(app or gpu(1000), name=name, ownerReferences=owners, **metadata)
    written["spec"] |= spec or {}
    return msgspec.convert(written, FullPod)
