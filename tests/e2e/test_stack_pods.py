"""How simulated pods run and end, as Kubernetes' own controllers see them."""

import os
import signal
import time
from datetime import datetime

from tests.support.waiting import until
from tests.support.world import container
from tonnage.model.keys import IDLE_SINCE
from tonnage_cli.simulation.script import EXIT_CODE, READY_SECONDS, RUN_SECONDS, USE
from tonnage_cli.stack.processes import living

NEVER = {"restartPolicy": "Never"}


def holds(item, kind):
    return any(c["type"] == kind and c["status"] == "True" for c in item["status"].get("conditions", []))


def app(pod):
    return pod["status"].get("containerStatuses", [{"state": {}}])[0]


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


async def add_controller(world, kind, spec):
    path = f"/apis/{kind[0]}/v1/namespaces/{world.namespace}/{kind[1]}"
    await world.kube.post(path, {"metadata": {"name": "work"}, "spec": spec}, dict)
    world.controllers.append(f"{path}/work?propagationPolicy=Background")
    return f"{path}/work"


async def add_job(world, annotations=None, policy="Never", **spec):
    template = world.manifest("", mem=1000, annotations=annotations, spec={"restartPolicy": policy})
    return await add_controller(world, ("batch", "jobs"), {"template": template, **spec})


async def until_job(world, path, condition):
    async def reached():
        job = await world.kube.get(path, dict)
        assert holds(job, condition), job["status"]
        return job["status"]

    return await until(reached)


async def running_pods(world):
    return [pod["metadata"] for pod in await world.pods() if pod["status"]["phase"] == "Running"]


async def test_an_evicted_job_starts_again_and_then_completes(world):
    await world.add_node()
    job = await add_job(world)
    [first] = await until(lambda: running_pods(world))

    await world.kube.evict(world.namespace, first["name"], first["uid"], dry_run=False)

    async def replacements():
        return [pod for pod in await running_pods(world) if pod["uid"] != first["uid"]]

    [second] = await until(replacements)
    await world.annotate(second["name"], {RUN_SECONDS: "0"})
    status = await until_job(world, job, "Complete")
    assert (status["failed"], status["succeeded"]) == (1, 1)
    await world.until_accounts(({}, (0, 0)))


async def test_restarts_in_place_count_against_a_jobs_limit(world):
    await world.add_node()
    job = await add_job(world, {RUN_SECONDS: "0", EXIT_CODE: "3"}, "OnFailure", backoffLimit=1)

    status = await until_job(world, job, "Failed")

    assert status["conditions"][-1]["reason"] == "BackoffLimitExceeded"


async def test_an_ordered_stateful_set_waits_for_each_pod_to_be_ready(world):
    await world.add_node()
    template = world.manifest("", mem=1000, annotations={READY_SECONDS: "2"}, labels={"app": "work"})
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "work"}}, "template": template}
    await add_controller(world, ("apps", "statefulsets"), spec)

    async def both_ready():
        pods = await world.pods()
        assert [holds(pod, "Ready") and holds(pod, "ContainersReady") for pod in pods] == [True, True]
        return pods

    first, second = await until(both_ready)
    started = app(first)["state"]["running"]["startedAt"]
    assert seconds_between(started, second["metadata"]["creationTimestamp"]) >= 2
    assert first["status"]["podIP"] != second["status"]["podIP"]


async def test_a_pod_ends_although_the_stand_in_restarted_meanwhile(world):
    await world.add_node()
    await world.add_pod("a", mem=1000, annotations={RUN_SECONDS: "4", EXIT_CODE: "7"}, spec=NEVER)
    started = await world.until_pod("a", lambda pod: "startTime" in pod["status"])

    os.kill(living(world.stack)["kubelet"].pid, signal.SIGKILL)

    pod = await world.until_pod("a", lambda pod: pod["status"]["phase"] == "Failed")
    ended = app(pod)["state"]["terminated"]
    assert (ended["exitCode"], ended["startedAt"]) == (7, started["status"]["startTime"])


async def test_a_bad_value_holds_a_new_pod_back_until_it_is_corrected(world):
    node = await world.add_node()
    await world.add_pod("a", mem=1000, annotations={RUN_SECONDS: "5m"}, spec=NEVER)

    [event] = await until(lambda: world.kubernetes_events("InvalidSimulation"))
    assert event["message"] == f"{RUN_SECONDS} must be a whole number from 0 to 31536000, not '5m'"
    waiting = {"reason": "CreateContainerConfigError", "message": event["message"]}
    assert app(await world.pod("a"))["state"] == {"waiting": waiting}
    assert await world.lock(node) is None

    await world.annotate("a", {RUN_SECONDS: "0"})
    await world.until_pod("a", lambda pod: pod["status"]["phase"] == "Succeeded")


async def test_a_bad_value_on_a_running_pod_gets_an_event(world):
    await world.add_node()
    await world.add_pod("a", container(gpu=0))
    await world.running("a")

    await world.annotate("a", {READY_SECONDS: "-1"})

    [event] = await until(lambda: world.kubernetes_events("InvalidSimulation"))
    assert READY_SECONDS in event["message"]
    assert holds(await world.pod("a"), "Ready")


async def test_a_pod_that_states_idleness_is_marked_until_it_computes(world):
    def mark(pod):
        return pod["metadata"]["annotations"].get(IDLE_SINCE)

    await world.add_node()
    await world.add_pod("a", mem=1000, annotations={USE: "memory=500,idle=7200"})
    await world.until_pod("a", mark)
    assert 7200 <= time.time() - int(mark(await world.pod("a"))) < 7500

    await world.annotate("a", {USE: "memory=500,cores=10"})
    await world.until_pod("a", lambda pod: not mark(pod))
