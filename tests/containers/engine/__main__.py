"""Runs the live tests on an engine in namespaces of its own, with no network. Arguments go to pytest."""

import sys
import tempfile
from pathlib import Path

from tests.containers.engine import images
from tests.containers.engine.daemon import run_with_engine
from tests.containers.engine.isolation import run_as_root
from tests.containers.engine.programs import COMPOSE
from tests.containers.support import ROOT, WITHOUT
from tonnage_cli.stack import programs


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="tonnage-engine-") as folder:
        root = Path(folder)
        (plugins := root / "client/cli-plugins").mkdir(parents=True)
        (plugins / "docker-compose").symlink_to(programs.installed(COMPOSE) / "bin/docker-compose")
        variables = images.write_all(root) | {WITHOUT: "grafana"}
        pytest = [sys.executable, "-m", "pytest", ROOT / "tests/containers/live", *sys.argv[1:]]
        command = ["sh", "-ec", '. ./import.sh; cd "$0"; exec "$@"', ROOT, *pytest]
        return run_with_engine(command, root, root / "docker", variables)


if __name__ == "__main__":
    run_as_root("test-containers-isolated", main)
