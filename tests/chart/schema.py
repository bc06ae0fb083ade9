"""Writes values.schema.json, from values.yaml and the services' own settings: python -m tests.chart.schema"""

import json

import msgspec
import yaml

from tests.chart import device_config_schema
from tests.chart.helm import CHART
from tonnage.runtime.settings import Settings

# What the chart derives, or takes from another value.
SET_BY_THE_CHART = {
    "nats": ("url", "user", "password", "passwordFile", "caFile"),
    "telemetry": ("listen", "tokenFile", "cardMetrics", "otlpEndpoint", "traceRatio"),
    "kubeClient": ("kubeconfig",),
    "devices": ("configFile",),
    "accounting": ("listen", "leaseNamespace"),
    "scheduler": ("listen", "autoscalerListen"),
    "preemption": ("enabled",),
    "admission": ("listen", "certFile", "keyFile", "tokenFile"),
    "refit": ("listen", "certFile", "keyFile"),
    "topology": ("listen", "leaseNamespace"),
    "agent": ("nodeName", "runtimeClassName", "moveToOperatorRuntime", "refitUrl", "refitCaFile"),
}

_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_OBJECT = {"type": "object"}
_PORT = {"type": "integer", "minimum": 1, "maximum": 65535}
_TOKEN = {"type": "string", "pattern": "^([a-z0-9]{32,63})?$"}
_ACCOUNT = {"type": "string", "pattern": "^[-a-z0-9]+/[-a-z0-9.]+$"}
# By the end of a value's path. Any other value takes the type of its default.
_GIVEN = {
    "nats.replicas": {"enum": [1, 3]},
    "replicas": {"type": "integer", "minimum": 0},
    "qps": {"type": "number", "minimum": 0, "maximum": 100_000},
    "burst": {"type": "integer", "minimum": 0, "maximum": 100_000},
    "pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
    **dict.fromkeys(("port", "telemetryPort"), _PORT),
    "runAsId": {"type": "integer", "minimum": 0, "maximum": 2**31 - 1},
    "days": {"type": "integer", "minimum": 1},
    "traceRatio": {"type": "number", "minimum": 0, "maximum": 1},
    "otlpEndpoint": {"type": "string", "pattern": r"^(https?://\S+)?$"},
    "numaRefit.url": {"type": "string", "pattern": r"^(https://\S+)?$"},
    # With no credentials in it, because it goes in a ConfigMap.
    "external.url": {"type": "string", "pattern": r"^((nats|tls)://[^@\s]+)?$"},
    "actions": {
        "type": "array",
        "minItems": 1,
        "items": {"enum": ["Deny", "Warn", "Audit"]},
        # The API server refuses that pair.
        "not": {"allOf": [{"contains": {"const": "Deny"}}, {"contains": {"const": "Warn"}}]},
    },
    **dict.fromkeys(("tokens.admission", "tokens.metrics"), _TOKEN),
    "serviceAccounts": {"type": "array", "items": _ACCOUNT},
    "extraArgs": {"type": "array", "items": {"type": "string"}},
    **dict.fromkeys(("labels", "models", "nodeSelector", "podLabels", "podAnnotations", "issuerRef"), _TEXTS),
    **dict.fromkeys(("affinity", "resources", "securityContext", "settings"), _OBJECT),
}


def declared(values=None, prefix=""):
    """The schema of each value, by its dotted path."""
    values = yaml.safe_load((CHART / "values.yaml").read_text()) if values is None else values
    found = {}
    for key, default in values.items():
        path = prefix + key
        if given := next((s for end, s in _GIVEN.items() if f".{path}".endswith(f".{end}")), None):
            found[path] = given
        elif isinstance(default, dict):
            found |= declared(default, f"{path}.")
        elif isinstance(default, list):
            found[path] = {"type": "array", "items": _OBJECT}
        else:
            found[path] = {"type": {bool: "boolean", str: "string"}[type(default)]}
    return found


def _closed():
    return {"type": "object", "additionalProperties": False, "properties": {}}


def _plain(node, definitions):
    """Without references or defaults, and with patterns that Go reads."""
    if isinstance(node, list):
        return [_plain(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node.replace(r"\Z", "$") if isinstance(node, str) else node
    if "$ref" in node:
        return _plain(definitions[node["$ref"].rpartition("/")[2]], definitions)
    kept = {k: v for k, v in node.items() if k not in ("default", "title", "description") and v != []}
    return {key: _plain(value, definitions) for key, value in kept.items()}


def _settings():
    whole = msgspec.json.schema(Settings)
    settings = _plain(whole, whole["$defs"])
    for section, keys in SET_BY_THE_CHART.items():
        for key in keys:
            del settings["properties"][section]["properties"][key]
    return settings


def schema():
    root = {"$schema": "http://json-schema.org/draft-07/schema#"} | _closed()
    # Helm adds `global` to the values of a subchart.
    for path, leaf in (declared() | {"settings": _settings(), "global": _OBJECT}).items():
        *parents, name = path.split(".")
        node = root
        for parent in parents:
            node = node["properties"].setdefault(parent, _closed())
        node["properties"][name] = leaf
    return root


def device_config():
    return device_config_schema.device_config_schema(_settings())


def _lines(node, indent=""):
    """One value to a line."""
    if not isinstance(node, dict) or ('"properties"' not in json.dumps(node) and indent.count(" ") % 4 == 0):
        return json.dumps(node)
    inner = indent + "  "
    items = (f"{inner}{json.dumps(key)}: {_lines(value, inner)}" for key, value in node.items())
    return "{\n" + ",\n".join(items) + f"\n{indent}}}" if node else "{}"


if __name__ == "__main__":
    (CHART / "values.schema.json").write_text(_lines(schema()) + "\n")
    device_config_schema.FILE.write_text(_lines(device_config()) + "\n")
