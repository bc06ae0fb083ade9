"""`tonnage up` and `tonnage down`, as a user types them."""

import json
import os
import signal
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest

from tonnage_cli.stack import control, processes, programs
from tonnage_cli.stack.layout import Stack

TONNAGE = [sys.executable, "-m", "tonnage_cli"]

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def stack(tmp_path):
    for program in control.PROGRAMS:
        programs.find(program)
    yield Stack(tmp_path / "stack")
    control.down(tmp_path / "stack")


def tonnage(stack, *arguments, **options):
    return subprocess.run(
        [*TONNAGE, *arguments, "--dir", stack.root], capture_output=True, text=True, **options
    )


def node_names(stack):
    kubectl = [
        stack.bin / "kubectl",
        "--kubeconfig",
        stack.kubeconfig,
        "--cache-dir",
        stack.state / "kubectl",
    ]
    return subprocess.check_output([*kubectl, "get", "nodes", "-o", "name"], text=True).split()


def test_detach_then_down_after_the_supervisor_was_killed_then_up_again(stack):
    up = tonnage(stack, "up", "--detach", "--nodes", "1")
    assert up.returncode == 0
    status = json.loads(stack.status_file.read_text())
    [export] = [line for line in up.stdout.splitlines() if "export" in line]
    assert subprocess.getoutput(f"{export}; echo $NATS_URL") == status["urls"]["nats"]
    assert urlsplit(status["urls"]["nats"]).password not in up.stdout + up.stderr
    assert status["urls"].keys() == {
        "nats",
        "accounting",
        "scheduler",
        "admission",
        "refit",
        "topology",
        "view",
    }
    running = processes.living(stack)
    assert status["pids"] == {
        name: [running[name].pid]
        for name in ("nats", "accounting", "scheduler", "admission", "refit", "topology", "view")
    }

    again = tonnage(stack, "up", "--detach")
    assert again.returncode == 1
    assert "already running" in again.stderr
    assert node_names(stack) == ["node/gpu-node-0"]

    os.kill(running["supervisor"].pid, signal.SIGKILL)
    assert tonnage(stack, "down").returncode == 0
    assert not any(record.alive() for record in running.values())
    assert not any(stack.status().pids.values())

    model = stack.root / "models" / "mine.yaml"
    model.touch()
    command = [*TONNAGE, "up", "--nodes", "0", "--dir", stack.root]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as foreground:
        try:
            assert "ready" in foreground.stdout.readline()
            assert node_names(stack) == []
        finally:
            tonnage(stack, "down")
    assert foreground.returncode == 0
    assert not processes.living(stack)
    assert model.exists()


def test_a_stack_does_not_outlive_a_killed_up(stack):
    with subprocess.Popen([*TONNAGE, "up", "--dir", stack.root], stderr=subprocess.PIPE, text=True) as up:
        assert any("Creating" in line for line in up.stderr)
        running = processes.living(stack)
        up.kill()
    assert "etcd" in running
    while processes.living(stack):
        time.sleep(0.05)


def test_a_program_that_cannot_start_is_named_and_the_rest_are_stopped(stack, tmp_path):
    broken = tmp_path / "kube-apiserver"
    broken.write_text("#!/bin/sh\necho 'unknown flag [x]' >&2\nexit 3\n")
    broken.chmod(0o755)
    done = tonnage(stack, "up", "--detach", env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(
        "error: kube-apiserver exited with status 3: unknown flag [x]"
    )
    assert not processes.living(stack)
