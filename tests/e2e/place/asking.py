"""Asks `place` about a manifest, and finds out what becomes of the same manifest as a real pod."""

from tests.support.waiting import until
from tests.support.world import waiting_reason
from tonnage.kube.client import Rejected


async def place(world, manifest):
    pod = manifest | {"metadata": {"namespace": world.namespace} | manifest["metadata"]}
    return await until(lambda: world.request("tonnage.scheduler.place", {"pod": pod, "nodes": world.nodes}))


async def fate(world, manifest):
    """The pod's node, or None with why it was denied or waits. A pod that waits is deleted again."""
    try:
        name = (await world.kube.post(world.pods_path, manifest, dict))["metadata"]["name"]
    except Rejected as denial:
        return None, denial.message

    def decided(pod):
        """A pod that is `Queued` fits, and only waits for the next cycle."""
        why = waiting_reason(pod)
        return pod["status"]["phase"] == "Running" or (why and "Queued" not in why)

    pod = await world.until_pod(name, decided)
    if node := pod["spec"].get("nodeName"):
        return node, ""
    await world.delete(name)
    return None, waiting_reason(pod)


async def both_refuse(world, manifest, words, theirs=None):
    """`place` says `words`, and Kubernetes says the same or `theirs`."""

    async def refused():
        answer = await place(world, manifest)
        assert (answer.get("node"), answer.get("candidate")) == (None, None)
        assert words in " ".join([*answer.get("refused", ()), answer.get("error", "")])
        return True

    await until(refused)
    node, why = await fate(world, manifest)
    assert node is None
    assert (theirs or words) in why


async def both_place(world, manifest, node):
    async def placed():
        answer = await place(world, manifest)
        assert answer.get("node") == node, answer
        return answer

    answer = await until(placed)
    assert await fate(world, manifest) == (node, "")
    claims = await until(lambda: world.claims())
    assert claims[manifest["metadata"]["name"]]["grants"] == answer["grants"]


def required(kind, terms):
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


async def add_quota(world, name, hard, **spec):
    path = f"/api/v1/namespaces/{world.namespace}/resourcequotas"
    await world.kube.post(path, {"metadata": {"name": name}, "spec": {"hard": hard} | spec}, dict)

    async def counted():
        return (await world.kube.get(f"{path}/{name}", dict))["status"].get("used")

    await until(counted)
