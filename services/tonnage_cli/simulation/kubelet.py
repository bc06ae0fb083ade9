"""One process that stands in for the kubelet of every node labelled as simulated."""

import asyncio
import sys
import time
from collections import defaultdict
from pathlib import Path

import msgspec
import structlog
import uvloop

from tonnage.kube.client import Kube, KubeError, Rejected
from tonnage.kube.informer import Handlers, Informer, by_name
from tonnage_cli.cluster import administer
from tonnage_cli.simulation.nodes import SIMULATED_LABEL
from tonnage_cli.simulation.objects import Node, Pod
from tonnage_cli.simulation.plugin import PluginSpec
from tonnage_cli.simulation.runner import PodRunner
from tonnage_cli.simulation.use import SimulatedUse, UseReporter

log = structlog.get_logger()

_RETRY_SECONDS = 1


class Kubelet:
    """Watches the simulated nodes and their pods, and works through each node's queue of changed pods."""

    def __init__(self, kube: Kube, runner: PodRunner, tasks: asyncio.TaskGroup) -> None:
        self._kube = kube
        self._runner = runner
        self._tasks = tasks
        simulated = {"labelSelector": f"{SIMULATED_LABEL}=true"}
        self._nodes = Informer(kube, "/api/v1/nodes", Node, simulated, key=by_name)
        self._pods: dict[str, Pod] = {}
        # By node, the pods that changed since they were last looked at, in order of arrival.
        self._queues: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._busy: set[str] = set()
        # By pod, the timer that queues it again when its next step is due.
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def follow_nodes(self) -> None:
        """Follow the simulated nodes, and start work on the pods that were waiting for one."""
        await self._nodes.run(Handlers(on_update=lambda node: self._start_worker(node.metadata.name)))

    async def follow_pods(self) -> None:
        """Follow the bound pods, and queue each one that changes for its node."""
        informer = Informer(self._kube, "/api/v1/pods", Pod, {"fieldSelector": "spec.nodeName!="})
        await informer.run(
            Handlers(on_update=self._on_pod_update, on_delete=self._on_pod_delete, known_keys=self._pods.keys)
        )

    async def report_use(self, reporter: UseReporter) -> None:
        """Report the use of the simulated nodes' pods until cancelled."""
        while True:
            nodes = self._nodes.items
            await reporter.report([pod for pod in self._pods.values() if pod.spec.node_name in nodes])

    def _on_pod_update(self, pod: Pod) -> None:
        self._pods[pod.metadata.uid] = pod
        self._runner.observe(pod)
        self._enqueue(pod)

    def _on_pod_delete(self, uid: str, _: Pod | None) -> None:
        if (pod := self._pods.pop(uid, None)) is not None:
            self._queues[pod.spec.node_name].pop(uid, None)
        self._cancel_timer(uid)
        self._runner.forget(uid)

    def _enqueue(self, pod: Pod) -> None:
        self._queues[pod.spec.node_name][pod.metadata.uid] = None
        self._start_worker(pod.spec.node_name)

    def _cancel_timer(self, uid: str) -> None:
        if timer := self._timers.pop(uid, None):
            timer.cancel()

    def _start_worker(self, node: str) -> None:
        if node in self._nodes.items and node not in self._busy and self._queues[node]:
            self._busy.add(node)
            self._tasks.create_task(self._work(node))

    async def _work(self, node: str) -> None:
        """Advance the node's queued pods one at a time, as a kubelet admits them."""
        queue = self._queues[node]
        while queue and node in self._nodes.items:
            uid = next(iter(queue))
            del queue[uid]
            if not await self._advance(self._pods[uid]) and uid in self._pods:
                queue[uid] = None
                await asyncio.sleep(_RETRY_SECONDS)
        self._busy.remove(node)

    async def _advance(self, pod: Pod) -> bool:
        """Take the pod's next step, and return False if the step should be tried again."""
        uid = pod.metadata.uid
        self._cancel_timer(uid)
        try:
            due = await self._runner.advance(pod)
        except KubeError as error:
            # A pod that is gone or has changed needs no retry, since the informer will report it.
            if not (isinstance(error, Rejected) and error.status in (404, 409)):
                log.warning("cannot advance pod", pod=pod.path, reason=str(error))
                return False
            return True
        finally:
            if uid not in self._pods:  # It was deleted during the step, which may have given it an address.
                self._runner.forget(uid)
        if due is not None and uid in self._pods:
            self._timers[uid] = asyncio.get_running_loop().call_later(due - time.time(), self._enqueue, pod)
        return True


async def _serve(kubeconfig: Path, plugins: list[PluginSpec], idle_after: float) -> None:
    use = SimulatedUse([spec.allocated for spec in plugins], idle_after)
    async with administer(kubeconfig) as kube, asyncio.TaskGroup() as tasks:
        kubelet = Kubelet(kube, PodRunner(kube, plugins), tasks)
        tasks.create_task(kubelet.follow_nodes())
        tasks.create_task(kubelet.follow_pods())
        tasks.create_task(kubelet.report_use(UseReporter(kube, use)))


if __name__ == "__main__":
    specs = msgspec.json.decode(sys.argv[2], type=list[PluginSpec])
    uvloop.run(_serve(Path(sys.argv[1]), specs, float(sys.argv[3])))
