"""A model of the API server's objects: versions, preconditions, Bindings, and a history for watches."""

from dataclasses import dataclass

KINDS = (
    *("nodes", "pods", "resourcequotas", "leases"),
    *("namespaces", "persistentvolumeclaims", "persistentvolumes", "storageclasses"),
    *("jobs", "poddisruptionbudgets", "queues"),
)


class Refusal(Exception):
    def __init__(self, status, message, **details):
        self.status, self.message, self.details = status, message, details


@dataclass(frozen=True, slots=True)
class Write:
    version: int
    kind: str
    old: dict | None
    new: dict | None
    actor: str


def key_of(item):
    return item["metadata"].get("namespace", ""), item["metadata"]["name"]


def uid_of(item):
    return item["metadata"]["uid"]


def notes_of(item):
    return item["metadata"].get("annotations", {})


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_gated(pod):
    return "schedulingGates" in pod["spec"]


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def merged(old, patch):
    """Objects are never changed in place, so the history needs no copies."""
    new = dict(old)
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = merged(new.get(key, {}), value) if isinstance(value, dict) else value
    return new


def patched(patch, old):
    _require(old, patch.get("metadata", {}), wrong_uid=422)
    return merged(old, patch)


def bound(binding, old):
    _require(old, meta := binding["metadata"], wrong_uid=409)
    if old["spec"].get("nodeName") or "deletionTimestamp" in old["metadata"]:
        raise Refusal(409, "the pod is bound, or is being deleted")
    if is_gated(old):
        raise Refusal(409, "the pod has a scheduling gate")
    node = binding["target"]["name"]
    return merged(old, {"metadata": {"annotations": meta.get("annotations", {})}, "spec": {"nodeName": node}})


def _require(old, meta, wrong_uid):
    if meta.get("uid") not in (None, uid_of(old)):
        raise Refusal(wrong_uid, "the UID differs")
    if meta.get("resourceVersion") not in (None, "", old["metadata"]["resourceVersion"]):
        raise Refusal(409, "the object has been modified")


class Store:
    def __init__(self, timestamp):
        self.timestamp = timestamp
        self.objects = {kind: {} for kind in KINDS}
        self.history = []
        self.compacted = 0
        self.listeners = []
        self.admit = lambda pod: pod

    @property
    def version(self):
        return len(self.history)

    def get(self, kind, key):
        if (item := self.objects[kind].get(key)) is None:
            raise Refusal(404, f"{kind} {key[1]} not found", kind=kind, name=key[1])
        return item

    def current(self, pod):
        """That very pod, or None."""
        found = self.objects["pods"].get(key_of(pod))
        return found if found and uid_of(found) == uid_of(pod) else None

    def as_of(self, kind, version):
        latest = {key_of(w.new or w.old): w.new for w in self.history[:version] if w.kind == kind}
        return {key: item for key, item in latest.items() if item}

    def create(self, kind, item, actor):
        if key_of(item) in self.objects[kind]:
            raise Refusal(409, "it already exists")
        item = self.admit(item) if kind == "pods" else item
        meta = {"uid": f"u{self.version + 1}", "creationTimestamp": self.timestamp()}
        return self._write(kind, None, merged(item, {"metadata": meta}), actor)

    def patch(self, kind, key, patch, actor):
        old = self.get(kind, key)
        return old if (new := patched(patch, old)) == old else self._write(kind, old, new, actor)

    def bind(self, key, binding, actor):
        old = self.get("pods", key)
        return self._write("pods", old, bound(binding, old), actor)

    def delete(self, kind, key, actor):
        self._write(kind, self.get(kind, key), None, actor)

    def _write(self, kind, old, new, actor):
        version = self.version + 1
        if new is None:
            del self.objects[kind][key_of(old)]
        else:
            new = self.objects[kind][key_of(new)] = at_version(new, version)
        self.history.append(write := Write(version, kind, old, new, actor))
        for listener in list(self.listeners):
            listener(write)
        return new


def at_version(item, version):
    return merged(item, {"metadata": {"resourceVersion": str(version)}})
