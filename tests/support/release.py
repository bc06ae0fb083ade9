"""The last release's source, from git history: what users upgrade from."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tonnage_cli.errors import CommandError
from tonnage_cli.stack import programs

COMMIT = "b1a435b"
_CHECKOUT = Path(__file__).parents[2]


@dataclass(frozen=True)
class _Source:
    label = f"release-{COMMIT}"

    def install(self, prefix):
        archive = subprocess.run(
            ["git", "-C", _CHECKOUT, "archive", COMMIT], capture_output=True, timeout=120
        )
        if archive.returncode:
            raise CommandError(
                f"the upgrade starts from commit {COMMIT}, which git cannot read here"
                f" ({archive.stderr.decode().strip()}). In a shallow clone, run `git fetch --unshallow`"
            )
        subprocess.run(["tar", "-x", "-C", prefix], input=archive.stdout, check=True, timeout=120)


def released_source():
    """Its folder in the cache."""
    return programs.installed(_Source())
