"""Runs each recipe as the page has it, with the real NATS CLI."""

import asyncio
import json
import os
import re
from pathlib import Path

import pytest

from tests.support.waiting import until
from tonnage_cli.stack.programs import find

PAGE = (Path(__file__).parents[3] / "docs/tasks/query-with-nats.md").read_text()


@pytest.fixture(scope="module", autouse=True)
def _installed():
    find("nats")


def recipes():
    sections = (section.partition("\n") for section in PAGE.split("\n## ")[1:])
    found = {title: re.findall(r"```sh\n(.*?)```", body, re.S) for title, _, body in sections}
    assert sum(map(len, found.values())) == len(found) == PAGE.count("```") // 2
    return {title: script for title, (script,) in found.items()}


async def test_every_recipe(world, stack):
    node = await world.add_node()
    await world.add_pod("first", mem=10000)
    await world.running("first")
    await world.add_pod("second", mem=7000, annotations={"note": "{{ not a template }}"})
    await world.waiting("second", "CardInsufficientMemory")
    (stack.models / "lab.yaml").write_text("blocks: [{nodes: [solo]}]")
    await world.until_ready("topology")
    left = recipes()
    environ = os.environ | {"NS": world.namespace, "POD": "second", "NODE": node}
    environ |= {"KUBECONFIG": str(stack.kubeconfig), "PATH": f"{stack.bin}:{os.environ['PATH']}"}

    async def run(title, **more):
        # Only the first recipe has to find the address, and must not fall back on the CLI's default.
        script = left.pop(title).replace("nats rtt", ': "${NATS_URL:?}"; nats rtt')
        url = {"NATS_URL": "" if title == "Connect" else world.urls["nats"]}
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        shell = await asyncio.create_subprocess_exec(
            "timeout", "90", "sh", "-ec", script, env=environ | url, **pipes
        )
        out, err = await shell.communicate()
        assert shell.returncode == 0, err
        return out.decode()

    async def reply(title):
        return json.loads(await run(title))

    assert world.urls["nats"].rpartition("@")[2] in await run("Connect")
    services = await run("See which services answer")
    assert all(f"tonnage-{name}" in services for name in ("accounting", "scheduler", "topology"))
    assert "explain" in await run("Count the scheduler's requests")
    assert (await reply("See what a namespace holds"))["quotas"][0]["used"]["nvidia.com/gpumem"] == 10000
    assert [claim["name"] for claim in (await reply("See what is on a node"))["claims"]] == ["first"]
    assert (await reply("Ask where a request would go"))["node"] == node
    assert (await reply("Ask why a pod waits"))["nearest"]["memory"] == 1000
    replayed = map(json.loads, (await run("Replay the last hour's bindings")).splitlines())
    assert [each["pod"] for each in replayed if each["namespace"] == world.namespace] == ["first"]
    assert "took over" in await run("See when the writer last changed")
    assert "tonnage.events.claim.bound" in await run("Count events by kind")
    assert (await reply("Draw a model's fabric"))["groups"][0]["nodes"] == ["solo"]

    async with asyncio.TaskGroup() as group:
        listener = group.create_task(reply("Wait for the next release"))

        async def heard_a_release():
            pod = await world.add_pod("brief", mem=1, scheduler="by-hand")
            await world.hold(pod, node)
            await world.delete("brief")
            return listener.done()

        await until(heard_a_release, 90)
    assert listener.result()["event"] == "claim.released"
    assert left == {}
