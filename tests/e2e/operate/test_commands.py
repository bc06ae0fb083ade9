import asyncio
import json
import os
import pty
import signal

from tests.e2e.operate.cli import data, error, next_line, started, text
from tests.support.waiting import until
from tests.support.world import BY_HAND

MEMORY = "nvidia.com/gpumem"


async def explained(world, name, state):
    async def check():
        told = await data("explain", f"{world.namespace}/{name}", "--dir", world.stack.root)
        assert told["state"] == state, told
        return told

    return await until(check)


async def test_top_quota_and_events_agree_with_the_pods(world):
    node, here = await world.add_node(cards=2), ("--dir", world.stack.root)
    await world.add_node(model="NVIDIA T4")
    await world.set_quota(mem=20000)
    await world.add_pod("used", mem=8000, cores=30, annotations={"nvidia.com/use-gputype": "A30"})
    await world.running("used")
    await until(lambda: world.heard("claim.bound"))
    await world.hold(await world.add_pod("held", mem=12000, scheduler=BY_HAND), node)
    await until(lambda: world.heard("claim.held")[1:])

    top = await data("top", "--node", f"{world.namespace}-*", "--model", "a30", *here)
    assert sorted((c["memory"]["used"], c["memory"]["held"]) for c in top["cards"]) == [(0, 12000), (8000, 0)]
    lines = (await text("top", "-n", world.namespace, *here)).splitlines()
    assert lines[0] == "1 node, 2 cards, 2 pods: 62% of memory taken"
    assert any("██████████░░░░░░░░░░   8000/16000" in line and "/used" in line for line in lines)

    assert (await data("quota", "-n", world.namespace, *here))["quotas"][2] == {
        "namespace": world.namespace, "resource": MEMORY, "unit": "MiB", "enforcedBy": "tonnage",
        "used": 8000, "held": 12000, "limit": 20000, "free": 0, "source": "gpu",
    }  # fmt: skip

    history = await text("events", "--pod", f"{world.namespace}/used", "-o", "json", *here)
    assert list(map(json.loads, history.splitlines())) == [e for e in world.events if e["pod"] == "used"]
    last = await text("events", "-n", world.namespace, "--tail", 1, *here)
    assert last.split(maxsplit=1)[1] == (
        f"claim.held       {world.namespace}/held on {node}  reserved (1 card, 12000 MiB, 0 cores)\n"
    )
    assert (await explained(world, "held", "held"))["claim"]["node"] == node
    assert (await explained(world, "used", "bound"))["claim"]["cards"]


async def test_what_explain_suggests_gets_the_pod_running(world):
    full, small = await world.add_node(), await world.add_node(cpu="1")
    await world.add_pod("first", mem=10000, spec={"nodeSelector": {"kubernetes.io/hostname": full}})
    await world.running("first")
    await world.add_pod("second", mem=7000, cpu=2)
    await world.waiting("second", "CardInsufficientMemory")

    told = await explained(world, "second", "refused")

    assert {"reason": "Insufficient cpu", "count": 1} in told["objections"]
    assert (told["offered"], small in told["ruledOut"]) == (1, True)
    assert told["groups"] == [
        {"reasons": {"CardInsufficientMemory": 1}, "container": "app", "count": 1, "nodes": [full]}
    ]
    words = await text("explain", f"{world.namespace}/second", "--dir", world.stack.root)
    assert f"{full} is 1000 MiB and 0 cores short" in words
    changes = {each["changes"][0]["kind"]: each["changes"][0] for each in told["suggestions"]}
    assert changes["pods"]["names"] == [f"{world.namespace}/first"]

    await world.add_pod("over", mem=changes["limit"]["value"] + 1, cpu=2)
    await world.waiting("over", "CardInsufficientMemory")
    await world.add_pod("third", mem=changes["limit"]["value"], cpu=2)
    await world.running("third")


