import asyncio
import time
from uuid import uuid4

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cache_files import cache_bytes, process
from tests.unit.agent.builders import HOLDERS, cards, holding
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.use.caches import Caches
from tonnage_agent.use.metrics import use_metrics
from tonnage_agent.use.monitor import UseMonitor


class Node:
    """A monitor over real files, with the cards `a` and `b`, whose driver says whatever is in `driver`."""

    def __init__(self, hook):
        self.hook, self.pods, self.driver, self.cards = hook, {}, {}, cards(a=0, b=0)
        self.start()

    def start(self, **settings):
        settings = AgentSettings(**{"idle_seconds": 1000, "sample_seconds": 0.05} | settings)
        self.caches = Caches(self.hook, seconds=60)
        self.monitor = UseMonitor(settings, self, self.caches, HOLDERS, lambda: self.pods, lambda: self.cards)

    async def use(self, ids):
        return self.driver

    def add(self, on="a", *, cores=30, priority=None, spec=None, **cache):
        """A pod with 1000 MiB of each card, and a cache file that counts 103 MiB and 5% of each."""
        uid = str(uuid4())
        self.pods[uid] = holding(uid, dict.fromkeys(on, (1000, cores)), priority=priority, **spec or {})
        (path := self.file(uid)).parent.mkdir(parents=True)
        path.write_bytes(cache_bytes(on, process(*[(100, 5)] * len(on)), **cache))
        return uid

    def file(self, uid, container="app"):
        return self.hook / f"vgpu/containers/{uid}_{container}/1.cache"

    async def round(self):
        """The samples by pod, of each one's last card."""
        await self.monitor.round()
        return {sample.holder.pod.uid: sample for sample in self.monitor.slices.samples}

    async def idle_pods(self):
        """Those that are idle if nothing changes for long enough."""
        await self.round()
        await self.round()
        later = self.monitor.slices.idle_seconds(time.monotonic() + 2000)
        return {uid for uid, seconds in later.items() if all(seconds)}

    def series(self, **options):
        text = "".join(use_metrics("n", self.monitor.cards, self.monitor.slices.samples, **options))
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.fixture
async def running(node):
    task = asyncio.create_task(node.monitor.run())
    yield task
    task.cancel()
    await asyncio.wait([task])
