"""What the API server and the webhook make of a Queue, and what operators see of it."""

import re

import aiohttp
import pytest
from msgspec import inspect

from tests.e2e.operate.cli import data
from tests.support.monitoring import ALERTS, PANELS, prometheus
from tests.support.queued_cluster import queue_json
from tests.support.stacks import QUEUES
from tests.support.waiting import until
from tonnage.kube.client import Rejected
from tonnage.model.queue import QUEUES_PATH, QueueSpec, QueueStatus
from tonnage_cli.manifests import queue_crd

pytestmark = pytest.mark.stack(QUEUES)


def fields_of_model(kind):
    if isinstance(kind, inspect.UnionType):
        return fields_of_model(kind.types[0])
    if isinstance(kind, inspect.VarTupleType):
        return fields_of_model(kind.item_type)
    return {each.encode_name: fields_of_model(each.type) for each in getattr(kind, "fields", ())}


def fields_of_schema(schema):
    properties = schema.get("items", schema).get("properties", {})
    return {name: fields_of_schema(each) for name, each in properties.items()}


def test_the_schema_has_each_field_of_the_model_since_the_api_server_drops_others():
    (version,) = queue_crd.manifest()["spec"]["versions"]

    assert fields_of_schema(version["schema"]["openAPIV3Schema"]) == {
        "spec": fields_of_model(inspect.type_info(QueueSpec)),
        "status": fields_of_model(inspect.type_info(QueueStatus)),
    }


async def test_amounts_are_taken_as_people_type_them(world, teams):
    await world.add_node(cards=8)
    await teams.add("typed", {"guarantee": 1})

    for written, shown in ((3, "3"), ("4.5", "4.5"), (2.5, "2.5"), (".25", "0.25"), ("500m", "0.5")):
        await teams.edit("typed", cards=[{"guarantee": written}])
        await teams.until_status("typed", guarantee=shown)


@pytest.mark.parametrize(
    ("spec", "status", "message"),
    [
        ({"weight": -1}, 422, "spec.weight"),
        ({"minRuntimeSeconds": "10m"}, 422, "spec.minRuntimeSeconds"),
        ({"maxCardsPerPod": "half"}, 422, "spec.maxCardsPerPod"),
        ({"cards": [{"guarantee": "4,5"}]}, 422, "spec.cards[0].guarantee"),
        ({"cards": [{"reserved": -0.5}]}, 422, "spec.cards[0].reserved"),
        ({"cards": [{"limit": "80Gi"}]}, 422, "spec.cards[0].limit"),
        ({"cards": [{"model": f"M{n}"} for n in range(17)]}, 422, "at most 16 items"),
        ({"namespaces": ["vision, speech"]}, 422, "spec.namespaces[0]"),
        ({"namespaceSelector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}, 422, "operator"),
        ({"cards": [{"guarantee": True}]}, 403, "must be a number of cards"),
        ({"cards": [{"guarantee": 2, "limit": 1}]}, 403, "guarantee is more than its limit"),
        ({"cards": [{"reserved": 1}]}, 403, "reserved is more than its guarantee"),
        ({"cards": [{"model": "H100"}, {"model": "H100"}]}, 403, "two entries"),
        ({"parent": "mistaken"}, 403, "its own parent"),
    ],
)
async def test_a_mistake_is_denied_and_named(world, spec, status, message):
    with pytest.raises(Rejected, match=re.escape(message)) as caught:
        await world.kube.post(f"{QUEUES_PATH}?dryRun=All", queue_json("mistaken") | {"spec": spec}, dict)

    assert caught.value.status == status


async def test_a_mistake_that_got_in_while_admission_was_away_blocks_no_other_edit(world, teams):
    with world.paused("admission"):
        await teams.add("old", {"guarantee": 2, "limit": 1})

    await teams.edit("old", weight=2)
    with pytest.raises(Rejected, match=r"denied the request: it is its own parent \("):
        await teams.edit("old", parent="old")


async def test_a_fault_of_the_tree_is_admitted_and_the_doctor_reports_it(world, teams):
    async def findings():
        report = await data("doctor", "--dir", world.stack.root)
        return [(each["status"], each["message"]) for each in report["findings"] if each["check"] == "queues"]

    await teams.add("child", parent="later")
    ((status, message),) = await findings()
    assert (status, message.startswith("Queue child: "), "later" in message) == ("warning", True, True)

    await teams.add("later", namespaces=[])

    async def is_ready():
        return (await teams.status("child"))["conditions"][0]["status"] == "True"

    await until(is_ready)
    assert await findings() == [("ok", "Every queue is as its spec says (2 queues).")]


async def test_the_panels_and_alerts_of_queues_have_data_when_a_guarantee_is_withheld(world, teams, tmp_path):
    await world.add_node(cards=2)
    await teams.add("lender", {"guarantee": 2})
    await teams.add("borrower", minRuntimeSeconds=3600)
    await teams.add("orphan", parent="nobody")
    await teams.run("borrower", 2)
    await teams.submit("lender", 1)
    panels = [
        each["expr"] for panel in PANELS for each in panel["targets"] if "tonnage_queue_" in each["expr"]
    ]

    with prometheus(world.stack, tmp_path) as url:

        async def queues(expression):
            try:
                async with world.http.get(f"{url}/api/v1/query", params={"query": expression}) as response:
                    assert response.status == 200, await response.text()
                    return {each["metric"]["queue"] for each in (await response.json())["data"]["result"]}
            except aiohttp.ClientConnectionError:
                return set()

        assert await until(lambda: queues(ALERTS["TonnageQueueBelowGuarantee"]["expr"])) == {"lender"}
        assert await queues(ALERTS["TonnageQueueNotReady"]["expr"]) == {"orphan"}
        assert [await queues(each) for each in panels] == [{"lender", "borrower"}] * 5
