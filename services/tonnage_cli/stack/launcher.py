"""Scripts in DIR/bin that stand for a program, and install it when first called."""

import os
import shlex
import sys
from pathlib import Path

from tonnage_cli.errors import CommandError
from tonnage_cli.stack import programs


def write_launcher(script: Path) -> None:
    """Write a script that runs the program named like the script, installing it first if need be."""
    command = shlex.join([sys.executable, "-P", "-m", __name__, str(script)])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)


def _launch(script: Path, arguments: list[str]) -> None:
    # With DIR/bin on PATH, the script would find itself.
    elsewhere = [folder for folder in os.get_exec_path() if Path(folder).resolve() != script.parent.resolve()]
    os.environ["PATH"] = os.pathsep.join(elsewhere)
    try:
        program = programs.find(script.name)
    except CommandError as error:
        sys.exit(f"error: {error}")
    os.execv(program, [str(program), *arguments])


if __name__ == "__main__":
    _launch(Path(sys.argv[1]), sys.argv[2:])
