"""Readiness, start-up errors and shutdown."""

import asyncio
import json
import signal
from contextlib import closing

import pytest

from tests.support.proxy import proxied
from tests.support.replicas import replica
from tests.support.waiting import until
from tonnage_cli.stack.ports import Ports


async def until_status(world, url, status):
    async def answered():
        return await world.status_of(url) == status

    await until(answered)


async def stops_cleanly(child):
    child.process.send_signal(signal.SIGTERM)
    assert await asyncio.to_thread(child.process.wait, 20) == 0
    assert json.loads(child.log.read_text().splitlines()[-1])["event"] == "stopped"


@pytest.mark.parametrize("service", ["accounting", "scheduler", "admission", "refit", "topology", "view"])
async def test_sigterm_stops_a_working_service(world, service):
    async with replica(world.stack, service) as child:
        await stops_cleanly(child)


@pytest.mark.parametrize("service", ["accounting", "scheduler"])
async def test_without_nats_it_is_alive_but_not_ready(world, service):
    with closing(Ports()) as ports:
        async with replica(world.stack, service, ready=False, NATS__URL=ports.url("unused", "nats")) as child:
            await until_status(world, f"{child.url}/healthz", 200)

            async with world.http.get(f"{child.url}/readyz") as response:
                assert (response.status, await response.text()) == (503, "waiting for NATS\n")
            await stops_cleanly(child)


@pytest.mark.parametrize("service", ["accounting", "scheduler"])
async def test_with_the_api_server_stalled_it_is_not_ready_and_still_stops(world, service, tmp_path):
    async with proxied(world.stack, world.stack.kubeconfig_of(service), tmp_path) as proxy:
        stalled = proxy.on("GET", "", lambda forward: asyncio.Future())
        settings = {"KUBE_CLIENT__KUBECONFIG": proxy.kubeconfig, "KUBE_CLIENT__TIMEOUT_SECONDS": 600}
        async with replica(world.stack, service, ready=False, **settings) as child:
            await until(lambda: stalled.hits)

            await until_status(world, f"{child.url}/readyz", 503)
            await stops_cleanly(child)


async def test_the_scheduler_is_not_ready_while_the_writer_is_silent(world):
    with world.paused("accounting"):
        await until_status(world, f"{world.urls['scheduler']}/readyz", 503)

    await world.until_ready("scheduler")


@pytest.mark.parametrize(
    ("service", "environ", "named"),
    [
        ("scheduler", {"SCHEDULER__GPU_POLICY": "pack"}, "scheduler.gpuPolicy"),
        ("scheduler", {"SCHEDULER__HOLD": "3"}, "TONNAGE_SCHEDULER__HOLD"),
        ("accounting", {"KUBE_CLIENT__KUBECONFIG": "/no/such/file"}, "kubeClient.kubeconfig"),
        ("admission", {"ADMISSION__KEY_FILE": "/no/such/file"}, "admission.keyFile"),
        ("topology", {"TOPOLOGY__PROVIDER": "aws"}, "unsupported provider 'aws'"),
        (
            "topology",
            {"TOPOLOGY__PROVIDER": "test", "TOPOLOGY__ENGINE_PARAMS": '{"kubeQPS": -1}'},
            "engineParams.kubeQPS",
        ),
    ],
)
async def test_a_bad_setting_stops_start_up_and_is_named(world, service, environ, named):
    async with replica(world.stack, service, ready=False, **environ) as child:
        assert await asyncio.to_thread(child.process.wait, 30) != 0

    [line] = child.log.read_text().splitlines()
    assert named in line
