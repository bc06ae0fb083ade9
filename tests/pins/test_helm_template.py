"""The objects that `helm template` gives: in full for the default values, and as differences for others."""

import difflib
import hashlib
import re

import yaml

from tests.chart.cases import CASES
from tests.chart.helm import CHART, render
from tests.pins.pinning import check_record

VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
STANDARD_LABELS = {
    "app.kubernetes.io/name": "tonnage",
    "app.kubernetes.io/instance": "tonnage",
    "app.kubernetes.io/version": VERSION,
    "app.kubernetes.io/managed-by": "Helm",
}
LONGEST_TEXT = 300
PEOPLE = [{"kind": "Group", "name": "people", "apiGroup": "rbac.authorization.k8s.io"}]
OTHER_VALUES = {
    **{name: values for name, values in CASES.items() if values},
    "optional parts on": {
        "autoscaler": {"enabled": True},
        "console": {"enabled": True, "proxy": {"image": "proxy"}},
        "certificates": {"certManager": {"enabled": True}},
        "allocationPolicy": {"actions": ["Warn", "Audit"], "serviceAccounts": ["other/plugin"]},
        "access": {"readers": PEOPLE, "operators": PEOPLE},
        "tokens": {"metrics": "m" * 32},
        "nats": {"replicas": 3, "storage": {"persistent": True}},
        "topology": {"service": True, "models": {"a.yaml": "{}"}},
        "agent": {"runtimeClassName": "nvidia", "nodeConfig": '{"nodeconfig": []}'},
        "kubeScheduler": {"image": {"tag": "v1.31.0"}, "kubeClient": {"qps": 2.5, "burst": 100_000}},
        "telemetry": {part: {"enabled": True} for part in ("serviceMonitor", "prometheusRule", "dashboard")},
        "settings": {
            "topology": {"engines": None},
            "agent": {"pluginDir": "/k/plugins", "hookPath": "/opt", "deviceListStrategy": "cdi"},
        },
    },
    "optional parts off": {
        **{
            part: {"enabled": False}
            for part in ("agent", "topology", "view", "numaRefit", "allocationPolicy", "networkPolicy")
        },
        "nats": {"external": {"url": "nats://bus:4222"}},
        "settings": {"accounting": {"failover": False}, "admission": {"systemNamespaces": []}},
    },
}


def compact(value, key=""):
    """Return `value` without what changes with the version, and with a digest in place of each long text."""
    if key in ("config.yaml", "scheduler-config.yaml", "settings.yaml"):
        return compact(yaml.safe_load(value))
    if key == "tonnage.io/profile":
        return "CHECKSUM"  # of the text of config.yaml, which is recorded as parsed
    if key in ("groups", "tonnage.json"):
        return "FILE"  # the alerts or the dashboard, which tests/chart compares with their files
    if key == "labels" and STANDARD_LABELS.items() <= value.items():
        return ["STANDARD", *sorted(f"{k}={v}" for k, v in value.items() - STANDARD_LABELS.items())]
    if key == "managedResources":
        return [" ".join(f"{v}" for _, v in sorted(entry.items())) for entry in value]
    if isinstance(value, dict):
        return {name: compact(value[name], name) for name in sorted(value)}
    if isinstance(value, list):
        return [compact(item) for item in value]
    if not isinstance(value, str):
        return value
    if len(value) > LONGEST_TEXT:
        return f"{value[:40]}... sha256:{hashlib.sha256(value.encode()).hexdigest()[:12]}"
    return re.sub(r"^(tonnage-handover)-\w{8}$", r"\1-CHECKSUM", value).replace(f":{VERSION}", ":VERSION")


def rendered_text(values):
    """Return each object as YAML, by its kind and name."""
    chart = render(values)
    objects = sorted((chart | chart.hooks).items())
    return {
        f"{kind} {compact(name)}": yaml.safe_dump(compact(manifest), default_flow_style=None, width=1000)
        for (kind, name), manifest in objects
    }


def differences(before, after):
    for name in sorted(before.keys() | after.keys()):
        if name not in after:
            yield f"# {name}: absent\n"
        elif before.get(name) != after[name]:
            lines = [text.splitlines(keepends=True) for text in (before.get(name, ""), after[name])]
            yield f"# {name}\n"
            yield from (line for line in list(difflib.unified_diff(*lines, n=0))[2:] if line[0] != "@")


def test_the_default_values_give_the_recorded_objects():
    check_record("helm-defaults.txt", "".join(f"# {n}\n{text}" for n, text in rendered_text({}).items()))


def test_other_values_make_the_recorded_differences():
    defaults = rendered_text({})
    sections = [
        f"## {name}\n" + "".join(differences(defaults, rendered_text(values)))
        for name, values in OTHER_VALUES.items()
    ]
    check_record("helm-other-values.txt", "\n".join(sections))
