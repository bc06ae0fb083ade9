"""People's credentials are enough for the NATS CLI and for the commands."""

import asyncio
import json
import os
import pty
import subprocess
import sys

import pytest

from tests.support.waiting import until
from tests.support.world import container
from tonnage.api import subjects
from tonnage_cli.stack.programs import find

OPENED = "tonnage.events.ledger.opened"


@pytest.fixture
def user():
    return "reader"


@pytest.fixture
def login(release, user, tmp_path):
    """As after a port-forward."""
    secret = release.api.secret(f"tonnage-nats-{user}")
    (ca := tmp_path / "ca.crt").write_text(secret["ca.crt"])
    url = f"tls://localhost:{release.pod('nats').port('client')}"
    return {"URL": url, "USER": secret["user"], "PASSWORD": secret["password"], "CA": str(ca)}


async def run(command, env, **options):
    options |= {"env": env, "text": True, "timeout": 60, "capture_output": "stdout" not in options}
    done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def consume(command, env):
    """With three servers, about one new consumer in eighty never answers the NATS CLI, so try again."""
    return await until(lambda: run(["timeout", "5", *command], env))


@pytest.mark.parametrize("user", ["reader", "operator"])
async def test_the_nats_cli(world, login, tmp_path):
    node = await world.add_node()
    env = {f"NATS_{key}": value for key, value in login.items()} | {"HOME": str(tmp_path)}
    nats = [find("nats"), "--no-context"]

    async def all_listed():
        listing = await run([*nats, "micro", "ls"], env)
        return all(f"tonnage-{name}" in listing for name in ("accounting", "scheduler", "topology"))

    await until(all_listed)
    place = json.dumps({"pod": {"spec": {"containers": [container(mem=1)]}}, "nodes": [node]})
    assert json.loads(await run([*nats, "req", "--raw", subjects.PLACE, place], env))["node"] == node
    assert json.loads(await run([*nats, "req", "--raw", subjects.QUEUE, "{}"], env))["cursor"] == ""
    info = json.loads(await run([*nats, "stream", "info", "--json", subjects.EVENTS_STREAM], env))
    assert info["config"]["no_ack"] is True
    assert '"ledger.opened"' in await consume([*nats, "sub", "--all", "--count=1", "--raw", OPENED], env)
    assert OPENED in await run([*nats, "stream", "subjects", subjects.EVENTS_STREAM], env)
    assert OPENED in await run([*nats, "stream", "get", subjects.EVENTS_STREAM, "--last-for", OPENED], env)
    recent = "--stream", subjects.EVENTS_STREAM, "--since", "1h", "--terminate-at-end"
    assert '"ledger.opened"' in await consume([*nats, "sub", "--raw", *recent, OPENED], env)

    # It pages, and so insists on a terminal.
    screen, terminal = pty.openpty()
    try:
        view = [*nats, "stream", "view", subjects.EVENTS_STREAM, "--subject", OPENED, "--raw"]
        await run(view, env, stdin=terminal, stdout=terminal)
        assert b'"ledger.opened"' in os.read(screen, 4096)
    finally:
        os.close(screen)
        os.close(terminal)


async def test_the_commands(world, login, tmp_path):
    await world.add_node()
    await world.add_pod("p", mem=1234)
    await until(lambda: world.heard("claim.bound"))
    env = {f"TONNAGE_NATS__{key.replace('CA', 'CA_FILE')}": value for key, value in login.items()}
    env["HOME"] = str(tmp_path)
    tonnage, only = [sys.executable, "-m", "tonnage_cli"], ["--namespace", world.namespace, "-o", "json"]

    top, events = await asyncio.gather(*(run([*tonnage, name, *only], env) for name in ("top", "events")))

    assert "1234" in top
    assert "claim.bound" in events
