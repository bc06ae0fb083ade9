"""LeaderWorkerSet's groups are gangs, with no setting."""

import pytest

from tests.operators import controllers
from tests.operators.scene import example, name_of
from tests.support.gangs import LEAF
from tests.support.rules import until_listed

EXAMPLE = "vllm-multi-node.yaml"
LOADING = "tonnage.io/simulated-ready-seconds"
KEY = "leaderworkerset.sigs.k8s.io/"


@pytest.fixture(scope="module", autouse=True)
def controller(stack):
    with controllers.leader_worker_set(stack):
        yield


def labels(pods, key):
    return {pod["metadata"]["labels"][KEY + key] for pod in pods}


def one_group(size=2, annotations=None):
    manifest = example(EXAMPLE)
    manifest["metadata"]["annotations"] = annotations or {}
    manifest["spec"]["replicas"] = 1
    manifest["spec"]["leaderWorkerTemplate"]["size"] = size
    return manifest


async def test_each_group_starts_whole_and_starts_again_after_a_failure(scene):
    await scene.add_nodes("a")
    await scene.apply(EXAMPLE)
    await scene.until_waiting(4)
    await scene.assert_nothing_was_held()

    await scene.add_nodes("aa")
    first = await scene.until_running(2)
    await scene.until_waiting(2)
    assert len(labels(first, "group-index")) == 1
    assert set(await scene.world.claims()) == set(map(name_of, first))

    await scene.add_nodes("a")
    await scene.until_running(4)
    await scene.record("lws")

    await scene.fail(first[1])
    await scene.until_running(4, without=first)


async def test_a_rollout_completes_on_a_full_cluster(scene):
    await scene.add_nodes("aaaaaa")
    await scene.apply(EXAMPLE)
    await scene.kubectl("scale", "leaderworkerset", "vllm", "--replicas=3")
    old = await scene.until_running(6)

    path = "/spec/leaderWorkerTemplate/workerTemplate/spec/containers/0/image"
    patch = f'[{{"op": "replace", "path": "{path}", "value": "vllm/vllm-openai:next"}}]'
    await scene.kubectl("patch", "leaderworkerset", "vllm", "--type=json", "-p", patch)

    new = await scene.until_running(6, without=old)
    (revision,) = labels(new, "template-revision-hash")
    assert revision not in labels(old, "template-revision-hash")


async def test_room_is_kept_for_workers_that_come_once_the_leader_is_ready(scene, world):
    manifest = one_group()
    manifest["spec"]["startupPolicy"] = "LeaderReady"
    leader = manifest["spec"]["leaderWorkerTemplate"]["leaderTemplate"]
    leader["metadata"] = {"annotations": {LOADING: "3600"}}
    await scene.add_nodes("a")
    await scene.apply(manifest)
    await scene.until_waiting(1)
    await scene.assert_nothing_was_held()
    await scene.record("lws-leader-ready-waiting")

    await scene.add_nodes("a")
    await world.running("vllm-0")
    await world.add_pod("rival", mem=1000)
    await until_listed(world, "rival", lambda work: work["state"] in ("queued", "waiting"))
    assert [name_of(pod) for pod in await world.pods()] == ["rival", "vllm-0"]

    await world.annotate("vllm-0", {LOADING: "0"})
    assert [name_of(pod) for pod in await scene.until_running(2)] == ["vllm-0", "vllm-0-1"]


async def test_exclusive_topology_gives_the_leader_a_domain_with_room_for_its_workers(scene):
    await scene.add_nodes("abc")
    await scene.apply(one_group(annotations={KEY + "exclusive-topology": LEAF}))
    await scene.until_waiting(1)
    await scene.assert_nothing_was_held()
    await scene.record("lws-exclusive-waiting")

    await scene.add_nodes("b")
    assert scene.leaves_by(KEY + "group-index", await scene.until_running(2)) == ["bb"]
    await scene.record("lws-exclusive")


async def test_each_subgroup_gets_a_domain_of_its_own(scene):
    manifest = one_group(4, {KEY + "subgroup-exclusive-topology": LEAF})
    manifest["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    await scene.add_nodes("aaab")
    await scene.apply(manifest)
    await scene.until_waiting(4)
    await scene.assert_nothing_was_held()

    await scene.add_nodes("b")
    assert scene.leaves_by(KEY + "subgroup-index", await scene.until_running(4)) == ["aa", "bb"]
    await scene.record("lws-subgroups")
