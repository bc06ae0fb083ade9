"""The workflow that publishes the image and the chart."""

import os
import subprocess

import pytest
import yaml

from tests.chart.helm import CHART, helm
from tonnage_cli.stack.programs import CondaPackage, find, installed

ROOT = CHART.parents[1]
WORKFLOW = ROOT / ".github" / "workflows" / "publish.yaml"
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["version"]


def actionlint(*files):
    program = installed(CondaPackage("actionlint", "1.7.12")) / "bin" / "actionlint"
    return subprocess.run([program, *files], cwd=ROOT, capture_output=True, text=True, timeout=60)


def package(folder, registry, tag):
    """Runs the workflow's own step."""
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["publish"]["steps"]
    (script,) = (step["run"] for step in steps if step.get("name") == "Package the chart")
    given = {"REGISTRY": registry, "GITHUB_REF_NAME": tag, "RUNNER_TEMP": str(folder)}
    environ = os.environ | given | {"PATH": f"{find('helm').parent}:{os.environ['PATH']}"}
    return subprocess.run(["bash", "-ec", script], cwd=ROOT, env=environ, capture_output=True, text=True)


def test_actionlint_passes_the_workflows_and_would_find_a_mistake(tmp_path):
    (broken := tmp_path / "broken.yaml").write_text(WORKFLOW.read_text().replace("github.ref", "github.reff"))

    checked = actionlint(*WORKFLOW.parent.iterdir())

    assert (checked.returncode, checked.stdout) == (0, "")
    assert "reff" in actionlint(broken).stdout


def test_the_packaged_chart_names_the_published_image(tmp_path):
    assert package(tmp_path, "registry.example:5000/team", f"v{VERSION}").returncode == 0

    text = helm("template", tmp_path / "chart" / f"tonnage-{VERSION}.tgz", "--kube-version", "1.34.3")

    assert f'image: "registry.example:5000/team/tonnage:{VERSION}"' in text
    assert 'image: "tonnage:' not in text


@pytest.mark.parametrize(
    ("registry", "tag", "named"),
    [
        ("", f"v{VERSION}", "variable REGISTRY"),
        ("https://registry.example/", f"v{VERSION}", "variable REGISTRY"),
        ("registry.example", "v99.0.0", "Chart.yaml"),
    ],
)
def test_a_wrong_registry_or_tag_stops_it(tmp_path, registry, tag, named):
    done = package(tmp_path, registry, tag)

    assert (done.returncode, named in done.stderr) == (1, True)
