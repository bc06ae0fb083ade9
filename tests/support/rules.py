"""Kubernetes' placement rules, and Jobs, as parts of test manifests."""

from tests.support.gangs import member_of
from tests.support.waiting import until
from tests.support.world import container

HOST = "kubernetes.io/hostname"
CARD = 16_000


def worker(cards=1, cpu=1, mem=CARD):
    return container(gpu=cards, mem=mem, cpu=cpu, memory="1Gi")


def near(labels, key, kind="podAffinity"):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": key}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def apart(labels, key=HOST):
    return near(labels, key, "podAntiAffinity")


async def add_job(
    world, name, count, *containers, gang=None, completions=None, spec=None, deadline=None, **topology
):
    """A Job of `count` pods at a time. `gang` is their gang's name and size, by default the Job's."""
    marks = member_of(*(gang or (name, count)), labels={"app": name}, **topology)
    template = world.manifest("", *containers, spec={"restartPolicy": "Never"} | (spec or {}), **marks)
    job = {
        "parallelism": count,
        "completions": completions or count,
        "backoffLimit": 99,
        "activeDeadlineSeconds": deadline,
        "template": template,
    }
    path = f"/apis/batch/v1/namespaces/{world.namespace}/jobs"
    await world.kube.post(path, {"metadata": {"name": name}, "spec": job}, dict)
    world.controllers.append(f"{path}/{name}?propagationPolicy=Orphan")


async def run(world, name, *containers, **rest):
    """Makes a pod, by default of one `worker`, and returns its node once it runs."""
    await world.add_pod(name, *(containers or [worker()]), **rest)
    return (await world.running(name))["spec"]["nodeName"]


async def pods_of(world, app, phase):
    pods = (pod for pod in await world.pods() if pod["metadata"].get("labels", {}).get("app") == app)
    return [p for p in pods if p["status"]["phase"] == phase and "deletionTimestamp" not in p["metadata"]]


async def until_count(world, app, count, phase="Running"):
    """The pods, once just so many are in that phase."""

    async def counted():
        pods = await pods_of(world, app, phase)
        assert len(pods) == count
        return (pods,)

    return (await until(counted))[0]


async def nodes_running(world, app, count):
    return sorted(pod["spec"]["nodeName"] for pod in await until_count(world, app, count))


async def until_all_refused(world, app, count):
    async def refused():
        pods = await pods_of(world, app, "Pending")
        return len(pods) == count and all("Unschedulable" in str(pod["status"]) for pod in pods)

    await until(refused)


def evicted(world):
    """The names of the pods that Tonnage has evicted, from its own history."""
    return sorted(event["pod"] for event in world.heard("pod.preempted"))


async def until_listed(world, name, condition):
    """Until the queue has a line for that pod or gang which meets the condition."""

    async def listed():
        page = await world.request("tonnage.scheduler.queue", {"namespace": world.namespace})
        return any(work["name"] == name and condition(work) for work in page.get("work", ()))

    await until(listed)


async def until_kept(world, name):
    await until_listed(world, name, lambda work: work["kept"])
