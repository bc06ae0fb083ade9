"""What people see through the NATS CLI."""

import asyncio
import json
import subprocess

import pytest

from tests.support.waiting import until
from tests.support.world import container


@pytest.fixture(scope="module")
def cli(stack):
    command = [stack.bin / "nats", "--no-context", "--server", stack.status().urls["nats"]]
    subprocess.run([*command, "--version"], check=True, capture_output=True)  # Installs it.
    return command


async def run(*command):
    return await asyncio.to_thread(subprocess.check_output, command, text=True, timeout=30)


async def test_a_subscriber_sees_the_whole_life_of_a_claim(world, cli, tmp_path):
    node = await world.add_node()
    output = tmp_path / "events"
    with output.open("w") as file:
        subscriber = await asyncio.create_subprocess_exec(
            *cli, "sub", "--raw", "tonnage.events.>", stdout=file
        )

    def printed():
        return [json.loads(line) for line in output.read_text().rpartition("\n")[0].splitlines() if line]

    async def subscribed():
        await world.bus.publish("tonnage.events.probe", b"{}")
        return printed()

    try:
        await until(subscribed)
        await world.add_pod("p", container(mem=1000, cores=5), inits=[container("init", mem=3000)])
        await world.running("p")
        await world.delete("p")
        await until(lambda: any(e.get("node") == node and e["event"] == "claim.released" for e in printed()))
    finally:
        subscriber.terminate()
        await subscriber.wait()

    life = [event for event in printed() if event.get("node") == node]
    assert [(event["event"], event["quota"]["nvidia.com/gpumem"]) for event in life] == [
        ("claim.held", 3000),
        ("claim.binding", 3000),
        ("claim.bound", 3000),
        ("claim.shrunk", 1000),
        ("claim.released", 1000),
    ]
    assert {key: life[-1][key] for key in ("v", "namespace", "pod", "cards")} == {
        "v": 1,
        "namespace": world.namespace,
        "pod": "p",
        "cards": {world.card(node): {"slots": 1, "memory": 1000, "cores": 5}},
    }


async def test_the_services_can_be_listed_and_asked(world, cli):
    node = await world.add_node()
    pod = {"spec": {"containers": [container(mem=20_000)]}}

    async def all_listed():
        """The CLI lists only the services that answer promptly."""
        services = json.loads(await run(*cli, "micro", "ls", "--json"))
        assert {service["name"] for service in services} == {
            "tonnage-accounting",
            "tonnage-scheduler",
            "tonnage-topology",
        }
        return True

    await until(all_listed)
    account = json.loads(
        await run(*cli, "req", "--raw", "tonnage.accounting.query", json.dumps({"node": node}))
    )
    placement = await world.request("tonnage.scheduler.place", {"pod": pod, "nodes": [node]})

    assert [card["id"] for card in account["nodes"][0]["inventory"]["cards"]] == [world.card(node)]
    [(reason, nodes)] = placement["refused"].items()
    assert (reason.partition(" (")[0], nodes) == ("CardInsufficientMemory on 1 of 1 card", [node])
