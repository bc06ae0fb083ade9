"""A filter or a bind that fails, at whichever step, leaves the accounts as they were."""

import asyncio

import pytest

from tests.support.proxy import refuse
from tests.support.waiting import until
from tests.support.world import BY_HAND, LOCK, world_in


@pytest.fixture
async def scene(world):
    """Two nodes under a quota, with a neighbour running on the first. Returns the pod under test."""
    await world.add_node()
    await world.set_quota(mem=12_000, cores=100)
    await world.add_pod("neighbour", mem=2000, cores=10)
    await world.running("neighbour")

    async def seen_to_start():
        """That is the last change to its claim, which the tests compare."""
        return (await world.claims())["neighbour"].get("started")

    await until(seen_to_start)
    await world.until_ledger_equals_recount()
    await world.add_node()
    return await world.add_pod("p", mem=4000, cores=20, scheduler=BY_HAND)


async def test_a_repeated_filter_changes_nothing(world, scene):
    first = await world.filter(scene)
    held = await world.claims()

    assert await world.filter(scene) == first
    assert await world.claims() == held


async def test_a_filter_that_finds_no_node_keeps_the_earlier_hold(world, scene):
    tiny = await world.add_node(memory=1000)
    await world.hold(scene, world.nodes[0])
    before = await world.claims()

    answer = await world.filter(scene, [tiny, "no-such-node"])

    assert answer["NodeNames"] == []
    assert answer["FailedAndUnresolvableNodes"][tiny].startswith("CardInsufficientMemory on 1 of 1 card")
    assert answer["FailedAndUnresolvableNodes"]["no-such-node"] == "node unregistered"
    assert await world.claims() == before


async def test_a_filter_with_a_bad_annotation_keeps_the_earlier_hold(world, scene):
    await world.hold(scene, world.nodes[0])
    before = await world.claims()

    answer = await world.filter(await world.annotate("p", {"hami.io/device-scoring-weights": "slot=1"}))

    assert "weights must be like" in answer["FailedAndUnresolvableNodes"][world.nodes[0]]
    assert await world.claims() == before


@pytest.mark.parametrize("earlier_hold", [False, True])
async def test_a_reservation_that_is_granted_after_the_filter_gave_up_is_undone(world, scene, earlier_hold):
    if earlier_hold:
        await world.hold(scene, world.nodes[0])
    before = await world.claims()

    with world.paused("accounting"):
        answer = await world.filter(scene, [world.nodes[1]])

    assert "tonnage.accounting.reserve failed" in answer["Error"]
    await until(lambda: world.heard("claim.")[-1]["message"].startswith(("released by", "restored")), 20)
    assert await world.claims() == before


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        pytest.param("PATCH", "/nodes/", 403, id="lock refused"),
        pytest.param("PATCH", "/nodes/", 500, id="lock unanswered"),
        pytest.param("POST", "/binding", 403, id="binding refused"),
        pytest.param("POST", "/binding", 409, id="binding always in conflict"),
        pytest.param("POST", "/binding", 500, id="binding unanswered"),
    ],
)
@pytest.mark.field("HAMi#2308")
async def test_a_bind_that_the_api_server_fails(world, scene, faulty, method, path, status):
    node, before = world.nodes[0], await world.accounts()
    await world.hold(scene, node, faulty.url)
    rule = faulty.on(method, path, refuse(status))

    assert await world.bind(scene, node, faulty.url)

    assert rule.hits
    await until(lambda: world.heard("claim.released"), 8)  # Sooner than the hold or the commit would lapse.
    assert await world.accounts() == before
    await world.until_unlocked(node)
    assert "nodeName" not in (await world.pod("p"))["spec"]
    await until(lambda: world.kubernetes_events("BindingFailed"))


async def test_a_bind_that_cannot_read_the_pod(world, scene, faulty):
    before = await world.accounts()
    await world.hold(scene, world.nodes[0])
    faulty.on("GET", "/pods/p$", refuse(500))

    assert "injected" in await world.bind(scene, world.nodes[0], faulty.url)

    assert await world.accounts() == before


@pytest.mark.parametrize("what", ["pod", "node"])
@pytest.mark.field("HAMi#2308")
async def test_a_bind_after_a_deletion(world, scene, what):
    node, before = world.nodes[1], await world.accounts()
    await world.hold(scene, node)
    await (world.delete("p") if what == "pod" else world.kube.delete(f"/api/v1/nodes/{node}"))

    assert await world.bind(scene, node)

    await world.until_accounts(before)


