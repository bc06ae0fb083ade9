"""Pods as a controller makes them, with the CPU and memory that real ones ask for."""

from tests.support.waiting import until
from tests.support.world import waiting_reason


async def add_replicas(world, name, count, *containers, **rest):
    requests = {"requests": {"cpu": "100m", "memory": "128Mi"}}
    sized = [each | {"resources": each["resources"] | requests} for each in containers]
    template = world.manifest("", *sized, labels={"app": name}, **rest)
    spec = {"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": template}
    path = f"/apis/apps/v1/namespaces/{world.namespace}/replicasets"
    await world.kube.post(path, {"metadata": {"name": name}, "spec": spec}, dict)
    world.controllers.append(f"{path}/{name}")


async def phases(world):
    return {pod["metadata"]["name"]: pod["status"]["phase"] for pod in await world.pods()}


async def until_running_and_waiting(world, running, waiting, reason):
    """Until just so many pods run, and all the others have been refused for that reason."""

    async def settled():
        pods = await world.pods()
        states = [
            "waiting"
            if reason in waiting_reason(pod) and "nodeName" not in pod["spec"]
            else pod["status"]["phase"]
            for pod in pods
        ]
        assert sorted(states) == ["Running"] * running + ["waiting"] * waiting
        return True

    await until(settled)
