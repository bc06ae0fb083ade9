import asyncio
import os
import shutil

import pytest

from tests.containers.live.project import Project, docker
from tonnage_cli.demo.steps import run_quota_steps


@pytest.fixture(scope="session")
def _engine():
    if not shutil.which("docker"):
        pytest.skip("there is no docker command")
    for need, probe in (("Docker engine", ["version"]), ("Compose plugin", ["compose", "version"])):
        if (done := docker(*probe, check=False)).returncode:
            pytest.skip(f"there is no {need}: {' '.join(done.stderr.split())}")


@pytest.fixture(scope="session")
def project(_engine, tmp_path_factory):
    """With the image built."""
    output = tmp_path_factory.mktemp("output")
    if os.geteuid() == 0:
        os.chown(output, 1234, 1234)  # Root could read the kubeconfig whoever was given it.
    made = Project(output)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in made.environ.items():
            patch.setenv(name, value)
        docker("compose", "build")
        try:
            yield made
        finally:
            made.down("--volumes")
            docker("image", "rm", made.image)


@pytest.fixture(scope="session")
def running(project):
    """The profile joins a stack that already runs."""
    project.up()
    project.observe()
    return project


@pytest.fixture(scope="session")
def played(running):
    """The cluster at the end of the demo's scenario."""
    return asyncio.run(run_quota_steps(running.host.kubeconfig))