async def test_a_bind_whose_quota_was_lowered_since_its_filter(world, scene):
    node, before = world.nodes[0], await world.accounts()
    await world.hold(scene, node)
    await world.set_quota(mem=5000)

    assert "ResourceQuotaNotFit" in await world.bind(scene, node)

    assert await world.accounts() == before
    await world.until_unlocked(node)


async def test_a_bind_to_a_node_without_room_keeps_the_hold_on_another(world, scene):
    tiny = await world.add_node(memory=1000)
    await world.hold(scene, world.nodes[0])
    before = await world.claims()

    assert "CardInsufficientMemory" in await world.bind(scene, tiny)

    assert await world.claims() == before


async def test_a_binding_that_is_refused_on_another_node_returns_the_hold(world, scene, faulty):
    await world.hold(scene, world.nodes[0], faulty.url)
    before = await world.claims()
    faulty.on("POST", "/binding", refuse(403))

    assert await world.bind(scene, world.nodes[1], faulty.url)

    await until(lambda: world.heard("claim.")[-1]["message"].startswith("restored"), 8)
    assert await world.claims() == before


async def test_a_bind_to_another_node_than_the_filters_places_the_pod_there(world, scene):
    await world.hold(scene, world.nodes[0])

    assert await world.bind(scene, world.nodes[1]) == ""

    await world.running("p")
    assert (await world.until_ledger_equals_recount())[world.card(world.nodes[1])] == (1, 4000, 20)


@pytest.mark.field("HAMi#2308")
async def test_a_bind_that_waits_in_vain_for_the_lock(world, scene, faulty):
    node = await world.add_node(kubelet=False)
    await world.hold(holder := await world.add_pod("holder", mem=100, scheduler=BY_HAND), node)
    assert await world.bind(holder, node) == ""
    before = await world.accounts()
    await world.hold(scene, node, faulty.url)

    error = await world.bind(scene, node, faulty.url)

    assert f"locked for pod {world.namespace}/holder" in error
    assert await world.accounts() == before
    assert "NodeLocked" in (await world.filter(scene, [node], faulty.url))["FailedAndUnresolvableNodes"][node]


async def test_the_holder_of_a_lock_is_not_named_to_another_namespace(world, scene, faulty):
    node = await world.add_node(kubelet=False)
    async with world_in(world.stack) as other:
        await other.hold(holder := await other.add_pod("holder", mem=100, scheduler=BY_HAND), node)
        assert await other.bind(holder, node) == ""
        await world.hold(scene, node, faulty.url)

        assert "locked for a pod of another namespace" in await world.bind(scene, node, faulty.url)


async def test_a_bind_whose_commit_is_never_answered(world, scene, faulty):
    node, before = world.nodes[0], await world.accounts()
    await world.hold(scene, node, faulty.url)

    with world.paused("accounting"):
        assert await world.bind(scene, node, faulty.url)

    assert not [path for _, path in faulty.requests if path.endswith("/binding")]
    await world.until_accounts(before)
    await world.until_unlocked(node)


async def test_a_bind_whose_caller_hangs_up(world, scene, faulty):
    node, before = world.nodes[0], await world.accounts()
    await world.hold(scene, node, faulty.url)
    stalled = faulty.on("PATCH", "/nodes/", lambda forward: asyncio.Future())
    bind = asyncio.create_task(world.bind(scene, node, faulty.url))
    await until(lambda: stalled.hits)
    assert "in progress" in await world.bind(scene, node, faulty.url)

    bind.cancel()

    await until(lambda: world.heard("claim.released"), 8)
    assert await world.accounts() == before


async def test_a_pod_that_changed_since_its_filter_is_read_again_and_bound(world, scene, faulty):
    node = world.nodes[0]
    await world.hold(scene, node, faulty.url)

    async def edit_first(forward):
        await world.annotate("p", {"edited": "yes"})
        return await forward()

    faulty.on("POST", "/binding", edit_first, times=1)

    assert await world.bind(scene, node, faulty.url) == ""
    await world.running("p")
    await world.until_ledger_equals_recount()


async def test_a_repeated_bind_succeeds_and_changes_nothing(world, scene):
    node = world.nodes[0]
    await world.hold(scene, node)
    assert await world.bind(scene, node) == ""
    await world.running("p")
    before = await world.until_ledger_equals_recount()

    assert await world.bind(scene, node) == ""
    assert "already on node" in await world.bind(scene, world.nodes[1])

    assert (await world.accounts())[0] == before
    assert LOCK not in (await world.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"]["annotations"]
