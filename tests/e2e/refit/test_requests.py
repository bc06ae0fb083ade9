"""`POST /refit` as HAMi's plugin sends it, and who may send it."""

import pytest

from tests.support.recount import ALLOCATED
from tests.support.waiting import until
from tests.support.world import container

TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
BINPACK = {"hami.io/gpu-scheduler-policy": "binpack"}


async def lists(world):
    annotations = (await world.pod("p"))["metadata"]["annotations"]
    return annotations[ALLOCATED], annotations[TO_ALLOCATE]


async def test_one_container_moves_in_both_lists_and_in_the_ledger(world, plugin):
    old, new = plugin.old, plugin.new
    await plugin.bound(
        container("one", mem=1000),
        container("two", mem=2000, cores=30),
        inits=[container("init", gpu=0)],
        annotations=BINPACK,
    )
    await world.annotate("p", {TO_ALLOCATE: f";;{old},NVIDIA,2000,30:;;"})

    answer = await plugin.refit(containerIndex=2, containerName="two")

    assert answer == {"succeeded": True, "containerDevices": f"{new},NVIDIA,2000,30:"}
    assert await lists(world) == (
        f";{old},NVIDIA,1000,0:;{new},NVIDIA,2000,30:;",
        f";;{new},NVIDIA,2000,30:;;",
    )
    assert await world.until_ledger_equals_recount() == {old: (1, 1000, 0), new: (1, 2000, 30)}
    await until(lambda: [e["event"] for e in world.heard("claim.")][-2:] == ["claim.moving", "claim.moved"])
    await until(lambda: world.kubernetes_events("NumaRefitSucceed"))


async def test_a_container_on_an_allowed_card_stays_where_it_is(world, plugin):
    await plugin.bound(mem=1000)
    before = await world.pod("p")

    answer = await plugin.refit(allowedDeviceUUIDs=[plugin.new, plugin.old])

    assert answer == {"succeeded": True, "containerDevices": f"{plugin.old},NVIDIA,1000,0:"}
    assert (await world.pod("p"))["metadata"]["annotations"] == before["metadata"]["annotations"]


@pytest.mark.field("HAMi#2828")
async def test_a_move_past_the_quota_is_refused(world, plugin):
    await world.set_quota(mem=12_000)
    apps = container("one", mem=5000), container("two", mem=5000)
    before = (
        await plugin.bound(*apps, inits=[container("init", mem=5000)], annotations=BINPACK),
        await lists(world),
    )

    answer = await plugin.refit()

    assert (answer["succeeded"], "ResourceQuotaNotFit" in answer["failureReason"]) == (False, True)
    assert ((await world.accounts())[0], await lists(world)) == before
    await until(lambda: world.kubernetes_events("NumaRefitFailed"))


async def test_requests_that_do_not_match_the_pod_are_refused_and_change_nothing(world, plugin):
    before = await plugin.bound(mem=1000), await lists(world)
    cases = [
        ({"podUID": "other"}, "no such pod"),
        ({"podName": "other"}, "not found"),
        ({"podNamespace": "a/b"}, "no object can be named"),
        ({"containerIndex": 1}, "container 1 asks for no device"),
        ({"containerName": "other"}, "container 0 is app"),
        ({"deviceType": "DCU"}, "no device of type 'DCU'"),
        ({"allowedDeviceUUIDs": ["GPU-unknown"]}, "CardUuidMismatch"),
    ]
    for changes, reason in cases:
        answer = await plugin.refit(**changes)
        assert (answer["succeeded"], reason in answer["failureReason"]) == (False, True), answer
    malformed = [
        {"allowedDeviceUUIDs": []},
        {"allowedDeviceUUIDs": ["x"] * 513},
        {"podUID": ""},
        {"containerIndex": -1},
    ]
    assert {(await plugin.post(plugin.token, json=plugin.body(**changes)))[0] for changes in malformed} == {
        400
    }
    assert (await plugin.post(plugin.token, data=b"{"))[0] == 400

    assert ((await world.accounts())[0], await lists(world)) == before


@pytest.mark.parametrize(
    ("annotations", "reason"),
    [({TO_ALLOCATE: ";;"}, "already been allocated"), ({ALLOCATED: ";;"}, "one segment for each container")],
)
async def test_a_container_that_is_no_longer_waiting_does_not_move(world, plugin, annotations, reason):
    before = await plugin.bound(mem=1000)
    await world.annotate("p", annotations)

    assert reason in (await plugin.refit())["failureReason"]

    assert (await world.accounts())[0] == before


async def test_only_the_agent_on_that_node_may_ask(world, plugin):
    before = await plugin.bound(mem=1000), await lists(world)
    tokens = {
        "none": "",
        "invalid": "not-a-token",
        "another account on this node": await plugin.token_on(plugin.node, "tonnage-scheduler"),
        "the agent, bound to no pod": await plugin.token_on(None),
        "the agent on another node": await plugin.token_on(await world.add_node(kubelet=False)),
    }

    statuses = {who: (await plugin.post(token, json=plugin.body()))[0] for who, token in tokens.items()}

    assert statuses == dict(zip(tokens, [401, 401, 403, 403, 403], strict=True))
    assert ((await world.accounts())[0], await lists(world)) == before
