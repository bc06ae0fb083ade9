"""One process that stands in for the kubelet of every node labelled as simulated."""

import asyncio
import sys
from collections import defaultdict
from pathlib import Path

import msgspec
import structlog
import uvloop

from tonnage.kube.client import Kube, KubeError, Rejected
from tonnage.kube.watch import Changed, Deleted, Listed, follow
from tonnage_cli.cluster import administer
from tonnage_cli.simulation.nodes import SIMULATED_LABEL
from tonnage_cli.simulation.objects import Node, Pod
from tonnage_cli.simulation.plugin import Kind
from tonnage_cli.simulation.runner import Runner

log = structlog.get_logger()

_RETRY_SECONDS = 1


class Kubelet:
    def __init__(self, kube: Kube, runner: Runner, tasks: asyncio.TaskGroup) -> None:
        self._kube = kube
        self._runner = runner
        self._tasks = tasks
        self._simulated: set[str] = set()
        self._pods: dict[str, Pod] = {}
        # By node, the pods that changed since they were last looked at, in order of arrival.
        self._due: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._busy: set[str] = set()

    async def follow_nodes(self) -> None:
        async for event in follow(
            self._kube, "/api/v1/nodes", Node, {"labelSelector": f"{SIMULATED_LABEL}=true"}
        ):
            match event:
                case Listed(nodes):
                    self._simulated = {node.metadata.name for node in nodes}
                    for name in self._simulated:
                        self._wake(name)
                case Changed(node):
                    self._simulated.add(node.metadata.name)
                    self._wake(node.metadata.name)
                case Deleted(node):
                    self._simulated.discard(node.metadata.name)

    async def follow_pods(self) -> None:
        async for event in follow(self._kube, "/api/v1/pods", Pod, {"fieldSelector": "spec.nodeName!="}):
            match event:
                case Listed(pods):
                    for uid in self._pods.keys() - {pod.metadata.uid for pod in pods}:
                        self._forget(self._pods[uid])
                    for pod in pods:
                        self._notice(pod)
                case Changed(pod):
                    self._notice(pod)
                case Deleted(pod):
                    self._forget(pod)

    def _notice(self, pod: Pod) -> None:
        self._pods[pod.metadata.uid] = pod
        self._due[pod.spec.node_name][pod.metadata.uid] = None
        self._wake(pod.spec.node_name)

    def _forget(self, pod: Pod) -> None:
        self._pods.pop(pod.metadata.uid, None)
        self._due[pod.spec.node_name].pop(pod.metadata.uid, None)
        self._runner.forget(pod.metadata.uid)

    def _wake(self, node: str) -> None:
        if node in self._simulated and node not in self._busy and self._due[node]:
            self._busy.add(node)
            self._tasks.create_task(self._work(node))

    async def _work(self, node: str) -> None:
        """One pod at a time, as a kubelet admits them."""
        due = self._due[node]
        while due and node in self._simulated:
            uid = next(iter(due))
            del due[uid]
            if not await self._advance(self._pods[uid]) and uid in self._pods:
                due[uid] = None
                await asyncio.sleep(_RETRY_SECONDS)
        self._busy.remove(node)

    async def _advance(self, pod: Pod) -> bool:
        """False if it should be tried again."""
        try:
            await self._runner.advance(pod)
        except KubeError as error:
            # Gone or changed: the watch is about to say so.
            if not (isinstance(error, Rejected) and error.status in (404, 409)):
                log.warning("cannot advance pod", pod=pod.path, reason=str(error))
                return False
        return True


async def _serve(kubeconfig: Path, plugins: list[Kind]) -> None:
    async with administer(kubeconfig) as kube, asyncio.TaskGroup() as tasks:
        kubelet = Kubelet(kube, Runner(kube, plugins), tasks)
        tasks.create_task(kubelet.follow_nodes())
        tasks.create_task(kubelet.follow_pods())


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1]), msgspec.json.decode(sys.argv[2], type=list[Kind])))
