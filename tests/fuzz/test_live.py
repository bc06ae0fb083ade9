"""Mutated input against the real stack: all of it is answered, nothing restarts, and a pod still runs."""

import asyncio
import json
import random
import ssl
import subprocess
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from tests.builders import ALLOCATED
from tests.fuzz.mutation import mutated
from tests.fuzz.target import all_targets, as_bytes, pairs_in
from tests.fuzz.targets.messages import EXPLAIN, EXTENDER, REFIT, WANTED
from tests.fuzz.targets.objects import POD, WORDS, split
from tests.fuzz.targets.topology import PAYLOAD
from tests.support.vendors import ROWS
from tests.support.waiting import until
from tests.support.world import BY_HAND
from tonnage.api import subjects
from tonnage.kube.client import Rejected
from tonnage.model.errors import Invalid
from tonnage_cli.cluster import create

TARGETS = all_targets()
DEEP = b"[" * 5000 + b"]" * 5000
# Kinds that mutation seldom makes.
ALWAYS = [b"", b"null", b"\xff", DEEP, b'{"a":%s}' % DEEP, b'{"a":"\\ud800"}', b'{"\xff":1}']
EACH = 40


def inputs(seed, name):
    chance = random.Random(name)
    return [*ALWAYS, *(mutated(as_bytes(seed), [], chance) for _ in range(EACH))]


@pytest.fixture
async def watched(world):
    """Afterwards the same processes, with the same writer, place a pod on a new node."""
    await world.until_ready("refit", "topology")
    pids, epoch = world.stack.status().pids, (await world.query())["epoch"]
    yield world
    node = await world.add_node(labels={"fresh": "yes"})
    await world.add_pod("after", spec={"nodeSelector": {"test": world.namespace, "fresh": "yes"}})
    assert (await world.running("after"))["spec"]["nodeName"] == node
    await world.until_ready("accounting", "scheduler", "admission", "refit", "topology")
    assert (world.stack.status().pids, (await world.query())["epoch"]) == (pids, epoch)


def own(seed, world, node):
    """Whatever it is granted is in this test's namespace, and on its node."""
    text = as_bytes(seed).replace(b'"ml"', as_bytes([world.namespace])[1:-1])
    return text.replace(b'"n1"', as_bytes([node])[1:-1]).replace(b'"p"', b'"%s"' % node.encode())


async def test_http_bodies(watched):
    node = await watched.add_node()
    routes = {("scheduler", verb): body for verb, body in EXTENDER.items()} | {
        ("admission", "webhook"): {"request": {"uid": "u", "namespace": "ml", "object": POD}},
        ("refit", "refit"): REFIT,
        ("topology", "v1/lookup"): PAYLOAD,
        ("topology", "v1/generate"): PAYLOAD | {"engine": {"name": "graph"}},
    }
    for (service, route), seed in routes.items():
        seen = set()
        for body in inputs(own(seed, watched, node), route):
            async with watched.http.post(f"{watched.urls[service]}/{route}", data=body) as response:
                assert response.status < 500, (route, body)
                seen.add(response.status)
        assert seen > {400}, route


async def test_nats_requests(watched):
    node = await watched.add_node()
    claim, graph = {"uid": "p", "node": "n1"}, PAYLOAD | {"engine": {"name": "graph"}}
    requests = {
        subjects.RESERVE: claim | {"namespace": "ml", "name": "p", "demand": WANTED, "holdSeconds": 1},
        subjects.RELEASE: claim | {"attempt": "a"},
        subjects.COMMIT: claim | {"version": 1},
        subjects.MOVE: claim | {"version": 1, "container": 0, "vendor": "NVIDIA", "allowed": ["a"]},
        subjects.CHECK: {"namespace": "ml", "demand": WANTED},
        subjects.QUERY: {"node": "n1", "namespace": "ml", "cursor": ""},
        subjects.PLACE: {"pod": POD, "nodes": ["n1"]},
        subjects.EXPLAIN: EXPLAIN,
        subjects.QUEUE: {"namespace": "ml", "cursor": "", "needOffer": False},
        subjects.TOPOLOGY_RECONCILE: graph,
        subjects.TOPOLOGY_GRAPH: graph,
        subjects.TOPOLOGY_PLAN: PAYLOAD | {"engine": {"name": "k8s"}},
        subjects.TOPOLOGY_RELAY: {"route": "lookup", "payload": graph, "id": "a"},
    }
    odd = {"traceparent": "00-zz", "tracestate": "=,=", "baggage": "%ff=;"}
    for subject, seed in requests.items():
        codes = set()
        for body in inputs(own(seed, watched, node), subject):
            reply = await watched.bus.request(subject, body, 20, headers=odd if not body else None)
            assert json.loads(reply.data)["v"] == 1
            codes.add((reply.headers or {}).get("Nats-Service-Error-Code"))
        assert {None, "400"} <= codes, subject


