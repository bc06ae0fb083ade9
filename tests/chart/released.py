"""The source of the last release, from git's history."""

import subprocess

from tests.chart.helm import CHART
from tonnage_cli.stack.programs import installed

COMMIT = "b1a435b"


class _Source:
    label = f"release-{COMMIT}"

    def install(self, prefix):
        command = ["git", "-C", CHART.parents[1], "archive", COMMIT]
        archive = subprocess.run(command, capture_output=True, timeout=120)
        assert archive.returncode == 0, f"in a shallow clone, run `git fetch --unshallow`: {archive.stderr!r}"
        subprocess.run(["tar", "-x", "-C", prefix], input=archive.stdout, check=True, timeout=120)


def released_source():
    return installed(_Source())