async def test_explain_names_the_quota_that_would_do(world):
    await world.add_node()
    await world.set_quota(mem=1000)
    await world.add_pod("p", percent=25)
    await world.waiting("p", "ResourceQuotaNotFit")

    (change,) = (await explained(world, "p", "refused"))["suggestions"][0]["changes"]

    assert (change["kind"], change["value"], change["names"]) == ("quota", 4000, ["gpu"])
    await world.set_quota(mem=change["value"])
    await world.running("p")


async def test_explain_for_pods_that_never_came_to_cards(world):
    await world.add_node()
    await world.add_pod("lost", mem=1, spec={"nodeSelector": {"no": "where"}})
    await world.add_pod("gated", mem=1, spec={"schedulingGates": [{"name": "example.com/queue"}]})
    await world.add_pod("cpu", gpu=0, cpu=1000)
    await world.add_pod("other", mem=1, scheduler="volcano")
    await world.waiting("lost", "didn't match")
    await world.waiting("cpu", "Insufficient cpu")

    lost = await explained(world, "lost", "ruled-out")

    assert "didn't match Pod's node affinity/selector" in lost["objections"][0]["reason"]
    assert [each["changes"][0]["kind"] for each in lost["suggestions"]] == ["constraints"]
    assert "Insufficient cpu" in (await explained(world, "cpu", "no-device"))["verdict"]
    assert "example.com/queue" in (await explained(world, "gated", "gated"))["message"]
    assert "volcano" in (await explained(world, "other", "other-scheduler"))["message"]
    here = "--dir", world.stack.root
    assert f"no pod {world.namespace}/[b]\\x1b;" in await error(
        "explain", f"{world.namespace}/[b]\x1b", *here
    )
    assert "NAMESPACE/POD" in await error("explain", "a/b/lost", *here)
    assert "no pod default/lost;" in await error("explain", "lost", *here)
    assert (await text("explain", "lost", "-n", world.namespace, *here)).startswith(
        f"{world.namespace}/lost:"
    )


async def test_watching_and_following_survive_a_takeover(world):
    node, here = await world.add_node(), ("--dir", world.stack.root)
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    drawn = bytearray()
    asyncio.get_running_loop().add_reader(screen, lambda: drawn.extend(os.read(screen, 1 << 16)))
    watching = "top", "--watch", "--interval", 0.1, "--node", node
    # The view would answer from its copy of the ledger for most of the takeover.
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "150", "TONNAGE_NATS__URL": world.urls["nats"]}
    try:
        async with (
            started(*watching, "-o", "json", env=environ) as top,
            started(*watching, stdout=terminal, env=environ) as live,
            started("events", "--follow", "--tail", 1, "--kind", "ledger", "-o", "json", *here) as events,
        ):
            assert json.loads(await next_line(top.stdout))["total"]["memory"]["used"] == 0
            first = await asyncio.wait_for(events.stdout.readline(), 90)
            assert first, await events.stderr.read()
            earlier = json.loads(first)
            await until(lambda: b"0/16000" in drawn, 90)

            await world.restart("accounting", signal.SIGTERM)

            assert "trying again" in await next_line(top.stderr)
            assert json.loads(await next_line(events.stdout))["time"] > earlier["time"]
            await world.add_pod("p", mem=4000)
            async with asyncio.timeout(60):
                while json.loads(await next_line(top.stdout))["total"]["memory"]["used"] != 4000:
                    pass
            await until(lambda: b"4000/16000" in drawn)
            assert b"As of " in drawn

            live.send_signal(signal.SIGINT)
            assert (await live.wait(), await live.stderr.read()) == (130, b"")
            # The shell's own screen comes back.
            await until(lambda: b"\x1b[?1049l" in drawn)
    finally:
        asyncio.get_running_loop().remove_reader(screen)
        os.close(screen)
        os.close(terminal)


async def test_a_reader_that_has_left_is_not_taken_for_drift(world):
    reader, writer = os.pipe()
    os.close(reader)
    async with started("audit", "--dir", world.stack.root, stdout=writer) as audit:
        os.close(writer)
        assert (await audit.wait(), await audit.stderr.read()) == (141, b"")
