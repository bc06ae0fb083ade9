"""The real helm, on the chart."""

import functools
import json
import subprocess
import time
from pathlib import Path

import msgspec
import yaml

from tonnage.runtime.settings import load_settings
from tonnage_cli.stack.programs import find
from tonnage_credentials.core.model import Spec, State
from tonnage_credentials.core.plan import plan
from tonnage_credentials.generator import RandomGenerator

CHART = Path(__file__).parents[2] / "charts" / "tonnage"
# Not the settings' default, so that a namespace which the chart fails to pass on shows.
NAMESPACE = "gpu-system"


class Refused(Exception):
    pass


def helm(*arguments, values=None):
    command = [find("helm"), *arguments, "--namespace", NAMESPACE]
    command += ["--values", "-"] if values is not None else []
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=200)
    if done.returncode:
        raise Refused(done.stderr + done.stdout)
    return done.stdout


class Rendered(dict):
    """Objects by kind and name. Those of Helm's hooks are apart, in `hooks`."""

    def names(self, kind):
        return {name for other, name in self if other == kind}

    def pod(self, component):
        kind = {"agent": "DaemonSet", "nats": "StatefulSet"}.get(component, "Deployment")
        return self[kind, f"tonnage-{component}"]["spec"]["template"]["spec"]

    def credentials(self):
        """What the renewer is asked to make."""
        return msgspec.json.decode(self.pod("credentials")["containers"][0]["args"][-1], type=Spec)

    def secrets(self):
        """By name, the data of the Secrets that the renewer would make in an empty cluster."""
        state = plan(self.credentials(), State(), int(time.time()), RandomGenerator())
        return {name: secret.data for name, secret in state.secrets.items()}

    def settings(self, folder, component=None):
        """As the service reads them, with the literal variables of its container."""
        for name, text in self["ConfigMap", "tonnage-settings"]["data"].items():
            (folder / name).write_text(text)
        env = self.pod(component)["containers"][0]["env"] if component else []
        return load_settings(folder / "settings.yaml", {e["name"]: e["value"] for e in env if "value" in e})


def render(values=None, kube_version="1.34.3"):
    return _render(json.dumps(values or {}), kube_version)


@functools.cache
def _render(values, kube_version):
    text = helm("template", "tonnage", CHART, "--kube-version", kube_version, values=json.loads(values))
    objects = [each for each in yaml.load_all(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) if each]
    rendered, hooks = Rendered(), Rendered()
    for each in objects:
        is_hook = "helm.sh/hook" in each["metadata"].get("annotations", {})
        (hooks if is_hook else rendered)[each["kind"], each["metadata"]["name"]] = each
    assert len(rendered) + len(hooks) == len(objects)
    rendered.hooks = hooks
    return rendered
