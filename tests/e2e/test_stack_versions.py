"""The stack uses the programs on PATH, which may be those of the oldest Kubernetes that is supported."""

import os

import pytest

from tonnage_cli.stack.extras import extra_kube_scheduler
from tonnage_cli.stack.programs import CondaPackage, installed


@pytest.fixture
def oldest_on_path(stack, monkeypatch):
    programs = installed(CondaPackage("kubernetes-server", "1.30.3")) / "bin"
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")


async def test_the_oldest_kube_scheduler_is_seen_to_be_ready_and_places_a_pod(oldest_on_path, stack, world):
    await world.add_node()

    with extra_kube_scheduler(stack, "oldest", world.urls["scheduler"]):
        await world.add_pod("slice", scheduler="oldest", mem=1000)
        await world.running("slice")

    assert 'version="v1.30.3"' in stack.log("kube-scheduler-oldest").read_text()
