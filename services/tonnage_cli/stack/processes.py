"""Records the processes that a stack started, so that any later command can stop exactly those."""

import contextlib
import os
import signal
import time
from pathlib import Path

import msgspec
import psutil

from tonnage_cli.stack.layout import Stack, write_atomically

_KILL_SECONDS = 10
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class ProcessRecord(msgspec.Struct, frozen=True):
    """The stored identity of one process, and how long it gets to stop."""

    pid: int
    grace_seconds: float
    start_id: str = msgspec.field(name="birth")
    """Tells this process from a later one that got the same pid."""

    def alive(self) -> bool:
        """Return whether the recorded process still runs."""
        return _start_id(self.pid) == self.start_id

    def stop(self) -> None:
        """Send SIGTERM, then SIGKILL if the process outlasts its grace period, and wait for the exit."""
        for number, seconds in ((signal.SIGTERM, self.grace_seconds), (signal.SIGKILL, _KILL_SECONDS)):
            if self.alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, number)
            deadline = time.monotonic() + seconds
            while self.alive() and time.monotonic() < deadline:
                time.sleep(0.01)


def record(stack: Stack, name: str, pid: int, grace_seconds: float) -> None:
    """Store a record of the process in the stack's folder, unless the process has already ended."""
    if start_id := _start_id(pid):
        entry = ProcessRecord(pid, grace_seconds, start_id)
        write_atomically(stack.records / f"{name}.json", msgspec.json.encode(entry))


def living(stack: Stack) -> dict[str, ProcessRecord]:
    """Return the records of the stack's processes that still run, by name."""
    records = {
        path.stem: msgspec.json.decode(path.read_bytes(), type=ProcessRecord)
        for path in stack.records.glob("*.json")
    }
    return {name: entry for name, entry in records.items() if entry.alive()}


def _start_id(pid: int) -> str | None:
    """Return the boot and the clock tick at which the process began, or None once it has ended."""
    try:
        if psutil.Process(pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
            return None
        tick = round(_seconds_from_boot_to_start(pid) * os.sysconf("SC_CLK_TCK"))
    except psutil.NoSuchProcess:
        return None
    return f"{_BOOT_ID.read_text().strip()}/{tick}"


def _seconds_from_boot_to_start(pid: int) -> float:
    """Return how long after the boot the process began.

    psutil's `create_time` shifts whenever the system's clock is set, which would make a running process
    look like another. The time of the boot shifts with it, so their difference is constant.
    """
    while True:
        boot_time = psutil.boot_time()
        create_time = psutil.Process(pid).create_time()
        if psutil.boot_time() == boot_time:
            return create_time - boot_time
