"""Runs the command, in this process for speed or in one of its own."""

import asyncio
import json
import signal
import sys
from contextlib import asynccontextmanager

import yaml
from typer.testing import CliRunner

from tonnage_cli.main import app

COMMAND = [sys.executable, "-m", "tonnage_cli"]


async def tonnage(*arguments, **environ):
    done = await asyncio.to_thread(
        CliRunner().invoke, app, [str(each) for each in arguments], env=environ, catch_exceptions=False
    )
    return done.exit_code, done.stdout, done.stderr


async def text(*arguments, status=0, **environ):
    code, out, err = await tonnage(*arguments, **environ)
    assert (code, err) == (status, ""), out
    return out


async def data(*arguments, **more):
    return json.loads(await text(*arguments, "-o", "json", **more))


async def error(*arguments, status=1, **environ):
    code, out, err = await tonnage(*arguments, **environ)
    assert (code, out) == (status, "")
    (line,) = err.splitlines()
    assert line.startswith("error: ")
    return line


@asynccontextmanager
async def started(*arguments, **options):
    pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE) | options
    # A test run in a shell's background would pass on its deafness to Ctrl-C.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    child = await asyncio.create_subprocess_exec(*COMMAND, *map(str, arguments), limit=1 << 24, **pipes)
    try:
        yield child
    finally:
        if child.returncode is None:
            child.kill()
        await child.communicate()


async def next_line(pipe):
    line = await asyncio.wait_for(pipe.readline(), 90)
    assert line, "the command has ended"
    return line.decode()


def kubeconfig_with(source, path, *, user=None, cluster=None, **top):
    config = yaml.safe_load(source.read_text()) | top
    if user is not None:
        config["users"][0]["user"] = user
    if cluster is not None:
        config["clusters"][0]["cluster"] = cluster
    path.write_text(yaml.safe_dump(config))
    return path
