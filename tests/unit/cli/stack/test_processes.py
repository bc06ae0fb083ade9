import signal
import socket
import subprocess
from pathlib import Path

import msgspec
import psutil
import pytest

from tonnage_cli.stack import control, processes
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import LOOPBACK, Ports


@pytest.fixture
def stack(tmp_path):
    stack = Stack(tmp_path)
    stack.adopt()
    stack.reset()
    return stack


@pytest.fixture
def stubborn():
    command = ["sh", "-c", "trap '' TERM; echo deaf; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_down_kills_what_ignores_sigterm(stack, stubborn):
    processes.record(stack, "etcd", stubborn.pid, grace_seconds=0)
    assert control.down(stack.root)
    assert stubborn.poll() == -signal.SIGKILL


def test_down_spares_a_later_process_with_the_same_pid(stack, stubborn):
    processes.record(stack, "etcd", stubborn.pid, grace_seconds=0)
    current = processes.living(stack)["etcd"]
    boot, ticks = current.start_id.split("/")
    earlier = msgspec.structs.replace(current, start_id=f"{boot}/{int(ticks) - 1}")
    (stack.records / "etcd.json").write_bytes(msgspec.json.encode(earlier))
    assert not control.down(stack.root)
    assert stubborn.poll() is None


def test_a_process_is_still_known_after_the_clock_is_set(stack, stubborn, monkeypatch):
    processes.record(stack, "etcd", stubborn.pid, grace_seconds=0)
    later = psutil.boot_time() + 3600
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: later)
    assert list(processes.living(stack)) == ["etcd"]


def test_a_record_that_release_0_1_wrote_is_still_understood(stack, stubborn):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    tick = Path(f"/proc/{stubborn.pid}/stat").read_text().rpartition(")")[2].split()[19]
    stored = {"pid": stubborn.pid, "birth": f"{boot}/{tick}", "grace_seconds": 0}
    (stack.records / "etcd.json").write_bytes(msgspec.json.encode(stored))
    assert list(processes.living(stack)) == ["etcd"]


def test_a_held_port_takes_our_server_and_no_casual_user():
    ports = Ports()
    address = (LOOPBACK, ports["nats"])
    with socket.socket() as casual, pytest.raises(OSError, match="in use"):
        casual.bind(address)
    with socket.create_server(address), socket.create_connection(address) as client:
        assert client.getpeername() == address
    ports.close()
