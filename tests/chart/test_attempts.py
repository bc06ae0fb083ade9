"""The webhook's several attempts at a device pod, through the real API server."""

import pytest

from tests.chart.api import wait
from tonnage.admission.patch import REVIEWED
from tonnage.kube.client import KubeError, Rejected

FORGED = {"status": {"reason": REVIEWED}}


async def calls(world):
    """How often the API server has called each entry."""
    prefix, counts = "apiserver_admission_webhook_request_total{", {}
    async for line in world.kube.lines("/metrics", {}, accept="text/plain", silence=20):
        if (text := line.decode()).startswith(prefix) and 'type="admit"' in text:
            name = text.partition('name="')[2].partition(".")[0]
            counts[name] = counts.get(name, 0) + int(text.rpartition(" ")[2])
    return counts


async def test_one_answer_is_enough_and_its_mark_is_never_stored(world):
    before = await calls(world)

    pod = await world.add_pod("p", mem=1000)

    after = await calls(world)
    assert {name for name in after if after[name] != before.get(name)} - {"other-pods"} == {"attempt-1"}
    assert pod["spec"]["schedulerName"] == "tonnage-scheduler"
    debug = {"spec": {"ephemeralContainers": [{"name": "debug", "image": "none"}]}}
    debugged = await world.kube.patch(f"{world.pods_path}/p/ephemeralcontainers", debug, dict)
    assert REVIEWED not in str([pod, debugged])


async def test_a_forged_mark_spares_no_pod_its_review(release, world):
    path, admission = f"{world.pods_path}?dryRun=All", release.pod("admission")
    pinned = world.manifest("p", labels={"hami.io/webhook": "ignore"}, spec={"nodeName": "none"})
    with pytest.raises(Rejected, match="pod has node assigned"):
        await world.kube.post(path, pinned | FORGED, dict)

    admission.stop()
    try:
        for extra, entry in (({}, "device-pods"), (FORGED, "marked-pods")):
            with pytest.raises(KubeError, match=f'failed calling webhook "{entry}'):
                await world.kube.post(path, world.manifest("p") | extra, dict)
    finally:
        admission.start()
        wait(lambda: admission.passes("readinessProbe"))
