"""Applies HAMi's per-node settings: the `config.json` of its device plugin's ConfigMap, as it is."""

import difflib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import structlog

from tonnage.model.errors import quoted
from tonnage.model.patterns import describe_decode_error
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.yaml_reader import parse_yaml

log = structlog.get_logger()

_MAX_BYTES = 1 << 20  # The most that a ConfigMap holds.
_NODE_NAME = re.compile(r"[-a-z0-9._]+")
# HAMi's plugin reads keys in any case, and its own examples have them in lower case.
_SETTINGS = {
    name.lower(): name
    for name in (
        "deviceSplitCount",
        "deviceMemoryScaling",
        "deviceCoreScaling",
        "preConfiguredDeviceMemory",
        "libCudaLogLevel",
        "enableNumaTopology",
        "filterDevices",
    )
}
# For these, 0 leaves the cluster's value, as it does under HAMi.
_ZERO_IS_UNSET = ("devicesplitcount", "devicememoryscaling", "devicecorescaling", "preconfigureddevicememory")
_OTHER_KEYS = ("name", "operatingmode", "migstrategy", "enablegetpreferredallocation")


def apply_node_config(settings: AgentSettings) -> AgentSettings:
    """Return the settings, overridden by each entry of `nodeConfigFile` that names this node, in order.

    A file that cannot be understood raises `SettingsError` and stops the agent, because it may filter out a
    card.
    """
    if not settings.node_config_file:
        return settings
    where = f"agent.nodeConfigFile {settings.node_config_file}"
    merged = msgspec.to_builtins(settings)
    try:
        for entry in _entries(Path(settings.node_config_file), where):
            if entry["name"] == settings.node_name:
                merged |= _overrides(entry)
        return msgspec.convert(merged, AgentSettings, strict=False)
    except OSError as error:
        raise SettingsError(f"{where}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise SettingsError(f"{where}: {describe_decode_error(error).replace('`$.', '`')}") from error


def _entries(path: Path, where: str) -> list[dict[str, Any]]:
    """Return the file's entries for all nodes, with their keys in lower case."""
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ValueError(f"it may not exceed {_MAX_BYTES >> 20} MiB")
    document = _parse(content, where)
    # The whole ConfigMap, as kubectl prints it.
    if isinstance(document, dict) and isinstance(data := document.get("data"), dict):
        document = _parse(str(data.get("config.json", "")).encode(), where)
    top = _lower_keys(document, "the file")
    if "nodeconfig" not in top or not isinstance(listed := top["nodeconfig"] or [], list):
        raise ValueError('it has no list "nodeconfig", so it is not the config.json of HAMi\'s plugin')
    entries = [_lower_keys(entry, "each entry of nodeconfig") for entry in listed]
    for number, entry in enumerate(entries, 1):
        # A node's name has no capitals or spaces, so no other node can be meant by one that has.
        entry["name"] = str(entry.get("name") or "").strip().lower()
        if not _NODE_NAME.fullmatch(entry["name"]):
            raise ValueError(
                f'entry {number} of nodeconfig needs a node\'s "name", and has {quoted(entry["name"])}'
            )
    return entries


def _parse(content: bytes, where: str) -> object:
    """Parse JSON or YAML. JSON is tried first because YAML, which reads most of it, takes no tabs."""
    try:
        return json.loads(content)
    except ValueError:
        return parse_yaml(content, where)


def _lower_keys(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a JSON object")
    return {str(key).lower(): item for key, item in value.items()}


def _overrides(entry: dict[str, Any]) -> dict[str, object]:
    """Return the agent's settings that one entry changes."""
    _check_keys(entry, (*_SETTINGS, *_OTHER_KEYS))
    if (mode := entry.get("operatingmode") or "hami-core") != "hami-core":
        raise ValueError(
            f"this node's operatingmode is {quoted(str(mode))}, and the agent serves only hami-core; "
            "run HAMi's device plugin on this node instead"
        )
    overrides = {
        _SETTINGS[key]: value
        for key, value in entry.items()
        if key in _SETTINGS and value is not None and not (key in _ZERO_IS_UNSET and value == 0)
    }
    if "filterDevices" in overrides:
        lists = _lower_keys(overrides.pop("filterDevices"), "filterdevices")
        # HAMi's template has both lists empty in every entry, which leaves an earlier filter in force.
        if named := {key: items for key, items in lists.items() if items not in (None, [])}:
            overrides["filterDevices"] = named
    return overrides


def _check_keys(keys: Iterable[str], known: tuple[str, ...]) -> None:
    """Raise for a misspelt key, whose setting would be lost unnoticed. Ignore a key of a later HAMi."""
    for key in (key for key in keys if key not in known):
        if meant := difflib.get_close_matches(key[:100], known, 1, 0.8):
            raise ValueError(f"unknown key {quoted(key)}; did you mean {meant[0]}?")
        log.warning("ignoring a key of this node's configuration", key=key[:100])
