"""By default a pod that is over its quota is denied, and its ReplicaSet tries again."""

from tests.operators.scene import name_of
from tests.support.waiting import until
from tests.support.world import HOLD


async def test_a_rollout_at_full_quota_completes_although_new_replicas_are_denied(scene, world):
    await scene.add_nodes("a")
    await scene.apply("vllm-slices.yaml")
    old = await scene.until_running(4)

    await scene.kubectl("annotate", "pods", "--all", f"{HOLD}=terminating")
    await scene.kubectl("set", "image", "deployment/vllm", "vllm=vllm/vllm-openai:next")
    denial = (await until(lambda: world.kubernetes_events("FailedCreate")))[0]
    assert "exceeding resource quota" in denial["message"]

    # The one that is stopping goes last, because the rollout then deletes the others.
    for pod in sorted(await world.pods(), key=lambda pod: "deletionTimestamp" in pod["metadata"]):
        await world.annotate(name_of(pod), {HOLD: None})
    await scene.until_running(4, without=old)
