"""Runs the commands of docs/tutorial.md, and compares their output with what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import until

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
# Each block of commands, with the block of output that directly follows it, or "".
BLOCKS = re.findall(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", PAGE, re.S)
(START, _), (EXPORT, _), *STEPS, (STOP, _) = BLOCKS


@pytest.fixture
def shell(tmp_path):
    """Yield a function that runs a script in a folder that looks like a checkout after `make setup`."""
    (tmp_path / ".venv").symlink_to(sys.prefix)
    environ = {name: value for name, value in os.environ.items() if name != "COLUMNS"}
    environ["KUBECACHEDIR"] = str(tmp_path / "kubectl")

    def run(script):
        command = ["sh", "-ec", script]
        done = subprocess.run(command, cwd=tmp_path, env=environ, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stderr
        return done.stdout

    try:
        run(START.removeprefix("make setup\n"))
        yield lambda script: run(EXPORT + script)
    finally:
        run(EXPORT + STOP)


def lines(text):
    return [line.rstrip() for line in text.strip().splitlines()]


async def until_shown(shell, script, shown):
    def matches():
        output = shell(script)
        assert lines(output) == lines(shown), f"{script}printed:\n{output}"
        return True

    await until(matches)


def test_no_block_of_the_page_is_skipped():
    assert len(BLOCKS) + sum(bool(shown) for _, shown in BLOCKS) == PAGE.count("```") // 2


@pytest.mark.own_cluster
async def test_the_commands_print_what_the_page_shows(shell):
    for script, shown in STEPS:
        if shown:
            await until_shown(shell, script, shown)  # These only read, so they are safe to repeat.
        else:
            shell(script)
