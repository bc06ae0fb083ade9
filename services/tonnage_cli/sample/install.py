"""Fills a stack that has the sample's fleet with the sample's teams and work."""

import json
from collections.abc import Sequence

from msgspec import Raw, Struct

from tonnage.kube.client import Kube
from tonnage.runtime.settings import Settings
from tonnage_cli.cluster import create, wait_for, wait_for_namespace
from tonnage_cli.manifests import NAMESPACE, Manifest
from tonnage_cli.sample import contents
from tonnage_cli.sample.history import past_records
from tonnage_cli.sample.work import Work
from tonnage_cli.simulation.nodes import REGISTER
from tonnage_view.usage.store import Store

_ROUND_SECONDS = 180


class _Pods(Struct):
    items: list[Raw]


async def install_sample(kube: Kube, settings: Settings) -> None:
    """Create it all, and return once the work that fits is running and the rest has its pods."""
    await _spoil_nodes(kube)
    for manifest in _teams(settings):
        await create(kube, manifest)
    for works in contents.ROUNDS:
        await _start(kube, settings, works, "Running")
    await _start(kube, settings, contents.WAITING, "Pending")
    await _add_history(kube)


async def _spoil_nodes(kube: Kube) -> None:
    await kube.patch(f"/api/v1/nodes/{contents.CORDONED_NODE}", {"spec": {"unschedulable": True}}, Manifest)
    path = f"/api/v1/nodes/{contents.NODE_WITH_A_FAILED_CARD}"
    cards = json.loads((await kube.get(path, Manifest))["metadata"]["annotations"][REGISTER])
    cards[-1]["health"] = False
    await kube.patch(path, {"metadata": {"annotations": {REGISTER: json.dumps(cards)}}}, Manifest)


def _teams(settings: Settings) -> list[Manifest]:
    """Return the namespaces, Queues and ResourceQuotas."""
    manifests: list[Manifest] = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team}} for team in contents.TEAMS
    ]
    for name, spec in contents.QUEUES.items():
        own = {"namespaces": [name]} if name in contents.TEAMS else {}
        queue = {"apiVersion": "tonnage.io/v1", "kind": "Queue", "metadata": {"name": name}}
        manifests.append(queue | {"spec": spec | own})
    for team, memory in contents.MEMORY_QUOTAS.items():
        quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "gpu", "namespace": team}}
        manifests.append(
            quota | {"spec": {"hard": {f"limits.{settings.nvidia.resource_memory_name}": memory}}}
        )
    return manifests


async def _start(kube: Kube, settings: Settings, works: Sequence[Work], phase: str) -> None:
    """Create the workloads, and wait until all their pods are in this phase."""
    for work in works:
        await wait_for_namespace(kube, work.team)
        await create(kube, work.manifest(settings))
    names = ",".join(work.name for work in works)
    query = {"labelSelector": f"app in ({names})", "fieldSelector": f"status.phase={phase}"}

    async def all_there() -> bool | None:
        return len((await kube.get("/api/v1/pods", _Pods, query)).items) >= sum(w.pods for w in works) or None

    await wait_for(f"the pods of {names} to be {phase}", all_there, _ROUND_SECONDS)


async def _add_history(kube: Kube) -> None:
    """Store the past days' usage, once the view has begun its own records, which it would else continue."""
    store = Store(kube, NAMESPACE)

    async def first_day() -> int | None:
        return next((record.day for record in await store.list()), None)

    for record in past_records(await wait_for("the view to record usage", first_day)):
        await kube.post(f"/api/v1/namespaces/{NAMESPACE}/configmaps", record, Manifest)
