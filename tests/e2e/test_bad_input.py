"""Bad input gets a clear error, changes nothing, and troubles nobody else."""

import asyncio
import json
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.support.recount import ALLOCATED, slices
from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage.kube.client import Rejected
from tonnage_cli.simulation.nodes import REGISTER, simulated_node


@pytest.mark.field("HAMi#2718")
@pytest.mark.parametrize("gibibytes", [16, 4, 2, 1])
async def test_memory_in_bytes_is_denied_with_the_unit(world, gibibytes):
    with pytest.raises(Rejected, match=f"the unit is MiB, not bytes, so write {gibibytes * 1024}"):
        await world.add_pod("p", mem=f"{gibibytes}Gi")


async def test_memory_in_bytes_that_skipped_admission_is_not_scheduled(world):
    await world.add_node()

    await world.add_exempt_pod("p", mem="16Gi", scheduler="tonnage-scheduler")

    await world.waiting("p", "the unit is MiB")
    assert await world.claims() == {}


async def test_a_percent_sign_in_an_annotation_is_not_read_as_a_format(world):
    await world.add_node()
    weights = {"hami.io/device-scoring-weights": "%d"}

    await world.add_exempt_pod("p", annotations=weights, scheduler="tonnage-scheduler")

    async def told():
        events = await world.kubernetes_events("FailedScheduling")
        return any("not ' percentd'" in event["message"] for event in events)

    await until(told)


@pytest.mark.parametrize(("text", "mib"), [("3k", 3000), ("1Ki", 1024)])
@pytest.mark.field("HAMi#1417")
async def test_suffixes_are_valid(world, text, mib):
    node = await world.add_node()

    await world.add_pod("p", mem=text)

    assert slices(await world.running("p")) == {"app": [(world.card(node), mib, 0)]}


async def test_a_malformed_registration_closes_one_node_and_is_reported_once(world):
    bad = await world.add_node(annotations={REGISTER: '[{"id": "GPU-a", "devmem": '})
    good = await world.add_node()
    for n in range(3):
        await world.annotate_node(bad, {"touched": str(n)})
    await world.add_pod("first")
    assert (await world.running("first"))["spec"]["nodeName"] == good
    await world.add_pod("second")
    await world.waiting("second", "1 node unregistered")

    await world.annotate_node(bad, simulated_node(bad)["metadata"]["annotations"])

    await world.running("second")
    assert [(event["node"], REGISTER in event["message"]) for event in world.heard("node.invalid")] == [
        (bad, True)
    ]

    async def reports():
        events = await world.kubernetes_events("InvalidRegistration", "default")
        return [event["involvedObject"]["name"] for event in events].count(bad)

    assert await until(reports) == 1


@pytest.mark.field("HAMi#2958")
async def test_a_truncated_allocation_is_withheld_on_its_card_until_it_is_repaired(world):
    node = await world.add_node(cards=2)
    await world.add_pod("tenant", mem=4000)
    whole = (await world.running("tenant"))["metadata"]["annotations"][ALLOCATED]
    before = await world.until_ledger_equals_recount()
    await world.annotate("tenant", {ALLOCATED: whole[:-7]})
    await until(lambda: world.heard("pod.invalid"))
    assert (await world.accounts())[0] == before

    await world.restart("accounting")
    await world.until_ready("accounting")
    for n in range(3):
        await world.annotate("tenant", {"touched": str(n)})
    await world.add_pod("first")
    await world.running("first")
    await world.add_pod("second")

    await world.waiting("second", "CardInsufficientMemory on 2 of 2 cards")
    assert (await world.claims())["tenant"]["withheld"]
    assert [event["pod"] for event in world.heard("pod.invalid")] == ["tenant"] * 2  # Once by each writer.
    await world.annotate("tenant", {ALLOCATED: whole})
    await until(lambda: world.heard("claim.recounted"))
    assert len(await world.until_ledger_equals_recount()) == 2
    assert (await world.claims())["tenant"]["node"] == node


async def test_editing_an_allocation_does_not_lower_its_charge(world):
    node = await world.add_node(cards=2)
    await world.add_pod("tenant", percent=50)
    [(card, _, _)] = slices(await world.running("tenant"))["app"]
    [other] = {world.card(node, 0), world.card(node, 1)} - {card}

    await world.annotate("tenant", {ALLOCATED: f"{other},NVIDIA,1,0:;", "hami.io/vgpu-node": "elsewhere"})

    await world.until_accounts(({card: (1, 8000, 0), other: (1, 8000, 0)}, (16_000, 100)))

    await world.annotate("tenant", {ALLOCATED: f"{card},NVIDIA,1,0:;"})
    await world.restart("accounting")
    await world.until_ready("accounting")
    assert await world.accounts() == ({card: (1, 8000, 0)}, (8000, 50))


