"""Takes the simulated nodes' pods through the kubelet's admission, start and deletion."""

import datetime
import json
from dataclasses import dataclass, field

from tonnage.kube.client import Kube, KubeError
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation import status
from tonnage_cli.simulation.formats import AllocationError
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.plugin import DevicePlugin, PluginSpec

ENV = "tonnage.io/simulated-env"
HOLD = "tonnage.io/simulated-hold"


@dataclass
class _Admission:
    variables: dict[str, dict[str, str]] = field(default_factory=dict)
    failure: str | None = None


class PodRunner:
    """Does to a pod's API object what a kubelet would, without running any container."""

    def __init__(self, kube: Kube, plugins: list[PluginSpec]) -> None:
        self._kube = kube
        self._plugins = plugins
        # Allocate consumes what it reads, so it runs once per pod however often a report is retried.
        self._admissions: dict[str, _Admission] = {}

    async def advance(self, pod: Pod) -> None:
        """Take the pod's next step: allocate its devices, report it as started, or finish its deletion.

        If the pod has changed since this copy was read, a write of its status fails with 409.
        """
        hold = pod.metadata.annotations.get(HOLD)
        if pod.metadata.deletion_timestamp:
            if hold != "terminating":
                await self._remove(pod)
        elif pod.status.phase == "Pending":
            await self._start(pod, held=hold == "init" and bool(pod.spec.init_containers))

    def forget(self, uid: str) -> None:
        """Drop what is remembered of a pod that has been deleted."""
        self._admissions.pop(uid, None)

    async def _start(self, pod: Pod, held: bool) -> None:
        if pod.status.start_time:
            if not held:
                await self._report(pod, status.running(pod, _now()))
            return
        if pod.metadata.uid not in self._admissions:
            self._admissions[pod.metadata.uid] = await self._admit(pod)
        admission = self._admissions[pod.metadata.uid]
        if admission.failure:
            await self._report(pod, status.rejected(admission.failure, _now()))
            return
        if admission.variables:
            record = {"uid": pod.metadata.uid, "annotations": {ENV: json.dumps(admission.variables)}}
            pod = await self._kube.patch(pod.path, {"metadata": record}, Pod)
            if pod.ended or pod.status.start_time:
                return
        await self._report(pod, (status.initializing if held else status.running)(pod, _now()))

    async def _admit(self, pod: Pod) -> _Admission:
        admission = _Admission()
        try:
            for container in pod.spec.init_containers + pod.spec.containers:
                for spec in self._plugins:
                    if count := _card_count(container.resources.limits.get(spec.resource, "0")):
                        variables = await DevicePlugin(self._kube, pod.spec.node_name, spec).allocate(count)
                        admission.variables.setdefault(container.name, {}).update(variables)
        except (AllocationError, KubeError) as error:
            return _Admission(failure=str(error))
        return admission

    async def _remove(self, pod: Pod) -> None:
        if not pod.ended:
            await self._report(pod, status.stopped(pod, _now()))
        else:
            await self._kube.delete(
                pod.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            )

    async def _report(self, pod: Pod, new: Manifest) -> None:
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": new}
        await self._kube.patch(f"{pod.path}/status", patch, Pod)


def _card_count(quantity: str) -> int:
    if not quantity.isdecimal():  # The API server writes 1000 as 1k.
        raise AllocationError(f"no node has {quantity} cards")
    return int(quantity)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
