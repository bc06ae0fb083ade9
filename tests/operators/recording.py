"""Keeps what a controller made, so that tests/unit/workloads can read it without a server."""

import json
import os
from contextlib import suppress
from pathlib import Path

from tonnage.kube.client import Rejected

FOLDER = Path(__file__).parents[1] / "unit" / "workloads" / "recordings"
POD_GROUPS = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
METADATA = "name", "namespace", "uid", "creationTimestamp", "labels", "annotations", "ownerReferences"
# What Tonnage, the stand-in kubelet and kubectl write.
WRITTEN = (
    *("hami.io/vgpu-", "hami.io/bind-", "kubectl.kubernetes.io/", "tonnage.io/simulated-"),
    *("tonnage.io/gang-seat", "tonnage.io/gang-owners", "tonnage.io/granted-scope"),
    *("tonnage.io/gang-member", "tonnage.io/settled", "tonnage.io/woken"),
)
# Bulky parts of a pod's spec, which have no bearing on its gang or its place.
NOISE = {
    *("args", "command", "env", "ports", "livenessProbe", "readinessProbe", "volumes", "volumeMounts"),
    *("imagePullPolicy", "terminationMessagePath", "terminationMessagePolicy"),
}


async def record(world, scenario):
    """With RECORD=1, writes the namespace's pods, all their owners, and its PodGroups."""
    if os.environ.get("RECORD") != "1":
        return
    found = {p["metadata"]["uid"]: {"apiVersion": "v1", "kind": "Pod"} | p for p in await world.pods()}
    for version in POD_GROUPS:
        with suppress(Rejected):  # Its CRD is not installed.
            groups = await world.kube.get(f"/apis/{version}/namespaces/{world.namespace}/podgroups", dict)
            found |= {group["metadata"]["uid"]: group for group in groups["items"]}
    while missing := [owner for owner in _owners(found.values()) if owner["uid"] not in found]:
        owner = missing[0]
        path = f"/apis/{owner['apiVersion']}/namespaces/{world.namespace}/{owner['kind'].lower()}s"
        found[owner["uid"]] = await world.kube.get(f"{path}/{owner['name']}", dict)
    lines = ",\n".join(json.dumps(_trimmed(each), separators=(",", ":")) for each in found.values())
    text = '{"objects": [\n' + lines.replace(world.namespace, "ml") + "\n]}\n"
    (FOLDER / f"{scenario}.json").write_text(text)


def _owners(objects):
    return [owner for each in objects for owner in each["metadata"].get("ownerReferences", ())]


def _without_noise(value):
    if isinstance(value, dict):
        return {key: _without_noise(each) for key, each in value.items() if key not in NOISE}
    return list(map(_without_noise, value)) if isinstance(value, list) else value


def _trimmed(whole):
    metadata = {key: whole["metadata"][key] for key in METADATA if key in whole["metadata"]}
    for part in metadata.keys() & {"labels", "annotations"}:
        metadata[part] = {key: value for key, value in metadata[part].items() if not key.startswith(WRITTEN)}
    kept = {"apiVersion": whole["apiVersion"], "kind": whole["kind"], "metadata": metadata}
    if whole["kind"] != "Pod":
        return kept | {"spec": _without_noise(whole["spec"])}
    status = whole["status"]
    ready = [
        {"type": "Ready", "status": c["status"]} for c in status.get("conditions", ()) if c["type"] == "Ready"
    ]
    return kept | {
        "spec": _without_noise(whole["spec"]),
        "status": {"phase": status["phase"], "conditions": ready},
    }
