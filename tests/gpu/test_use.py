"""The agent's measurements and feedback, for programs under HAMi-core. The first card must be idle."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import pytest
from msgspec.structs import replace

from tests.support.cache_files import feedback_in
from tests.support.waiting import until
from tests.unit.agent.builders import HOLDERS, READER, holding
from tonnage_agent.cards.nvml_use import NvmlUse
from tonnage_agent.container.limits import CACHE
from tonnage_agent.use.caches import Caches
from tonnage_agent.use.monitor import UseMonitor


class Container:
    """A process with what the agent gives a container. With no mounts, its cache has its host's path."""

    def __init__(self, node, priority):
        self.uid, card = str(uuid4()), next(iter(node.cards))
        node.pods[self.uid] = pod = holding(self.uid, {card: (2048, 30)}, priority=priority)
        setup = node.hami_core.prepare(READER.next_container(pod, 1), node.cards)
        mounts = {mount.container_path: mount.host_path for mount in setup.mounts}
        given = Path(setup.env[CACHE])
        self.cache = mounts[str(given.parent)] / given.name
        self._folder = node.folder / self.uid
        self._folder.mkdir()
        (self._folder / "launches").touch()
        preload = mounts["/etc/ld.so.preload"].read_text().strip()
        environ = setup.env | {CACHE: str(self.cache), "CUDA_VISIBLE_DEVICES": card, "LD_PRELOAD": preload}
        command = [sys.executable, Path(__file__).with_name("worker.py"), self._folder]
        self._process = node.cleanup.enter_context(subprocess.Popen(command, env=os.environ | environ))
        node.cleanup.callback(self._process.kill)
        (entry := node.folder / f"proc/{self._process.pid}").mkdir(parents=True)
        (entry / "cgroup").write_text(f"0::/kubepods/pod{self.uid}/app\n")

    @property
    def launches(self):
        assert self._process.poll() is None
        return (self._folder / "launches").stat().st_size

    async def compute(self):
        (self._folder / "go").touch()
        await self.until_launched()

    async def until_launched(self, count=1):
        wanted = self.launches + count
        await until(lambda: self.launches >= wanted)

    def rest(self):
        (self._folder / "go").unlink()


class Node:
    def __init__(self, settings, hami_core, cards, folder, cleanup):
        self.hami_core, self.cards, self.folder, self.cleanup, self.pods = (
            hami_core,
            cards,
            folder,
            cleanup,
            {},
        )
        settings = replace(settings, sample_seconds=0.5, idle_seconds=1)
        source, caches = NvmlUse(folder / "proc"), Caches(folder)
        self.monitor = UseMonitor(settings, source, caches, HOLDERS, lambda: self.pods, lambda: cards)
        self.task = asyncio.create_task(self.monitor.run())

    async def stop(self):
        self.task.cancel()
        await asyncio.wait([self.task])

    async def until_reported(self, condition):
        def reported():
            return [use for use in self.monitor.slices.take_report(time.monotonic()) if condition(use)]

        return (await until(reported))[0]


@pytest.fixture
async def node(settings, hami_core, inventory, tmp_path):
    with ExitStack() as cleanup:
        running = Node(settings, hami_core, inventory.cards, tmp_path, cleanup)
        yield running
        await running.stop()


async def test_a_lone_container_is_measured_bursts_and_then_is_idle(node):
    alone = Container(node, priority=1)
    await alone.compute()

    busy = await node.until_reported(lambda use: use.cores and use.memory >= 512)
    assert (busy.memory <= 2048, busy.idle_seconds) == (True, 0)
    await until(lambda: feedback_in(alone.cache) == "bursting")
    [sample] = node.monitor.slices.samples
    assert 512 << 20 <= sample.cache.cards[busy.card].buffer <= sample.cache.cards[busy.card].total
    assert abs(sample.cache.last_kernel - time.time()) < 600

    alone.rest()
    assert (await node.until_reported(lambda use: use.idle_seconds)).peak_cores > 0

    await node.stop()
    assert feedback_in(alone.cache) == "limited"


async def test_an_urgent_container_pauses_another_until_it_rests_or_the_agent_stops(node):
    async def until_paused():
        async def stands_still():
            before = patient.launches
            await urgent.until_launched(50)
            return feedback_in(patient.cache) == "paused" and patient.launches == before

        await until(stands_still)

    # One at a time, because HAMi-core finds its process by which one is new on the card.
    await (patient := Container(node, priority=1)).compute()
    await (urgent := Container(node, priority=0)).compute()
    await until_paused()

    urgent.rest()
    await patient.until_launched()

    await urgent.compute()
    await until_paused()
    await node.stop()
    await patient.until_launched()
    assert [feedback_in(each.cache) for each in (patient, urgent)] == ["limited", "limited"]
