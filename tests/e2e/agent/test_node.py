import json
import uuid

import pytest

from tests.e2e.agent.rig import ALLOCATED, REGISTER, slice_of
from tests.support.proxy import refuse
from tests.support.waiting import until
from tonnage.runtime.errors import leaf_errors
from tonnage_agent.kubelet import registrar

QUICK = {"rescanSeconds": 0.02}
POD_LISTS = "/api/v1/pods(?!.*watch)"


async def until_more(rig, method, path):
    seen = len(rig.sent(method, path))
    await until(lambda: len(rig.sent(method, path)) >= seen + 2)


def publications(rig):
    """The writes of the node's cards or its label."""
    return [body for body in rig.proxy.bodies if REGISTER.encode() in body or b"tonnage.io/served" in body]


async def health(rig):
    cards = json.loads((await rig.node_annotations()).get(REGISTER, "[]"))
    return [card.get("health", False) for card in cards]


async def until_health(rig, expected):
    async def equal():
        return await health(rig) == expected

    await until(equal)


async def test_it_registers_with_each_new_kubelet_and_is_ready_only_while_watched(rig):
    await rig.start(deviceSplitCount=2, enableNumaTopology=True)
    (request,) = rig.kubelet.registrations
    assert (request.version, request.resource_name) == ("v1beta1", "nvidia.com/gpu")
    assert request.options.get_preferred_allocation_available
    assert rig.kubelet.options == request.options
    assert {id_: (d.health, d.topology.nodes[0].id) for id_, d in rig.kubelet.devices.items()} == {
        rig.slot(card, slot): ("Healthy", card // 2) for card in range(4) for slot in range(2)
    }

    for wipe in (True, False):
        await rig.kubelet.stop()
        await rig.until_readyz("waiting for the kubelet")
        await rig.kubelet.start(wipe=wipe)
        await rig.until_readyz("OK")

    # From 1.37, a kubelet refuses a socket that it still takes to be connected.
    assert len({each.endpoint for each in rig.kubelet.registrations}) == len(rig.kubelet.registrations) == 3
    assert len(list(rig.kubelet.folder.glob("tonnage-*.sock"))) == 1
    await rig.bound("a", on=[1], mem=1000)
    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[1], "1000m")


async def test_it_registers_again_when_a_kubelet_that_still_watches_lists_none_of_its_cards(rig, monkeypatch):
    async def allocatable(count):
        status = {"status": {"allocatable": {"nvidia.com/gpu": count}}}
        await rig.world.kube.patch(f"/api/v1/nodes/{rig.node}/status", status, dict)

    async def stays_registered():
        for _ in range(3):
            await until_more(rig, "GET", "/nodes/")
        assert len(rig.kubelet.registrations) == 1

    monkeypatch.setattr(registrar, "_UNLISTED_SECONDS", 0)
    await rig.start(**QUICK)
    await stays_registered()

    rig.write_inventory("cards: [")
    await until_health(rig, [False] * 4)
    await allocatable("0")
    await stays_registered()

    # A kubelet takes a while to say what it was told.
    monkeypatch.setattr(registrar, "_UNLISTED_SECONDS", 3600)
    rig.list_cards(rig.cards)
    await until_health(rig, [True] * 4)
    await stays_registered()

    monkeypatch.setattr(registrar, "_UNLISTED_SECONDS", 0)
    await until(lambda: len(rig.kubelet.registrations) > 1)
    await allocatable("40")
    await rig.until_readyz("OK")


async def test_the_node_is_labelled_in_the_write_that_registers_its_cards(rig):
    path = f"/api/v1/nodes/{rig.node}"
    with rig.world.paused("accounting"):
        await rig.world.kube.patch(path, {"metadata": {"labels": {"tonnage.io/served": None}}}, dict)
        await rig.start()
        labels = (await rig.world.kube.get(path, dict))["metadata"]["labels"]

    assert (labels["tonnage.io/served"], len(publications(rig))) == ("true", 1)


