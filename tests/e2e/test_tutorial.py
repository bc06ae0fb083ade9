"""Runs the commands of docs/tutorial.md, and compares their output with what the page shows.

The shared stack stands in for the page's first and last blocks, which start and stop a stack of its own.
"""

import asyncio
import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.waiting import until
from tonnage_cli.cluster import create
from tonnage_cli.simulation.nodes import simulated_node

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
# Each block of commands, with the block of output that directly follows it, or "".
BLOCKS = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.S)
(START, _), (EXPORT, _), *STEPS, (STOP, _) = BLOCKS


@pytest.fixture
async def shell(world, stack, tmp_path):
    """Yield a function that runs a script in a folder that looks like a checkout after `tonnage up`."""
    (tmp_path / ".tonnage").symlink_to(stack.root)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    environ = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    environ["KUBECACHEDIR"] = str(stack.state / "kubectl")

    async def run(script):
        pipes = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            "timeout", "90", "sh", "-ec", EXPORT + script, cwd=tmp_path, env=environ, **pipes
        )
        output, errors = await process.communicate()
        assert process.returncode == 0, errors.decode()
        return output.decode()

    for name in ("gpu-node-0", "gpu-node-1"):
        world.nodes.append(name)
        await create(world.kube, simulated_node(name))
        await world.until_placeable(name)
    yield run
    await run("kubectl delete statefulsets,resourcequotas,pods --all")


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


async def until_shown(shell, script, shown):
    async def matches():
        output = await shell(script)
        assert lines(output) == lines(shown), f"{script}printed:\n{output}"
        return True

    await until(matches)


def test_no_block_of_the_page_is_skipped():
    assert len(BLOCKS) + sum(bool(shown) for _, shown in BLOCKS) == PAGE.count("```") // 2
    assert START == "make setup\nTONNAGE_ADMISSION__OVER_QUOTA=wait .venv/bin/tonnage up --detach\n"
    assert STOP == "tonnage down\n"


async def test_the_commands_print_what_the_page_shows(shell):
    for script, shown in STEPS:
        if shown:
            await until_shown(shell, script, shown)  # These only read, so they are safe to repeat.
        else:
            await shell(script)
