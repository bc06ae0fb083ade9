"""SIGTERM is handled before the slow imports, because process 1 never gets an unhandled one."""

import subprocess
import sys

SIGNALLED_WHILE_IMPORTING = """
import os, runpy, signal, sys

def on_event(event, arguments):
    if event == "import" and arguments[0] == "typer":
        os.kill(os.getpid(), signal.SIGTERM)

sys.addaudithook(on_event)
runpy.run_module("tonnage_cli", run_name="__main__")
"""


def test_a_service_that_is_still_importing_stops_cleanly():
    command = [sys.executable, "-c", SIGNALLED_WHILE_IMPORTING, "run", "no-such-service"]
    done = subprocess.run(command, capture_output=True, timeout=120, check=False)

    assert (done.returncode, done.stderr) == (0, b"")