async def test_the_node_is_patched_only_on_change_and_repaired(rig):
    await rig.start(**QUICK)
    await until_more(rig, "GET", "/nodes/")
    assert len(publications(rig)) == 1

    rule = rig.proxy.on("PATCH", "/nodes/", refuse(403))
    await rig.world.annotate_node(rig.node, {REGISTER: None})
    await rig.until_readyz("waiting for the node's annotations")
    rule.times = 0

    await until_health(rig, [True] * 4)
    await rig.until_readyz("OK")


@pytest.mark.field("NVIDIA/k8s-device-plugin#231")
async def test_one_lost_card_leaves_the_others_usable(rig):
    await rig.start(**QUICK)
    rig.list_cards(rig.cards[:3])
    await until_health(rig, [True, True, True, False])
    await until(lambda: rig.kubelet.devices[rig.slot(3)].health == "Unhealthy")
    await rig.until_readyz("OK")

    async def scheduler_knows():
        pod = rig.world.manifest("x", gpu=4)
        reply = await rig.world.request("tonnage.scheduler.place", {"pod": pod, "nodes": [rig.node]})
        return reply and not reply.get("node")

    await until(scheduler_knows)
    pod = await rig.bound("a", gpu=3)
    env = await rig.kubelet.allocate(*map(rig.slot, range(3)))

    assert sorted(env["NVIDIA_VISIBLE_DEVICES"].split(",")) == sorted(rig.cards[:3])
    assert rig.cards[3] not in pod["metadata"]["annotations"][ALLOCATED]


async def test_a_failed_scan_offers_nothing_until_one_succeeds(rig):
    await rig.start(**QUICK)
    rig.write_inventory("cards: [")
    await rig.until_readyz("waiting for a scan of the cards: agent.inventoryFile")
    await until_health(rig, [False] * 4)

    rig.list_cards(rig.cards)
    await until_health(rig, [True] * 4)
    await rig.until_readyz("OK")


async def test_a_cache_folder_goes_after_its_pod_without_a_list_of_pods(rig):
    await rig.start(**QUICK)
    folders = {}
    for name in ("gone", "stays"):
        pod = await rig.bound(name, mem=1000)
        await rig.kubelet.allocate(rig.slot(0))
        folders[name] = rig.vgpu / "containers" / f"{pod['metadata']['uid']}_app"
        (folders[name] / "x.cache").touch()
    lists = rig.proxy.on("GET", POD_LISTS, refuse(500))

    await rig.world.delete("gone")
    await until(lambda: not folders["gone"].exists())

    assert (folders["stays"] / "x.cache").exists()
    assert not lists.hits


async def test_the_folder_of_a_pod_that_it_never_saw_goes_only_once_a_list_lacks_that_pod(rig):
    await rig.start(**QUICK)
    await rig.bound("a", mem=1000)
    lists = rig.proxy.on("GET", POD_LISTS, refuse(500))
    (unknown := rig.vgpu / "containers" / f"{uuid.uuid4()}_app").mkdir(parents=True)

    await until(lambda: len(lists.hits) >= 2)
    assert unknown.exists()

    lists.times = 0
    await until(lambda: not unknown.exists())


@pytest.mark.parametrize(
    ("key", "reason"),
    [("nodeName", "agent.nodeName"), ("pluginDir", "agent.pluginDir"), ("inventoryFile", "No such file")],
)
async def test_it_says_why_it_cannot_start(rig, key, reason):
    await rig.start(ready=False, **{key: "" if key == "nodeName" else str(rig.folder / "absent")})
    task, rig.task = rig.task, None

    with pytest.raises(Exception) as caught:  # noqa: PT011 (it may be inside a group)
        await task

    assert [(type(e).__name__, reason in str(e)) for e in leaf_errors(caught.value)] == [
        ("SettingsError", True)
    ]
