"""Where the `tonnage` program starts. It imports nothing slow before it has a handler for SIGTERM.

In a container it is process 1, to which the kernel delivers no signal that has no handler. A pod that was
deleted during the imports would otherwise run on until the kubelet killed it.
"""

import gc
import os
import signal
import sys


def main() -> None:
    """Run the command line, after making sure that SIGTERM ends the process."""
    if sys.argv[1:2] == ["run"]:
        # Nothing needs undoing yet. The service installs its own handler before it does anything.
        signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0))
    elif os.getpid() == 1:
        signal.signal(signal.SIGTERM, lambda number, frame: os._exit(128 + number))

    # Imports make many objects and little garbage, so Python's default of 700 would only slow them.
    gc.set_threshold(50_000)
    from tonnage_cli.main import app

    app(prog_name="tonnage")
