"""Measuring and feedback in a whole agent, with the test in the place of the containers."""

import time
from pathlib import Path

import pytest
import yaml

from tests.support.cache_files import MIB, cache_bytes, feedback_in, process
from tests.support.waiting import until
from tests.support.world import container
from tests.unit.agent.builders import UID
from tonnage.api.view import view_path
from tonnage.model.keys import IDLE_SINCE
from tonnage.runtime.errors import SettingsError
from tonnage.views.cards import CardReport

QUICK = {"sampleSeconds": 0.05, "rescanSeconds": 0.1, "reportSeconds": 1, "idleSeconds": 1}


async def started(rig, name, priority=None, **cache):
    """The cache file of a new pod on the first card."""
    app = container(mem=1000, cores=30)
    if priority is not None:
        app["resources"]["limits"]["nvidia.com/priority"] = priority
    await rig.bound(name, app, on=[0])
    given = Path((await rig.kubelet.allocate(rig.slot(0)))["CUDA_DEVICE_MEMORY_SHARED_CACHE"])
    await rig.set_status(name, phase="Running", startTime="2026-01-01T00:00:00Z")
    file = Path(rig.kubelet.mounts[str(given.parent)][0]) / given.name
    file.write_bytes(cache_bytes(rig.cards[:1], process((100, 5)), **cache))
    return file


async def test_priority_acts_until_the_agent_stops_and_only_the_token_shows_tenants(rig, world):
    async def scrape(**headers):
        async with world.http.get(f"{rig.url}/metrics", headers=headers) as response:
            return await response.text()

    (token := rig.folder / "metrics-token").write_text("secret")
    rig.write_inventory(
        yaml.safe_dump({"cards": [{"id": c, "memory": 16000, "usedMemory": 7} for c in rig.cards]})
    )
    await rig.start(telemetry={"tokenFile": str(token)}, legacyMetrics=True, **QUICK)
    files = await started(rig, "patient"), await started(rig, "urgent", 0, last_kernel=time.time() + 3600)
    await until(lambda: list(map(feedback_in, files)) == ["paused", "bursting"])

    own = f'namespace="{world.namespace}",pod="urgent",container="app",vdevice_index="0"'
    used = f'hami_vgpu_memory_used_bytes{{{own},device_uuid="{rig.cards[0]}",zone="vGPU"}} {103 * MIB}\n'
    assert used in await scrape(Authorization="Bearer secret")
    public = await scrape()
    assert ("HostGPUMemoryUsage{" in public, 'pod="' in public, "podname=" in public) == (True, False, False)

    await rig.stop()
    assert list(map(feedback_in, files)) == ["limited"] * 2


async def test_what_another_monitor_left_is_undone_even_by_an_agent_that_cannot_start(rig):
    (file := rig.vgpu / f"containers/{UID}_app/left.cache").parent.mkdir(parents=True)
    file.write_bytes(cache_bytes("a", recent_kernel=-1, switch=0))
    rig.write_inventory("damaged")

    await rig.start(ready=False)
    with pytest.raises(SettingsError):
        await rig.task
    rig.task = None

    assert feedback_in(file) == "limited"


async def test_an_idle_pod_is_reported_and_marked_once_and_until_it_computes(rig, world):
    def set_cores(percent):
        cards = [{"id": card, "memory": 16000, "usedCores": percent} for card in rig.cards]
        rig.write_inventory(yaml.safe_dump({"cards": cards}))

    def patches():
        return len(rig.sent("PATCH", "/pods/notebook"))

    async def seen_by_the_view():
        report = await world.kube.get(view_path("cards"), CardReport, {"node": rig.node})
        return [(use.memory, use.cores) for card in report.cards if (use := card.use) and use.idle_seconds]

    set_cores(0)
    await rig.start(**QUICK)
    await started(rig, "notebook")
    await world.until_pod("notebook", lambda pod: IDLE_SINCE in pod["metadata"]["annotations"])
    assert await until(seen_by_the_view) == [(103, 0)]
    reports = len(rig.sent("POST", "/usereports"))
    await until(lambda: len(rig.sent("POST", "/usereports")) > reports + 1)
    before = patches()
    await until(lambda: len(rig.sent("POST", "/usereports")) > reports + 3)
    assert patches() == before

    set_cores(40)
    await world.until_pod("notebook", lambda pod: IDLE_SINCE not in pod["metadata"]["annotations"])
