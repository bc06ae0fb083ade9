"""Work that waits for its queue is gated, and people can see why."""

import pytest

from tests.e2e.operate.cli import data, text
from tests.e2e.test_autoscaling import T4, ask, template, url  # noqa: F401
from tests.support.monitoring import value
from tests.support.rules import until_all_refused, worker
from tests.support.stacks import QUEUES
from tests.support.waiting import until
from tests.support.world import BY_HAND, container, waiting_reason

pytestmark = pytest.mark.stack(QUEUES)


async def test_a_burst_is_let_through_only_as_far_as_its_limit(world, teams):
    await world.add_node(cards=2)
    await teams.add("a", limit=5)

    await teams.submit("a", 30)

    await teams.until_running(a=2)
    gated = await teams.until_gated("a", 25)

    async def seen_by_an_autoscaler():
        return sum("0/1 nodes are available" in waiting_reason(pod) for pod in await world.pods()) == 3

    await until(seen_by_an_autoscaler)
    events = await until(lambda: world.kubernetes_events("WaitingForQueue"))
    assert "queue a has none of its limit of 5 left" in events[0]["message"]
    await teams.until_gated("a", len(gated))

    await teams.edit("a", cards=[])
    await until_all_refused(world, "a", 28)


async def test_no_node_is_bought_for_an_ungated_pod_whose_queue_has_since_filled(world, teams, url):  # noqa: F811
    await world.add_node(cards=1, model="NVIDIA-Tesla T4")
    await teams.add("a", limit=2)
    await teams.run("a", 1)
    pod, new = await world.add_pod("p", container(), scheduler=BY_HAND), template("new", T4)
    assert await ask(world, url, pod, new) == ["new"]

    await teams.edit("a", cards=[{"limit": 1}])

    async def refused():
        return await ask(world, url, pod, new) == {"new": "QueueLimitReached"}

    await until(refused)


async def test_a_gang_past_its_limit_stays_gated_as_a_whole(world, teams):
    await world.add_node(cards=4)
    await teams.add("a", limit=3)
    await teams.submit("a", 4, gang=True)

    async def told():
        return any(
            "its gang needs 4" in each["message"] for each in await world.kubernetes_events("WaitingForQueue")
        )

    await until(told)
    await teams.until_gated("a", 4)

    await teams.edit("a", cards=[{"limit": "4"}])
    await teams.until_running(a=4)


async def test_with_no_queue_pods_start_and_anothers_gate_is_left_alone(world):
    await world.add_node(cards=2)
    await world.add_pod("held", worker(), spec={"schedulingGates": [{"name": "example.com/wait"}]})
    await world.add_pod("plain", worker())
    await world.running("plain")
    gates = (await world.pod("held"))["spec"]["schedulingGates"]
    assert [gate["name"] for gate in gates] == ["example.com/wait", "tonnage.io/queue"]

    await world.kube.patch(f"{world.pods_path}/held", {"spec": {"schedulingGates": gates[1:]}}, dict)

    await world.running("held")


async def test_a_namespace_joins_a_queue_by_its_labels(world, teams):
    await world.add_node(cards=2)
    await teams.add("a", namespaces=[], namespaceSelector={"matchLabels": {"team": "a"}})
    await world.add_pod("p", worker())
    await world.running("p")

    await world.kube.patch(
        f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": {"team": "a"}}}, dict
    )

    await teams.until_status("a", use="1", borrowed="1")


async def test_a_faulty_queue_says_so_until_it_is_mended(world, teams):
    await world.add_node(cards=2)
    await teams.add("child", parent="later", guarantee=1)
    [condition] = (await teams.status("child"))["conditions"]
    assert (condition["status"], condition["reason"]) == ("False", "UnknownParent")

    await teams.add("later", namespaces=[])

    async def ready():
        return (await teams.status("child"))["conditions"][0]["status"] == "True"

    await until(ready)


async def test_the_commands_and_metrics_show_the_tree_the_turn_and_the_borrowers(world, teams):
    await world.add_node(cards=4)
    await teams.add("lab", namespaces=[], minRuntimeSeconds=3600)
    await teams.add("a", parent="lab", guarantee=1, limit=4)
    await teams.add("b", parent="lab", guarantee="2.5")
    await teams.run("a", 4)
    await teams.submit("a", 1, app="more")
    await teams.submit("b", 1)
    await teams.until_status("b", waiting="1")
    here = "-n", world.namespace, "--dir", world.stack.root

    async def listed():
        work = (await data("queue", *here))["work"]
        assert [(each["queue"], each["state"]) for each in work] == [("b", "waiting"), ("a", "gated")]
        return True

    await until(listed)

    assert [line.split() for line in (await text("queue", *here)).splitlines()[:4]] == [
        ["Queue", "Weight", "Guarantee", "Limit", "Use", "Share", "Borrowed", "Waiting"],
        ["lab", "1", "3.5", "-", "4", "4", "0.5", "2"],
        ["a", "1", "1", "4", "4", "3", "3", "1"],
        ["b", "1", "2.5", "-", "0", "1", "0", "1"],
    ]
    told = " ".join((await text("explain", "deployment/b", *here)).split())
    assert "It is the turn of queue b. Cards borrowed: a 3." in told
    assert "these are above theirs: a. 4 of their 4 pods are within the minimum runtime" in told
    gated = await data("explain", "deployment/more", *here)
    assert gated["state"] == "gated"
    assert [change["kind"] for each in gated["suggestions"] for change in each["changes"]] == ["pods"]
    assert "queue a has none of its limit of 4 left" in gated["message"]
    assert await value(world, world.urls["accounting"], "tonnage_queue_borrowed_cards", queue="a") == 3
    assert "The ledger equals the recount" in await text("audit", "--dir", world.stack.root)
