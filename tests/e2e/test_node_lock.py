"""One pod at a time through a node's lock, and no lock left behind."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.recount import slices
from tests.support.waiting import until
from tests.support.world import BY_HAND, LOCK
from tonnage.model import keys


def scheduler_requests(world, *, conflicts=False):
    entries = map(json.loads, world.stack.audit_log.read_text().rpartition("\n")[0].splitlines())
    return Counter(
        (entry["verb"], entry["objectRef"]["resource"], entry["objectRef"].get("subresource"))
        for entry in entries
        if entry["user"]["username"].endswith(":tonnage-scheduler")
        and world.namespace in entry["requestURI"]
        and entry["objectRef"]["resource"] != "events"
        and (entry["responseStatus"]["code"] == 409) == conflicts
    )


async def has_had_its_first_writes(world, node):
    """Kubernetes and accounting each write to a new node, and a lock that met either would be tried again."""
    meta = (await world.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"]
    return "node.alpha.kubernetes.io/ttl" in meta["annotations"] and keys.SERVED in meta["labels"]


@pytest.mark.field("HAMi#1367")
async def test_forty_pods_on_one_node_bind_in_turn_for_three_requests_each(world):
    node = await world.add_node(cards=8)
    await until(lambda: has_had_its_first_writes(world, node))

    await asyncio.gather(*(world.add_pod(f"p{n}", mem=1000 + n) for n in range(40)))

    for n in range(40):
        await world.until_pod(
            f"p{n}", lambda pod: pod["metadata"].get("labels") == {"hami.io/vgpu-node": node}
        )
        pod = await world.running(f"p{n}")
        [(card, memory, _)] = slices(pod)["app"]
        env = json.loads(pod["metadata"]["annotations"]["tonnage.io/simulated-env"])["app"]
        assert (memory, env["NVIDIA_VISIBLE_DEVICES"], env["CUDA_DEVICE_MEMORY_LIMIT_0"]) == (
            1000 + n,
            card,
            f"{memory}m",
        )
    await until(lambda: sum(n for (verb, *_), n in scheduler_requests(world).items() if verb != "get") >= 120)
    requests = scheduler_requests(world)
    # A bind reads the node itself if the watch is slow.
    assert requests.pop(("get", "nodes", None), 0) + scheduler_requests(world, conflicts=True).total() <= 2
    assert requests == {
        ("patch", "nodes", None): 40,
        ("create", "pods", "binding"): 40,
        ("patch", "pods", None): 40,
    }
    assert await world.kubernetes_events("FailedScheduling") == []
    await world.until_ledger_equals_recount()
    await world.until_unlocked(node)


async def bound_but_not_allocated(world):
    node = await world.add_node(kubelet=False)
    assert await world.bind(await world.add_pod("a", mem=100, scheduler=BY_HAND), node) == ""
    return node


@pytest.mark.parametrize("fate", ["deleted", "replaced", "rejected by the kubelet"])
@pytest.mark.field("HAMi#1271")
async def test_the_next_pod_binds_once_the_holder_is_out_of_the_way(world, fate):
    node = await bound_but_not_allocated(world)
    queued = asyncio.create_task(world.bind(await world.add_pod("b", mem=200, scheduler=BY_HAND), node))
    await until(lambda: [event for event in world.heard("claim.held") if event["pod"] == "b"])
    assert (await world.lock(node)).endswith(",a")

    if fate == "rejected by the kubelet":
        await world.kube.patch(f"{world.pods_path}/a/status", {"status": {"phase": "Failed"}}, dict)
    else:
        await world.delete("a")
    if fate == "replaced":
        await world.add_pod("a", mem=100, scheduler=BY_HAND)

    assert await queued == ""
    assert (await world.lock(node)).endswith(",b")


async def test_a_lock_that_a_plugin_forgot_is_cleared_once_its_pod_is_allocated(world):
    node = await bound_but_not_allocated(world)

    await world.annotate("a", {"hami.io/bind-phase": "success"})

    await world.until_unlocked(node)


async def test_a_lock_whose_scheduler_died_before_its_commit_is_cleared(world, faulty):
    node = await world.add_node()
    pod = await world.add_pod("a", mem=100, scheduler=BY_HAND)
    await world.hold(pod, node, faulty.url)

    async def die_after(forward):
        answer = await forward()
        if answer.status == 200:  # A conflict takes no lock, and is tried again.
            faulty.child.process.kill()
            await asyncio.to_thread(faulty.child.process.wait)
        return answer

    faulty.on("PATCH", "/nodes/", die_after)
    await asyncio.gather(world.bind(pod, node, faulty.url), return_exceptions=True)
    assert (await world.lock(node)).endswith(",a")

    await world.add_pod("b", mem=200)

    await world.running("b")
    assert "tonnage.io/settled" in (await world.pod("a"))["metadata"]["annotations"]


@pytest.mark.parametrize(
    "value",
    ["{now},{namespace},long-gone", "{now},{namespace},unbound", "2020-01-01T00:00:00Z", "garbage", ""],
)
async def test_a_lock_that_someone_else_left_is_cleared(world, value):
    node = await world.add_node()
    await world.add_pod("unbound", mem=100, scheduler=BY_HAND)
    now = datetime.now(UTC).isoformat(timespec="seconds")
    await world.annotate_node(node, {LOCK: value.format(now=now, namespace=world.namespace)})

    await world.add_pod("b", mem=200)

    await world.running("b")
    assert await world.kubernetes_events("BindingFailed") == []
