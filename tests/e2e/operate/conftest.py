import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def _no_other_cluster(monkeypatch, tmp_path):
    """The defaults must never lead to the cluster of whoever runs the tests."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("TONNAGE_", "NATS_", "KUBECONFIG", "XDG_CONFIG_", "COLUMNS", "FORCE_COLOR")):
            monkeypatch.delenv(name)
