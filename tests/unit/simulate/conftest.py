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
