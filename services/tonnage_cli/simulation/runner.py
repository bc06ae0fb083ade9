"""Takes the simulated nodes' pods through the kubelet's admission, start, run and deletion."""

import json
import time
import zlib
from dataclasses import dataclass, field

from tonnage.kube.client import Kube, KubeError
from tonnage.model.errors import Invalid
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation import lifecycle, status
from tonnage_cli.simulation.addresses import Addresses
from tonnage_cli.simulation.formats import AllocationError
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.plugin import DevicePlugin, PluginSpec
from tonnage_cli.simulation.script import HOLD, Script, read_script

ENV = "tonnage.io/simulated-env"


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
        self._addresses = Addresses()

    async def advance(self, pod: Pod) -> float | None:
        """Take the pod's next step, and return the time of the one after if only the clock will bring it on.

        If the pod has changed since this copy was read, a write of its status fails with 409.
        """
        if pod.metadata.deletion_timestamp:
            if pod.metadata.annotations.get(HOLD) != "terminating":
                await self._remove(pod)
        elif pod.status.phase == "Pending":
            await self._start(pod)
        elif pod.status.phase == "Running":
            return await self._run(pod)
        return None

    def observe(self, pod: Pod) -> None:
        """Note a pod as soon as it is seen, so that no other is given its address."""
        self._addresses.observe(pod)

    def forget(self, uid: str) -> None:
        """Drop what is remembered of a pod that has been deleted."""
        self._admissions.pop(uid, None)
        self._addresses.release(uid)

    async def _start(self, pod: Pod) -> None:
        if not pod.status.start_time:
            if pod.metadata.uid not in self._admissions:
                self._admissions[pod.metadata.uid] = await self._admit(pod)
            admission = self._admissions[pod.metadata.uid]
            if admission.failure:
                await self._report(pod, status.rejected(admission.failure, time.time()))
                return
            if admission.variables:
                record = {"uid": pod.metadata.uid, "annotations": {ENV: json.dumps(admission.variables)}}
                pod = await self._kube.patch(pod.path, {"metadata": record}, Pod)
                if pod.ended or pod.status.start_time:
                    return
        await self._start_containers(pod)

    async def _start_containers(self, pod: Pod) -> None:
        script, now = _script(pod), time.time()
        held = pod.metadata.annotations.get(HOLD) == "init" and bool(pod.spec.init_containers)
        in_init = bool(pod.status.start_time) and not status.is_misconfigured(pod)
        if isinstance(script, Invalid):
            new = None if in_init else status.misconfigured(pod, now, str(script))
        elif held:
            new = None if in_init else status.initializing(pod, now)
        else:
            new = status.running(pod, now, ready=not script.ready_seconds)
        if new:
            address = pod.status.pod_ip or self._addresses.assign(pod.metadata.uid)
            await self._report(pod, new | status.addressed(address))
        if isinstance(script, Invalid):
            await self._warn(pod, str(script))

    async def _run(self, pod: Pod) -> float | None:
        if isinstance(script := _script(pod), Invalid):
            await self._warn(pod, str(script))
            return None
        step = lifecycle.next_step(pod, script, time.time())
        if not isinstance(step, dict):
            return step
        await self._report(pod, step)
        return None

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
            await self._report(pod, status.stopped(pod, time.time()))
        else:
            await self._kube.delete(
                pod.path, {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
            )

    async def _report(self, pod: Pod, new: Manifest) -> None:
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": new}
        await self._kube.patch(f"{pod.path}/status", patch, Pod)

    async def _warn(self, pod: Pod, message: str) -> None:
        """Record a Warning on the pod. The same message makes the same name, so a repeat fails with 409."""
        meta, now = pod.metadata, status.timestamp(time.time())
        about = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
        event = {
            "metadata": {"name": f"{meta.uid}.{zlib.crc32(message.encode()):x}"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
            "type": "Warning",
            "reason": "InvalidSimulation",
            "message": message,
            "source": {"component": "kubelet", "host": pod.spec.node_name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._kube.post(f"/api/v1/namespaces/{meta.namespace}/events", event, Manifest)


def _script(pod: Pod) -> Script | Invalid:
    try:
        return read_script({key: value for key, value in pod.metadata.annotations.items() if key != ENV})
    except Invalid as error:
        return error


def _card_count(quantity: str) -> int:
    if not quantity.isdecimal():  # The API server writes 1000 as 1k.
        raise AllocationError(f"no node has {quantity} cards")
    return int(quantity)
