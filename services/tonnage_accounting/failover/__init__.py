"""Keeps Tonnage's own pods in service through a lost node or a drain, where Kubernetes is slow or stuck.

Every accounting replica runs this, whether or not it is the writer, so it outlives any one node and needs no
NATS. Two replicas that act at once do no harm: each write is repeatable or names the pod that it is for.
"""

import asyncio

from tonnage.kube.client import Kube
from tonnage_accounting.failover.drains import Drains
from tonnage_accounting.failover.lost_nodes import LostNodes
from tonnage_accounting.failover.own_pods import OwnPods
from tonnage_accounting.failover.spread import Spread


async def run(kube: Kube, namespace: str) -> None:
    """Watch Tonnage's pods in `namespace`, and run each part of failover on them until cancelled."""
    pods = OwnPods(kube, namespace)
    async with asyncio.TaskGroup() as group:
        for part in (pods, LostNodes(kube, pods), Drains(kube, pods), Spread(kube, pods)):
            group.create_task(part.run(), name=type(part).__name__)
