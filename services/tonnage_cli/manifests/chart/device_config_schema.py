"""Builds the schema against which the chart's _device-config.tpl checks the value `deviceConfig`."""

from copy import deepcopy
from typing import get_args

from tonnage.runtime import device_config, yaml_reader
from tonnage.vendors import catalog
from tonnage.vendors.config import SectionName
from tonnage_cli.manifests.chart.values_schema import Schema, settings_schema

# The keywords that _device-config.tpl checks.
_SUPPORTED_KEYWORDS = {
    "type", "enum", "properties", "required", "items", "maxItems", "maxLength", "pattern",
    "minimum", "maximum",
}  # fmt: skip


def device_config_schema() -> Schema:
    """Return the types and bounds of each section of HAMi's device-config.yaml, and the file's own limits."""
    settings = settings_schema()
    sections = {name: deepcopy(settings["properties"][name]) for name in get_args(SectionName)}
    agent = {key: settings["properties"]["agent"]["properties"][key] for key in device_config.AGENT_KEYS}
    # HAMi keeps the agent's keys under `nvidia`.
    sections["nvidia"]["properties"] |= agent
    sections["agent"] = {"type": "object", "properties": agent}
    return {
        "maxBytes": yaml_reader.MAX_FILE_BYTES,
        "extendedResource": f"^(?:{catalog.EXTENDED_RESOURCE.pattern})$",
        "retired": list(device_config.RETIRED_SECTIONS),
        "properties": {name: _simplified(section) for name, section in sections.items()},
    }


def _simplified(node: Schema) -> Schema:
    """Return the schema without `null` as an alternative, since a key with no value counts as absent."""
    if "anyOf" in node:
        (node,) = (option for option in node["anyOf"] if option != {"type": "null"})
    node = {key: value for key, value in node.items() if key != "additionalProperties"}
    if "properties" in node:
        node["properties"] = {key: _simplified(inner) for key, inner in node["properties"].items()}
    if "items" in node:
        node |= {"items": _simplified(node["items"]), "maxItems": device_config.MAX_LIST_ITEMS}
    if not node.keys() <= _SUPPORTED_KEYWORDS:
        raise ValueError(f"_device-config.tpl cannot yet check this schema: {node}")
    return node
