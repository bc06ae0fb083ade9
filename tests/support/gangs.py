"""Gangs and priorities, for tests on a real stack."""

from contextlib import suppress

from tests.support.waiting import until
from tonnage.kube.client import Rejected

GROUP, SIZE = "scheduling.x-k8s.io/pod-group", "tonnage.io/gang-size"
LEAF, SPINE = "fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"


def member_of(gang, size, *, required="", preferred="", labels=None):
    """As arguments to `add_pod`."""
    keys = {"tonnage.io/required-topology": required, "tonnage.io/preferred-topology": preferred}
    notes = {SIZE: str(size)} | {key: value for key, value in keys.items() if value}
    return {"labels": {GROUP: gang} | (labels or {}), "annotations": notes}


async def add_gang(world, gang, size, *, only=None, required="", preferred="", labels=None, **rest):
    """Each member takes a whole card, unless told otherwise. Returns their names."""
    names = [f"{gang}-{number}" for number in (range(size) if only is None else only)]
    marks = member_of(gang, size, required=required, preferred=preferred, labels=labels)
    for name in names:
        await world.add_pod(name, **marks, **{"mem": 16_000} | rest)
    return names


async def nodes_of(world, names):
    return [(await world.running(name))["spec"]["nodeName"] for name in names]


async def priority(world, value, policy="PreemptLowerPriority"):
    """As a pod's `spec`."""
    name = f"p{value}-{policy}".lower()
    with suppress(Rejected):
        body = {"metadata": {"name": name}, "value": value, "preemptionPolicy": policy}
        await world.kube.post("/apis/scheduling.k8s.io/v1/priorityclasses", body, dict)
    spec = {"priorityClassName": name}

    async def admitted():
        """The API server's own cache of classes lags."""
        with suppress(Rejected):
            return await world.kube.post(
                f"{world.pods_path}?dryRun=All", world.manifest("probe", spec=spec), dict
            )

    await until(admitted)
    return spec


async def explain(world, name):
    return await world.request("tonnage.scheduler.explain", {"pod": await world.pod(name)})
