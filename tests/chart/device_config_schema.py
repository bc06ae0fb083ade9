"""What the chart checks `deviceConfig` against. `python -m tests.chart.schema` writes it."""

from copy import deepcopy
from typing import get_args

from tests.chart.helm import CHART
from tonnage.runtime import device_config, yaml_reader
from tonnage.vendors import catalog
from tonnage.vendors.config import SectionName

FILE = CHART / "files" / "device-config.schema.json"


def device_config_schema(settings):
    """`settings` is the JSON schema of the services' settings. HAMi keeps the agent's keys under `nvidia`."""
    sections = {name: deepcopy(settings["properties"][name]) for name in get_args(SectionName)}
    agent = {key: settings["properties"]["agent"]["properties"][key] for key in device_config.AGENT_KEYS}
    sections["nvidia"]["properties"] |= agent
    sections["agent"] = {"type": "object", "properties": agent}
    return {
        "maxBytes": yaml_reader.MAX_FILE_BYTES,
        "extendedResource": f"^(?:{catalog.EXTENDED_RESOURCE.pattern})$",
        "retired": list(device_config.RETIRED_SECTIONS),
        "properties": {name: _simple(section) for name, section in sections.items()},
    }


def _simple(node):
    """Without `null` as an alternative, since a key with no value counts as absent."""
    if "anyOf" in node:
        (node,) = (each for each in node["anyOf"] if each != {"type": "null"})
    node = {key: value for key, value in node.items() if key != "additionalProperties"}
    if "properties" in node:
        node["properties"] = {key: _simple(inner) for key, inner in node["properties"].items()}
    if "items" in node:
        node |= {"items": _simple(node["items"]), "maxItems": device_config.MAX_LIST_ITEMS}
    understood = {"type", "enum", "properties", "required", "items", "maxItems", "maxLength", "pattern"}
    assert node.keys() <= understood | {"minimum", "maximum"}, f"teach _device-config.tpl to check {node}"
    return node