async def test_a_pod_nested_past_pythons_limit_stops_no_watch_and_no_list(world):
    await world.add_node()
    await world.add_pod("deep", gpu=0, scheduler=BY_HAND)
    fields = '{"f:a":' * 3000 + "{}" + "}" * 3000
    entry = (
        '{"manager":"m","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":'
        + fields
        + "}"
    )
    kubectl = [world.stack.bin / "kubectl", "--kubeconfig", world.stack.kubeconfig, "-n", world.namespace]
    patch = ["patch", "pod", "deep", "--type=merge", "-p", '{"metadata":{"managedFields":[' + entry + "]}}"]
    pids = world.stack.status().pids
    await asyncio.to_thread(subprocess.run, [*kubectl, *patch], check=True, capture_output=True)

    await world.add_pod("first", mem=1000)
    await world.running("first")
    assert world.stack.status().pids == pids
    await world.restart("accounting")
    await world.until_ready("accounting")

    assert list(await world.claims()) == ["first"]


async def test_selectors_too_large_for_a_message_are_denied(world):
    containers = [container(f"c{n}", mem=1) for n in range(64)]

    with pytest.raises(Rejected, match="selectors, repeated for each container, exceed 256 KiB"):
        await world.add_pod("p", *containers, annotations={"nvidia.com/nouse-gpuuuid": "x" * 16_000})


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"Pod": 3}', b"\xff\xfe", b"[" * 100_000])
async def test_a_malformed_body_gets_a_400(world, body):
    routes = [f"{world.urls['scheduler']}/{verb}" for verb in ("filter", "bind", "preempt")]
    for url in [*routes, f"{world.urls['admission']}/webhook"]:
        async with world.http.post(url, data=body) as response:
            assert (response.status, (await response.text())[:20]) == (400, "invalid request body")


async def test_a_body_past_the_limit_is_refused_unread(world):
    address = urlsplit(world.urls["scheduler"])
    reader, writer = await asyncio.open_connection(address.hostname, address.port)

    writer.write(b"POST /filter HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n{" % ((64 << 20) + 1))

    assert (await reader.readline()).startswith(b"HTTP/1.1 413")
    writer.close()


async def test_a_filter_over_5000_long_names_is_within_the_limit(world):
    node = await world.add_node()
    pod = await world.add_pod("p", scheduler=BY_HAND)

    answer = await world.filter(pod, [f"{n:0253}" for n in range(4999)] + [node])

    assert answer["NodeNames"] == [node]


async def test_a_name_cannot_reach_another_path(world):
    node = await world.add_node()
    pod = await world.add_pod("p", scheduler=BY_HAND)
    pod["metadata"]["name"] = "p/status"

    assert "no object can be named" in await world.bind(pod, node)

    assert "nodeName" not in (await world.pod("p"))["spec"]


ASK = {"container": 0, "name": "app", "role": "app", "vendor": "NVIDIA", "count": 1, "memory": 100}


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"uid": ""}, "$.uid"),
        ({"v": 2}, "$.v"),
        ({"demand": {"asks": []}}, "$.demand.asks"),
        ({"demand": {"asks": [ASK | {"memory": -5000}]}}, "$.demand.asks[0].memory"),
        ({"demand": {"asks": [ASK | {"vendor": "ACME"}]}}, "unknown vendor 'ACME'"),
        ({"demand": {"asks": [ASK, ASK]}}, "in order of container"),
    ],
)
async def test_a_bad_reservation_is_refused_and_holds_nothing(world, change, error):
    node = await world.add_node()
    good = {
        "uid": world.namespace,
        "namespace": world.namespace,
        "name": "p",
        "node": node,
        "demand": {"asks": [ASK]},
    }

    reply = await world.bus.request("tonnage.accounting.reserve", json.dumps(good | change).encode(), 5)

    assert reply.headers["Nats-Service-Error-Code"] == "400"
    assert error in json.loads(reply.data)["error"]
    assert await world.claims() == {}
    assert (await world.request("tonnage.accounting.reserve", good | {"later": 1}))["claim"][
        "state"
    ] == "held"
