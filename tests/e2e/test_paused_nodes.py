"""The scheduler's side of binding only while a node's agent serves. The tests play the agent."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage.deviceplugin.node_lock import read_lock
from tonnage.kube.pause import LOCK_EXPIRY, PAUSE_SECONDS
from tonnage.model import keys
from tonnage.vendors.builtin.nvidia import REGISTER_KEY


async def annotations(world, node):
    return (await world.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"]["annotations"]


async def node_with_a_silent_agent(world, **options):
    """The node, and the registration that a stock plugin would write for it."""
    node = await world.add_node(cards=1, kubelet=False, **options)
    await world.until_placeable(node)
    stock = (await annotations(world, node))[REGISTER_KEY]
    agents = [card | {"confirmsLocks": True} for card in json.loads(stock)]
    await world.annotate_node(node, {REGISTER_KEY: json.dumps(agents)})
    return node, stock


async def until_paused(world, node):
    async def paused():
        lock = read_lock(await annotations(world, node))
        return lock is not None and lock.is_pause and lock

    return await until(paused)


async def start_binding(world, node):
    pod = await world.add_pod("a", mem=1000, scheduler=BY_HAND)
    await world.hold(pod, node)
    return asyncio.create_task(world.bind(pod, node))


async def test_a_confirmation_of_an_earlier_lock_does_not_count(world):
    node, _ = await node_with_a_silent_agent(world)
    binding = await start_binding(world, node)
    await until_paused(world, node)
    stamp = (await annotations(world, node))[keys.LOCK_STAMP]

    await world.annotate_node(node, {keys.LOCK: None, keys.LOCK_CONFIRMED: stamp})
    await until_paused(world, node)
    assert "nodeName" not in (await world.pod("a"))["spec"]

    async def serve():
        now = await annotations(world, node)
        if (lock := read_lock(now)) is not None:
            change = {keys.LOCK: None} if lock.is_pause else {keys.LOCK_CONFIRMED: now[keys.LOCK_STAMP]}
            await world.annotate_node(node, change)
        return binding.done()

    await until(serve)
    assert await binding == ""


async def test_a_stock_plugin_that_replaces_the_agent_gets_pods_once_the_pause_has_expired(world):
    node, stock = await node_with_a_silent_agent(world)
    binding = await start_binding(world, node)
    taken = datetime.fromisoformat((await until_paused(world, node)).time)
    assert taken + LOCK_EXPIRY <= datetime.now(UTC) + timedelta(seconds=PAUSE_SECONDS)

    earlier = f"{taken - timedelta(seconds=PAUSE_SECONDS):%Y-%m-%dT%H:%M:%SZ}"
    await world.annotate_node(node, {REGISTER_KEY: stock, keys.LOCK: earlier})

    assert await binding == ""


async def test_a_pod_goes_to_another_node_while_an_agent_does_not_answer(world):
    other = await world.add_node(cards=1)
    await world.add_pod("filler", mem=16000)
    await world.running("filler")
    silent, _ = await node_with_a_silent_agent(world)
    await world.add_pod("a", mem=1000)
    await until_paused(world, silent)

    await world.delete("filler")

    assert (await world.running("a"))["spec"]["nodeName"] == other


async def test_another_vendors_pod_does_not_wait_for_the_agent(world):
    registration = {"hami.io/node-dcu-register": "DCU-a,10,16000,100,DCU-K100,0,true:"}
    node, _ = await node_with_a_silent_agent(
        world, annotations=registration, resources={"hygon.com/dcunum": 10}
    )
    limits = {"hygon.com/dcunum": 1, "hygon.com/dcumem": 1000, "hygon.com/dcucores": 10}
    pod = await world.add_pod("a", container(gpu=0, **limits), scheduler=BY_HAND)

    assert await world.bind(pod, node) == ""
