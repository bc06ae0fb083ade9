"""Runs the demo: replicas meet a quota, a gang starts, another preempts, and a queue reclaims cards."""

import asyncio
import shutil
import tempfile
from functools import partial
from pathlib import Path

from tonnage.kube.client import Kube, KubeError
from tonnage_cli.cluster import administer, create, wait_for, wait_for_namespace
from tonnage_cli.demo.checks import matches_quota
from tonnage_cli.demo.gang import NODES, run_gang_steps
from tonnage_cli.demo.sharing import run_sharing_steps
from tonnage_cli.demo.snapshot import QUOTA_KEY, Snapshot, take_snapshot, topology_paths
from tonnage_cli.demo.urgent import run_urgent_steps
from tonnage_cli.demo.view import heading, show, show_topology_paths
from tonnage_cli.errors import CommandError
from tonnage_cli.manifests import Manifest
from tonnage_cli.stack.control import running_stack

# With the default, the replicas beyond the quota would be denied, and not wait.
SETTINGS = "admission: {overQuota: wait}\n"
# This turns preemption on too.
_QUEUES = "queues: {enabled: true}\n"

_NAMESPACE = "demo"
_REPLICAS = 5
_ALLOWED_AT_FIRST = 2
_MEMORY = 8000
_CORES = 30


def run_demo() -> None:
    """Run every step on a stack in a temporary folder, which is kept only if a step fails."""
    folder = Path(tempfile.mkdtemp(prefix="tonnage-demo-"))
    keep_logs = False
    try:
        config = folder / "settings.yaml"
        config.write_text(SETTINGS + _QUEUES)
        heading("1. Start Kubernetes, NATS and Tonnage on this machine, with simulated GPU nodes")
        with running_stack(folder, nodes=NODES, config=config) as stack:
            end = asyncio.run(run_quota_steps(stack.kubeconfig))
            asyncio.run(run_gang_steps(stack.kubeconfig, end))
            asyncio.run(run_urgent_steps(stack.kubeconfig))
            asyncio.run(run_sharing_steps(stack.kubeconfig))
            heading("10. Stop the stack and remove its files")
    except (CommandError, KubeError) as error:
        keep_logs = (folder / "logs").exists()
        raise CommandError(
            f"{error}; the logs are kept in {folder / 'logs'}" if keep_logs else str(error)
        ) from error
    finally:
        if not keep_logs:
            shutil.rmtree(folder)


async def run_quota_steps(kubeconfig: Path) -> Snapshot:
    """Create more replicas than a quota allows, raise the quota, and return the final snapshot.

    This works on any stack with `SETTINGS` and simulated nodes. It raises `CommandError` if a step goes
    wrong.
    """
    async with administer(kubeconfig) as kube:
        show_topology_paths(
            await wait_for("the topology service to label the nodes", partial(topology_paths, kube))
        )

        heading(
            f"2. Ask for {_REPLICAS} replicas of {_MEMORY} MiB each, under a quota for {_ALLOWED_AT_FIRST}"
        )
        await create(kube, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _NAMESPACE}})
        await create(kube, _quota(_ALLOWED_AT_FIRST))
        await wait_for_namespace(kube, _NAMESPACE)
        await create(kube, _deployment())
        show(await _wait_for_running(kube, _ALLOWED_AT_FIRST))

        heading(f"3. Raise the quota to cover all {_REPLICAS}")
        await kube.patch(f"/api/v1/namespaces/{_NAMESPACE}/resourcequotas/gpu", _quota(_REPLICAS), Manifest)
        show(end := await _wait_for_running(kube, _REPLICAS))
        return end


async def _wait_for_running(kube: Kube, running: int) -> Snapshot:
    waiting = _REPLICAS - running

    async def check() -> Snapshot | None:
        snapshot = await take_snapshot(kube, _NAMESPACE)
        return (
            snapshot
            if matches_quota(snapshot, running=running, waiting=waiting, memory_each=_MEMORY)
            else None
        )

    try:
        return await wait_for(f"{running} pods to run and {waiting} to wait for quota", check)
    except CommandError:
        show(await take_snapshot(kube, _NAMESPACE))
        raise


def _quota(pods: int) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "gpu", "namespace": _NAMESPACE},
        "spec": {"hard": {QUOTA_KEY: pods * _MEMORY}},
    }


def _deployment() -> Manifest:
    labels = {"app": "inference"}
    limits = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": _MEMORY, "nvidia.com/gpucores": _CORES}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "inference", "namespace": _NAMESPACE},
        "spec": {
            "replicas": _REPLICAS,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels, "annotations": {"hami.io/gpu-scheduler-policy": "binpack"}},
                "spec": {
                    "containers": [{"name": "model", "image": "model", "resources": {"limits": limits}}]
                },
            },
        },
    }
