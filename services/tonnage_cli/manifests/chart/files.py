"""The list of the chart's generated files, and their text."""

import json
from pathlib import Path
from typing import Any

import msgspec
import yaml

from tonnage.runtime.settings import Settings
from tonnage_cli.manifests import Manifest, queue_crd
from tonnage_cli.manifests.chart import objects
from tonnage_cli.manifests.chart.device_config_schema import device_config_schema
from tonnage_cli.manifests.chart.values_schema import values_schema
from tonnage_cli.manifests.chart.vendors import vendors_data

# The sections of the settings that the chart's templates and the manifests' conditions read.
_SECTIONS_WITH_DEFAULTS = (
    "accounting",
    "scheduler",
    "preemption",
    "queues",
    "admission",
    "agent",
    "topology",
    "view",
)


def generated_files(chart: Path) -> dict[Path, str]:
    """Return the text that each generated file of the chart should have, by the file's path."""
    folder = chart / "files" / "generated"
    default_values = yaml.safe_load((chart / "values.yaml").read_text())
    return {
        folder / "rbac.yaml": _yaml(objects.rbac_data(), "tonnage_cli.manifests.rbac"),
        folder / "namespaces.yaml": _yaml(objects.namespaces_data(), "tonnage_cli.manifests.namespaces"),
        folder / "webhook.yaml": _yaml(objects.webhook_data(), "tonnage_cli.manifests.webhook"),
        folder / "policies.yaml": _yaml(objects.policies_data(), "tonnage_cli.manifests.policies"),
        folder / "view.yaml": _yaml(objects.view_data(), "tonnage_cli.manifests.api_service"),
        folder / "queue-crd.yaml": _yaml(queue_crd.manifest(), "tonnage_cli.manifests.queue_crd"),
        folder / "kube-scheduler.yaml": _yaml(
            objects.kube_scheduler_data(), "tonnage_cli.manifests.kube_scheduler"
        ),
        folder / "vendors.yaml": _yaml(vendors_data(), "tonnage.vendors"),
        folder / "defaults.yaml": _yaml(_default_settings(), "tonnage.runtime.settings"),
        folder / "device-config.schema.json": _json(device_config_schema()) + "\n",
        chart / "values.schema.json": _json(values_schema(default_values)) + "\n",
    }


def _default_settings() -> Manifest:
    defaults = msgspec.to_builtins(Settings())
    return {section: defaults[section] for section in _SECTIONS_WITH_DEFAULTS}


def _yaml(data: Manifest, source: str) -> str:
    # The trip through JSON turns tuples into lists, and copies shared objects, which YAML would alias.
    plain = json.loads(json.dumps(data))
    header = f"# Do not edit: `make chart` writes this from {source}.\n"
    return header + yaml.safe_dump(plain, sort_keys=False, width=110, default_flow_style=None)


def _json(node: Any, indent: str = "") -> str:
    """Return a schema as JSON, with one line for each value that the schema describes."""
    describes_one_value = '"properties"' not in json.dumps(node) and len(indent) % 4 == 0
    if not isinstance(node, dict) or describes_one_value:
        return json.dumps(node)
    inner = indent + "  "
    items = (f"{inner}{json.dumps(key)}: {_json(value, inner)}" for key, value in node.items())
    return "{\n" + ",\n".join(items) + f"\n{indent}}}" if node else "{}"
