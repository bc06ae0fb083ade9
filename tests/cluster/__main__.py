"""Runs the chart as real pods, in a cluster that lives in namespaces of its own and leaves nothing behind."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from tests.cluster.harness import images, policies, programs
from tests.cluster.harness.cluster import FOLDER_VARIABLE
from tests.containers.engine.isolation import run_as_root, run_isolated
from tests.containers.support import ROOT

_IN_CI = "tests/cluster/test_traffic.py tests/cluster/test_operations.py"


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.cluster",
        description=__doc__,
        epilog="Other arguments go to pytest.",
        allow_abbrev=False,
    )
    parser.add_argument("--all", action="store_true", help="also run the scenarios that CI has no time for")
    parser.add_argument("--logs", type=Path, metavar="FOLDER", help="copy every log there at the end")
    parser.add_argument("--ipv6", action="store_true", help="with --up, give the cluster only IPv6 addresses")
    parser.add_argument(
        "--up",
        nargs=argparse.REMAINDER,
        help="run no tests: start a cluster, and run the rest of the line in it or keep it until Ctrl-C",
    )
    return parser.parse_known_args()


def inner_command(options, pytest_arguments):
    if options.up is not None:
        family = "ipv6" if options.ipv6 else "ipv4"
        return [sys.executable, "-m", "tests.cluster.harness.session", family, *options.up]
    paths = "tests/cluster" if options.all else _IN_CI
    # Every wait has a limit of its own.
    settings = ["-o", f"testpaths={paths}", "-o", "timeout=3600", "--verbose", "--durations=0"]
    return [sys.executable, "-m", "pytest", *settings, *pytest_arguments]


def main():
    options, pytest_arguments = parse_arguments()
    programs.install_all(*images.all_wheels())
    if options.all:
        policies.install()
    with tempfile.TemporaryDirectory(prefix="tonnage-cluster-") as name:
        folder = Path(name).resolve()
        (folder / "logs").mkdir()
        images.build(folder / "images.tar")
        programs.copy_for_nodes(folder / "programs")
        command = [programs.init(), "--", *inner_command(options, pytest_arguments)]
        try:
            return run_isolated(command, ROOT, os.environ | {FOLDER_VARIABLE: str(folder)}, None)
        finally:
            if options.logs:
                shutil.copytree(folder / "logs", options.logs, dirs_exist_ok=True)


if __name__ == "__main__":
    run_as_root("test-cluster", main)
