"""The agent's side of a deletion by force. tests/node shows it together with the ledger's."""

import json

from tests.support.waiting import until
from tonnage_agent.deleted_pods import tracker


async def served(rig, name):
    pod = await rig.bound(name, on=[1], mem=1000, cores=10)
    await rig.kubelet.allocate(rig.slot(0))
    rig.set_running(pod, True)
    return pod


async def record(rig, pod):
    text = (await rig.node_annotations()).get(f"deleted.tonnage.io/{pod['metadata']['uid']}")
    return text and json.loads(text)


async def until_renewed(rig, pod, since=""):
    async def renewed():
        found = await record(rig, pod)
        return found if found and found.get("seenRunning", since) != since else None

    return await until(renewed)


async def until_removed(rig, pod):
    async def removed():
        return await record(rig, pod) is None

    await until(removed)


async def test_a_record_is_renewed_while_its_pod_runs_and_removed_when_it_stops(rig, monkeypatch):
    monkeypatch.setattr(tracker, "_RENEW_SECONDS", 0.5)
    await rig.start(rescanSeconds=0.02)
    pod, stopped = await served(rig, "a"), await served(rig, "b")
    cache = rig.vgpu / "containers" / f"{pod['metadata']['uid']}_app"
    await rig.world.delete_by_force("a")
    await rig.world.delete_by_force("b")
    await until_renewed(rig, stopped)

    rig.set_running(stopped, False)
    await until_removed(rig, stopped)
    await until_renewed(rig, pod, since=(await record(rig, pod))["seenRunning"])
    assert cache.exists()

    rig.set_running(pod, False)
    await until_removed(rig, pod)
    await until(lambda: not cache.exists())


async def test_a_pod_that_was_deleted_while_no_writer_and_no_agent_watched_gets_its_record(rig):
    await rig.start()
    pod = await served(rig, "a")
    await until(lambda: list(rig.kubelet.folder.glob("tonnage-charges.v1/*.json")))
    await rig.stop()

    with rig.world.paused("accounting"):
        await rig.world.delete_by_force("a")
        await rig.start()
        written = await until_renewed(rig, pod)

    assert (written["name"], written["seconds"]) == ("a", 30)
    assert written["cards"] == {rig.cards[1]: {"slots": 1, "memory": 1000, "cores": 10}}
    assert written["quota"] == {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 1000, "nvidia.com/gpucores": 10}
    rig.set_running(pod, False)
    await until(lambda: not list(rig.kubelet.folder.glob("tonnage-charges.v1/*")))


async def test_a_pod_that_the_kubelet_may_yet_start_keeps_its_record(rig):
    await rig.start()
    pod, other = await served(rig, "a"), await served(rig, "b")
    rig.set_running(pod, False)
    await rig.kubelet.list_pods(pod)
    await rig.world.delete_by_force("a")
    await rig.world.delete_by_force("b")
    await until_renewed(rig, other)

    rig.set_running(other, False)
    await until_removed(rig, other)
    assert await record(rig, pod)

    await rig.kubelet.list_pods()
    await until_removed(rig, pod)


async def test_a_record_is_left_alone_if_the_cgroups_cannot_be_seen(rig, monkeypatch):
    monkeypatch.setattr(tracker, "LEAST_SECONDS", 0)
    await rig.start()
    pod = await served(rig, "a")
    await rig.world.delete_by_force("a")
    await until_renewed(rig, pod)

    (rig.folder / "cgroups").rename(rig.folder / "elsewhere")

    async def reported():
        events = await rig.world.kubernetes_events("CgroupsUnreadable", "default")
        return [event for event in events if event["involvedObject"]["name"] == rig.node]

    await until(reported)
    assert await record(rig, pod)