async def test_messages_on_the_journals_feed(watched):
    node = await watched.add_node()
    for body in inputs(TARGETS["journal_batch"].seeds[0], "feed")[:12]:
        await watched.bus.publish(subjects.JOURNAL_FEED, body)
        await watched.until_placeable(node)


async def test_a_pod_with_thousands_of_containers_that_was_put_on_a_node(watched):
    row = ROWS["metax-sgpu"]
    watched.nodes.append(node := f"{watched.namespace}-wide")
    await create(watched.kube, row.node(node, 64))
    apps = [row.container(f"c{number}") for number in range(1500)]

    await watched.add_exempt_pod("wide", *apps, scheduler=BY_HAND, spec={"nodeName": node})

    await until(lambda: watched.heard("pod.invalid"))
    charged = (await watched.claims())["wide"]["cards"]
    assert list(charged.values()) == [{"slots": 16, "memory": 65536, "cores": 100}] * 64


def cases(name, each):
    """For each vendor: its row, amounts of resources and annotations."""
    chance = random.Random(name)
    for seed in TARGETS[name].seeds:
        for _ in range(each):
            with suppress(Invalid):
                yield split(mutated(seed, WORDS.encode().split(), chance))


async def test_annotations_of_nodes_and_pods(watched):
    stored = 0
    for number, (row, amounts, annotations) in enumerate(cases("registration", 3)):
        node = row.node(f"{watched.namespace}-odd{number}", 2)
        lock = mutated(TARGETS["node_lock"].seeds[number % 2], [], random.Random(number))
        node["metadata"]["annotations"] = annotations | pairs_in(lock)
        node["status"]["capacity"] |= amounts
        with suppress(Rejected):
            await create(watched.kube, node)
            watched.nodes.append(node["metadata"]["name"])
    for number, (_, limits, annotations) in enumerate([*cases("allocation", 3), *cases("device_request", 2)]):
        app = {"name": "app", "image": "none", "resources": {"limits": limits}}
        spec = {"nodeName": watched.nodes[number % len(watched.nodes)]}
        with suppress(Rejected):
            await watched.add_exempt_pod(
                f"p{number}", app, annotations=annotations, scheduler=BY_HAND, spec=spec
            )
            stored += 1

    await until(lambda: watched.heard("node.invalid") and watched.heard("pod.invalid"))
    assert min(stored, len(watched.nodes)) > 20


async def test_text_that_is_not_unicode_in_a_pod(watched):
    """The API server hands on bytes that are not UTF-8, if they are in managedFields."""
    entry = b'"manager":"m","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1"'
    replace = [watched.stack.bin / "kubectl", "--kubeconfig", watched.stack.kubeconfig, "replace", "-f", "-"]
    for number, (sent, kept) in enumerate([(b"f:\\ud800", "f:\ufffd".encode()), (b"f:\xff", b"f:\xff")]):
        pod = await watched.add_pod(f"odd{number}", scheduler=BY_HAND)
        pod["metadata"] |= {"managedFields": "FIELDS", "annotations": {ALLOCATED: "TEXT"}}
        body = as_bytes(pod).replace(b'"FIELDS"', b'[{%s,"fieldsV1":{"TEXT":{}}}]' % entry)
        command = [*replace, "--validate=false", "--raw", f"{watched.pods_path}/odd{number}"]

        stored = await asyncio.to_thread(subprocess.check_output, command, input=body.replace(b"TEXT", sent))

        assert b'"fieldsV1":{"%s"' % kept in stored


@pytest.mark.parametrize(
    ("service", "route", "limit"),
    [
        ("scheduler", "filter", 64 << 20),
        ("admission", "webhook", 40 << 20),
        ("refit", "refit", 128 << 10),
        ("topology", "v1/generate", 900 << 10),
    ],
)
async def test_a_body_past_its_stated_limit_is_refused_before_it_is_sent(world, service, route, limit):
    await world.until_ready(service)
    url = urlsplit(world.urls[service])
    tls = ssl.create_default_context(cafile=world.stack.ca_file) if url.scheme == "https" else None
    reader, writer = await asyncio.open_connection(url.hostname, url.port, ssl=tls)

    writer.write(f"POST /{route} HTTP/1.1\r\nHost: x\r\nContent-Length: {limit + 1}\r\n\r\n".encode())

    assert (await reader.readline()).startswith(b"HTTP/1.1 413")
    writer.close()
