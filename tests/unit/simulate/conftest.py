import json

import pytest
from typer.testing import CliRunner

from tests.support.simulate_inputs import NODES, PODS
from tonnage_cli.main import app


@pytest.fixture
def run(tmp_path):
    def simulate(*options, nodes=NODES, pods=PODS):
        for name, content in (("nodes", nodes), ("pods", pods)):
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        files = "--nodes", str(tmp_path / "nodes"), "--pods", str(tmp_path / "pods")
        # pytest's workers inherit a width, which would wrap the tables.
        runner = CliRunner(env={"COLUMNS": None})
        return runner.invoke(app, ["simulate", *files, *options], catch_exceptions=False)

    return simulate


@pytest.fixture
def report(run):
    def as_json(*options, policy="tight", **files):
        done = run("-o", "json", *(["--policy", policy] if policy else []), *options, **files)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return as_json


@pytest.fixture
def run_jobs(tmp_path):
    def simulate(jobs, *options, cluster="1x8", **files):
        """Each of `files` is the content for the option of its name."""
        for name, content in (files | {"jobs": jobs}).items():
            (tmp_path / name).write_bytes(content.encode())
            options = (*options, f"--{name}", str(tmp_path / name))
        runner = CliRunner(env={"COLUMNS": None})
        return runner.invoke(app, ["simulate", "--cluster", cluster, *options], catch_exceptions=False)

    return simulate


@pytest.fixture
def waits(run_jobs):
    def as_json(jobs, *options, **files):
        done = run_jobs(jobs, "-o", "json", *options, **files)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return as_json
