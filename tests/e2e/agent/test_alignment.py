import asyncio

import pytest

from tests.e2e.agent.refit_mock import moved, refused
from tests.e2e.agent.rig import PHASE, refusal, slice_of
from tests.support.waiting import until
from tests.support.world import container

STRICT = {"hami.io/numa-alignment": "strict"}
BEST_EFFORT = {"hami.io/numa-alignment": "best-effort"}


def moves(rig, old, new, reply=moved):
    async def answer():
        await rig.move("a", old, new)
        return reply()

    return answer


async def test_the_candidates_are_all_that_the_kubelet_offers(rig, refit):
    await rig.start(**refit.settings)
    inits = [container("plain", gpu=0)]
    pod = await rig.bound("a", container(mem=1000), inits=inits, on=[0], annotations=STRICT)
    refit.answer = moves(rig, 0, 3)

    assert await rig.kubelet.prefer([rig.slot(2), rig.slot(3)], [rig.slot(2)]) == [rig.slot(2)]
    # It is on another card than the kubelet's, but on the same NUMA node, so it stays.
    assert slice_of(await rig.kubelet.allocate(rig.slot(2))) == (rig.cards[3], "1000m")
    assert refit.requests == [
        {
            "podUID": pod["metadata"]["uid"],
            "podNamespace": rig.world.namespace,
            "podName": "a",
            "nodeName": rig.node,
            "containerIndex": 1,
            "containerName": "app",
            "deviceType": "NVIDIA",
            "allowedDeviceUUIDs": rig.cards[2:],
            "keepsCards": True,
        }
    ]


async def test_the_preference_is_for_the_card_it_moved_to(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=BEST_EFFORT)
    refit.answer = moves(rig, 0, 3)

    assert await rig.kubelet.prefer([rig.slot(2), rig.slot(3)]) == [rig.slot(3)]


async def test_allocate_moves_when_no_preference_was_asked_for(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=STRICT)
    refit.answer = moves(rig, 0, 3)

    assert slice_of(await rig.kubelet.allocate(rig.slot(2))) == (rig.cards[3], "1000m")
    assert [request["allowedDeviceUUIDs"] for request in refit.requests] == [rig.cards[2:]]


@pytest.mark.parametrize("call", ["prefer", "allocate"])
async def test_strict_fails_the_pod_if_it_cannot_move(rig, refit, call):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=STRICT)
    slot = rig.slot(2)

    reason = await refusal(rig.kubelet.prefer([slot]) if call == "prefer" else rig.kubelet.allocate(slot))

    assert "could not be moved: no room" in reason
    assert (await rig.annotations("a"))[PHASE] == "failed"
    assert await rig.world.lock(rig.node) is None


async def test_best_effort_keeps_its_cards_if_it_cannot_move(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=BEST_EFFORT)

    assert await rig.kubelet.prefer([rig.slot(2)]) == [rig.slot(2)]
    assert slice_of(await rig.kubelet.allocate(rig.slot(2))) == (rig.cards[0], "1000m")
    await until(lambda: rig.world.kubernetes_events("NumaMisaligned"))


async def test_a_move_that_landed_counts_though_it_was_reported_as_failed(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=STRICT)
    refit.answer = moves(rig, 0, 2, refused)

    assert slice_of(await rig.kubelet.allocate(rig.slot(2))) == (rig.cards[2], "1000m")


async def test_a_move_that_lands_after_its_timeout_is_served(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=BEST_EFFORT)
    refit.answer = asyncio.Event().wait

    async def move_first(forward):
        await rig.move("a", 0, 2)
        return await forward()

    rig.proxy.on("PATCH", "/pods/a", move_first, times=1)

    assert slice_of(await rig.kubelet.allocate(rig.slot(2))) == (rig.cards[2], "1000m")


async def test_strict_is_checked_on_the_version_that_is_served(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=STRICT)

    async def move_first(forward):
        await rig.move("a", 0, 2)
        return await forward()

    rig.proxy.on("PATCH", "/pods/a", move_first, times=1)

    assert "not on the NUMA node" in await refusal(rig.kubelet.allocate(rig.slot(0)))


async def test_a_pod_deleted_during_its_move_is_not_served(rig, refit):
    await rig.start(**refit.settings)
    await rig.bound("a", on=[0], mem=1000, annotations=BEST_EFFORT)

    async def delete():
        await rig.world.delete("a")
        return moved()

    refit.answer = delete

    assert "which is gone" in await refusal(rig.kubelet.allocate(rig.slot(2)))


@pytest.mark.parametrize(("annotations", "hints"), [({}, True), (STRICT, False)])
async def test_nothing_moves_unless_the_pod_and_the_node_opt_in(rig, refit, annotations, hints):
    await rig.start(**refit.settings | {"enableNumaTopology": hints})
    await rig.bound("a", on=[0], mem=1000, annotations=annotations)

    assert slice_of(await rig.kubelet.allocate(rig.slot(2))) == (rig.cards[0], "1000m")
    assert refit.requests == []
    assert rig.kubelet.devices[rig.slot(2)].HasField("topology") == hints
    if annotations:
        await until(lambda: rig.world.kubernetes_events("NumaMisaligned"))
