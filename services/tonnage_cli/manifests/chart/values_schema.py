"""Builds values.schema.json, from values.yaml and the services' own settings."""

from typing import Any

import msgspec

from tonnage.runtime.settings import Settings

Schema = dict[str, Any]

# The settings that a user may not give, because the chart derives them or takes them from another value.
SET_BY_THE_CHART = {
    "nats": ("url", "user", "password", "passwordFile", "caFile"),
    "telemetry": ("listen", "tokenFile", "cardMetrics", "otlpEndpoint", "traceRatio"),
    "kubeClient": ("kubeconfig",),
    "devices": ("configFile",),
    "accounting": ("listen", "leaseNamespace"),
    "scheduler": ("listen", "autoscalerListen"),
    "preemption": ("enabled",),
    "queues": ("enabled",),
    "admission": ("listen", "certFile", "keyFile", "tokenFile"),
    "refit": ("listen", "certFile", "keyFile"),
    "view": ("listen", "certFile", "keyFile", "leaseNamespace", "agentAccounts"),
    "console": ("listen", "caFile"),
    "topology": ("listen", "leaseNamespace"),
    "agent": ("nodeName", "runtimeClassName", "moveToOperatorRuntime", "refitUrl", "refitCaFile"),
}

_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_OBJECT: Schema = {"type": "object"}
_PORT = {"type": "integer", "minimum": 1, "maximum": 65535}
_TOKEN = {"type": "string", "pattern": "^([a-z0-9]{32,63})?$"}
_ACCOUNT = {"type": "string", "pattern": "^[-a-z0-9]+/[-a-z0-9.]+$"}
# A value that is not listed here takes the type of its default.
_SCHEMA_BY_PATH_END: dict[str, Schema] = {
    "nats.replicas": {"enum": [1, 3]},
    # An APIService with nothing behind it would keep every namespace from being deleted.
    "view.replicas": {"type": "integer", "minimum": 1},
    "view.port": _PORT | {"minimum": 0},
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
    **dict.fromkeys(("affinity", "resources", "securityContext", "settings", "proxy"), _OBJECT),
}


def values_schema(default_values: dict[str, Any]) -> Schema:
    """Return the JSON schema of the chart's values, given the content of values.yaml."""
    root = {"$schema": "http://json-schema.org/draft-07/schema#"} | _closed_object()
    # Helm adds `global` to the values of a subchart.
    leaves = declared_values(default_values) | {"settings": settings_schema(), "global": _OBJECT}
    for path, leaf in leaves.items():
        *parents, name = path.split(".")
        node: Schema = root
        for parent in parents:
            node = node["properties"].setdefault(parent, _closed_object())
        node["properties"][name] = leaf
    return root


def declared_values(default_values: dict[str, Any], prefix: str = "") -> dict[str, Schema]:
    """Return the schema of each value in values.yaml, by the value's dotted path."""
    schemas = {}
    for key, default in default_values.items():
        path = prefix + key
        if ends := [end for end in _SCHEMA_BY_PATH_END if f".{path}".endswith(f".{end}")]:
            schemas[path] = _SCHEMA_BY_PATH_END[ends[0]]
        elif isinstance(default, dict):
            schemas |= declared_values(default, f"{path}.")
        elif isinstance(default, list):
            schemas[path] = {"type": "array", "items": _OBJECT}
        else:
            schemas[path] = {"type": {bool: "boolean", str: "string"}[type(default)]}
    return schemas


def settings_schema() -> Schema:
    """Return the JSON schema of the settings that a user may give under the value `settings`."""
    with_references = msgspec.json.schema(Settings)
    settings: Schema = _inlined(with_references, with_references["$defs"])
    for section, keys in SET_BY_THE_CHART.items():
        for key in keys:
            del settings["properties"][section]["properties"][key]
    return settings


def _closed_object() -> Schema:
    return {"type": "object", "additionalProperties": False, "properties": {}}


def _inlined(node: Any, definitions: Schema) -> Any:
    """Return the schema without references, defaults or descriptions, and with patterns that Go reads."""
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node.replace(r"\Z", "$") if isinstance(node, str) else node
    if "$ref" in node:
        return _inlined(definitions[node["$ref"].rpartition("/")[2]], definitions)
    return {
        key: _inlined(value, definitions)
        for key, value in node.items()
        if key not in ("default", "title", "description") and value != []
    }
