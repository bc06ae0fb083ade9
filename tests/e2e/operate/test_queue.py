"""`queue`, and what `explain` says of workloads and their turns, under the real kube-scheduler."""

import pytest

from tests.e2e.operate.cli import data, error, text
from tests.support.gangs import add_gang, priority
from tests.support.monitoring import value
from tests.support.stacks import GANGS_AND_PREEMPTION
from tests.support.waiting import until
from tonnage_cli.cluster import wait_for_namespace

pytestmark = pytest.mark.stack(GANGS_AND_PREEMPTION)


async def explained(world, name, condition):
    async def check():
        told = await data("explain", name, "-n", world.namespace, "--dir", world.stack.root)
        assert condition(told), told
        return told

    return await until(check)


def advice(told):
    return [" + ".join(change["text"] for change in each["changes"]) for each in told["suggestions"]]


async def test_room_that_is_kept_for_a_gang_shows_in_the_queue_and_explains_the_pod_behind(world):
    nodes, space = [await world.add_node(), await world.add_node()], world.namespace
    await world.add_pod("p0", mem=16000, annotations={"tonnage.io/preemptible": "false"})
    await world.running("p0")
    await add_gang(world, "big", 2, spec=await priority(world, 1000, "Never"))
    gang = await explained(world, "gang/big", lambda told: told["queue"] and told["queue"]["kept"])
    await world.add_pod("small", mem=1000)
    await world.waiting("small", "Queued")
    await add_gang(world, "half", 2, only=[0])

    assert advice(gang) == [f"wait for {space}/p0 to end"]
    assert "preemptionPolicy is Never" in gang["preemption"]
    small = await explained(world, "small", lambda told: told["keptFor"])
    assert (small["state"], small["keptFor"]) == ("refused", [f"{space}/gang/big"])
    assert f"{space}/gang/big" in small["ahead"]
    await explained(world, "gang/half", lambda told: told["queue"] and told["queue"]["state"] == "incomplete")
    here = "-n", space, "--dir", world.stack.root
    work = (await data("queue", *here))["work"]
    assert [(each["name"], each["priority"], each["state"]) for each in work] == [
        ("big", 1000, "waiting"),
        ("small", 0, "queued"),
        ("half", 0, "incomplete"),
    ]
    assert work[0]["kept"] == {"nodeCount": 2, "nodes": nodes, "waitsFor": [f"{space}/p0"]}
    assert "2 x 16000 MiB  waiting     2 nodes  it has room for 1 of 2 members" in await text("queue", *here)
    assert f"is kept for it, until the end of {space}/p0." in await text("explain", "gang/big", *here)
    assert await value(world, world.urls["scheduler"], "tonnage_namespace_pods_waiting", namespace=space) == 4


async def test_work_that_can_never_start_says_so(world):
    await world.add_node(cpu="64")
    await world.add_pod("greedy", mem=1000, cpu=200)
    await add_gang(world, "wide", 2)
    await world.waiting("greedy", "Insufficient cpu")

    greedy = await explained(world, "greedy", lambda told: told["never"])
    wide = await explained(world, "gang/wide", lambda told: told["never"])

    assert "it requests 200 of cpu, and no node that would do has more than 64" in greedy["message"]
    assert advice(greedy) == ["request at most 64 of cpu"]
    assert "even on an idle cluster, the gang has room for 1 of 2 members" in wide["message"]


async def test_a_pod_that_waits_for_its_own_quota_or_for_cpu_is_told_which_pod_to_wait_for(world):
    nodes = [await world.add_node(cpu="8") for _ in range(6)]
    last = {"nodeSelector": {"kubernetes.io/hostname": nodes[-1]}}
    await world.add_pod("p0", mem=4000, cpu=6, spec=last)
    await world.running("p0")
    await world.add_pod("hungry", mem=100, cpu=4, spec=last)
    await world.waiting("hungry", "Insufficient cpu")
    hungry = await explained(
        world, "hungry", lambda told: told["queue"] and told["queue"]["state"] == "waiting"
    )
    await world.set_quota(mem=4000)
    await world.add_pod("p1", mem=4000)
    await world.waiting("p1", "ResourceQuotaNotFit")

    over = await explained(world, "p1", lambda told: told["quota"] and told["queue"])

    wait = f"wait for {world.namespace}/p0 to end"
    assert advice(hungry) == ["request at most 2 of cpu", wait]
    assert advice(over) == ["raise limits.nvidia.com/gpumem in quota gpu to 8000", wait]
    assert "has a priority below its own" in over["preemption"]


async def test_controllers_are_explained_by_their_pods_and_a_namespace_may_be_called_job(world):
    await world.add_node()
    for group, kind in ("batch", "job"), ("apps", "deployment"), ("apps", "statefulset"):
        template, labels = world.manifest("", mem=16001, labels={"app": kind}), {"matchLabels": {"app": kind}}
        template["spec"]["restartPolicy"] = "Never" if kind == "job" else "Always"
        spec = {"template": template} | ({} if kind == "job" else {"selector": labels})
        path = f"/apis/{group}/v1/namespaces/{world.namespace}/{kind}s"
        await world.kube.post(path, {"metadata": {"name": "w"}, "spec": spec}, dict)
        world.controllers.append(f"{path}/w")

        told = await explained(world, f"{kind}/w", lambda told: told["never"])

        assert (await world.pod(told["workload"]["pod"]))["metadata"]["labels"]["app"] == kind
        assert (told["workload"]["kind"], told["workload"]["waiting"]) == (kind, 1)

    here = "--dir", world.stack.root
    await world.kube.post("/api/v1/namespaces", {"metadata": {"name": "job"}}, dict)
    await wait_for_namespace(world.kube, "job")
    await world.kube.post("/api/v1/namespaces/job/pods", world.manifest("w", gpu=0), dict)
    assert (await text("explain", "job/w", *here)).startswith("job/w: no-device")
    assert (await text("explain", f"{world.namespace}/job/w", *here)).startswith("job/w has these pods")
    assert "no pod of job/x in namespace default" in await error("explain", "job/x", *here)
    await world.kube.delete("/api/v1/namespaces/job/pods/w")


async def test_kube_scheduler_preempts_nobody_in_our_profile(world):
    await world.add_node(cpu="8")
    await world.add_pod("low", gpu=0, cpu=6)
    await world.running("low")
    await world.add_pod("high", gpu=0, cpu=6, scheduler="hami-scheduler", spec=await priority(world, 1000))

    assert "preemption" not in await world.waiting("high", "Insufficient cpu")
    assert "default scheduler" in (await explained(world, "high", bool))["preemption"]
    assert "deletionTimestamp" not in (await world.pod("low"))["metadata"]


@pytest.mark.parametrize("options", [(), ("--apply",)])
async def test_defrag_says_that_it_needs_queues(world, options):
    assert "only with the setting queues.enabled" in await error(
        "defrag", *options, "--dir", world.stack.root
    )
