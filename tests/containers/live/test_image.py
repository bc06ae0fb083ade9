import ast

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.containers.live.project import docker
from tests.containers.support import PROJECT, ROOT
from tonnage_cli.services import RUNNABLE
from tonnage_console.site import STATIC

pytestmark = pytest.mark.timeout(1200, func_only=False)

CONFINED = ("run", "--rm", "--read-only", "--network=none", "--cap-drop=ALL")


def python(project, code):
    return docker(*CONFINED, "--entrypoint=python", project.image, "-c", code).stdout


def test_the_entry_point_is_the_command(project):
    assert (
        docker(*CONFINED, project.image, "--version").stdout == f"tonnage {PROJECT['project']['version']}\n"
    )


def test_every_service_loads_as_the_numeric_user(project):
    modules = ", ".join(service.module for service in RUNNABLE.values())

    assert python(project, f"import os, {modules}; print(os.getuid(), os.getgid())") == "65532 65532\n"
    assert docker("image", "inspect", "--format={{.Config.User}}", project.image).stdout == "65532:65532\n"


def test_it_holds_the_consoles_files(project):
    code = "from tonnage_console.site import STATIC; print(*sorted(p.name for p in STATIC.rglob('*')))"

    assert python(project, code).split() == sorted(path.name for path in STATIC.rglob("*"))


def test_it_holds_the_pinned_dependencies_and_no_tools(project):
    code = "from importlib.metadata import *; print({d.name: d.version for d in distributions()})"
    installed = {
        canonicalize_name(name): version for name, version in ast.literal_eval(python(project, code)).items()
    }
    lines = map(Requirement, (ROOT / "requirements.txt").read_text().splitlines())
    pins = {f"{pin.name}{pin.specifier}" for pin in lines}

    assert installed.pop("tonnage") == PROJECT["project"]["version"]
    assert {f"{name}=={version}" for name, version in installed.items()} - pins == set()
    assert installed.keys().isdisjoint(PROJECT["project"]["optional-dependencies"]["dev"])
