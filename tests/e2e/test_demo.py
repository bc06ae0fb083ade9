import os
import re
import signal
import subprocess
import sys

import pytest

from tonnage_cli.stack import control, processes, programs
from tonnage_cli.stack.layout import Stack

DEMO = [sys.executable, "-m", "tonnage_cli", "demo"]

pytestmark = pytest.mark.own_cluster


@pytest.fixture
def environ(tmp_path):
    for program in control.PROGRAMS:
        programs.find(program)
    return os.environ | {"TMPDIR": str(tmp_path), "COLUMNS": "400"}


def test_the_demo_shows_a_quota_a_gang_a_preemption_and_a_reclaim(environ, tmp_path):
    done = subprocess.run(DEMO, env=environ, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    _, *steps = re.split(r"(?m)^\d+\. ", done.stdout)
    labels, before, after, incomplete, whole, busy, urgent, lent, reclaimed, _ = steps
    assert (before.count("Running"), before.count("Pending")) == (2, 3)
    assert len([line for line in before.splitlines() if "ResourceQuotaNotFit" in line]) == 3
    assert (after.count("Running"), after.count("Pending")) == (5, 0)
    assert [sum(map(int, re.findall(r"(\d+)/24576", part))) for part in (before, after)] == [16000, 40000]

    size = int(re.search(r"a gang of (\d)", incomplete)[1])
    assert [incomplete.count(word) for word in ("Pending", "GangWaiting", "Running")] == [
        size - 1,
        size - 1,
        0,
    ]
    # A member's message is as old as its last try, so only the latest counts them all.
    assert f"has {size - 1} of its {size} members" in " ".join(incomplete.split())
    leaves = dict(re.findall(r"(\S+) is labelled .*(leaf-\d)", labels))
    nodes = set(re.findall(r"Running  (\S+),", whole))
    (leaf,) = {leaves[node] for node in nodes}
    assert len(nodes) == size > 1
    assert len(set(leaves.values())) == 2
    assert re.search(rf"All {size} started within .* s, under {leaf}", whole)

    batch = dict(re.findall(r"(batch-\d)  Running  (\S+),", busy))
    taken = set(re.findall(r"urgent-\d  Running  (\S+),", urgent))
    assert len(taken) == 2
    assert {batch[name] for name in re.findall(r"batch-\d", urgent)} == taken

    # The columns are the guarantee, the use and what is borrowed.
    rows = [re.findall(r"(\w+) +(\d+) +(\d+) +(\d+)", part) for part in (lent, reclaimed)]
    assert rows == [
        [("speech", "16", "0", "0"), ("vision", "16", "32", "16")],
        [("speech", "16", "12", "0"), ("vision", "16", "20", "4")],
    ]
    assert len(re.findall(r"speech-\d  Running", reclaimed)) == len(re.findall(r"vision-\d", reclaimed)) == 3
    assert not list(tmp_path.iterdir())


def test_a_wrong_outcome_fails_the_demo_and_keeps_the_logs(environ, tmp_path):
    doubled = environ | {"TONNAGE_NVIDIA__MEMORY_FACTOR": "2"}
    done = subprocess.run(DEMO, env=doubled, capture_output=True, text=True)
    assert done.returncode == 1
    assert "2 pods of 8000 MiB were given 32000 MiB" in done.stderr
    (folder,) = tmp_path.glob("tonnage-demo-*")
    assert Stack(folder).log("scheduler").exists()
    assert not processes.living(Stack(folder))


def test_ctrl_c_leaves_no_process_and_no_file(environ, tmp_path):
    with subprocess.Popen(DEMO, env=environ, stderr=subprocess.PIPE, text=True, process_group=0) as demo:
        assert any("kube-schedulers" in line for line in demo.stderr)
        (folder,) = tmp_path.glob("tonnage-demo-*")
        running = processes.living(Stack(folder))
        os.killpg(demo.pid, signal.SIGINT)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode == 130
    assert "etcd" in running
    assert not any(record.alive() for record in running.values())
    assert not list(tmp_path.iterdir())
