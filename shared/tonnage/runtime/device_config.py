"""Takes HAMi's device-config.yaml as it is, and puts it in the shape of our settings."""

import difflib
import logging
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import fields

from tonnage.model.errors import quoted
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings_reader import item_struct
from tonnage.runtime.yaml_reader import load_yaml, parse_yaml
from tonnage.vendors.config import DeviceConfig

_FILE = "device-config.yaml"
MAX_LIST_ITEMS = 64
RETIRED_SECTIONS = ("iluvatar",)  # before HAMi 2.7, with another plugin
# HAMi keeps its plugin's settings under `nvidia`.
AGENT_KEYS = (
    "deviceSplitCount",
    "deviceMemoryScaling",
    "deviceCoreScaling",
    "preConfiguredDeviceMemory",
    "enableNumaTopology",
    "disableCoreLimit",
    "libCudaLogLevel",
)
# For the plugins alone.
_NOT_OURS = {
    "nvidia": ("migProfileAllowlist", "knownMigGeometries"),
    "enflame": ("resourceNameVGCUPercentage",),
    "iluvatars": ("chipName",),
    "vnpus": ("chipName", "aiCore", "aiCPU"),
}


def read_device_config(path: Path) -> dict[str, Any]:
    """Return the sections of HAMi's device-config.yaml, in the shape of our settings.

    Unknown keys are left out with a warning, because later releases of HAMi's plugins share the file.
    """
    written = _unwrapped(load_yaml(path), path)
    content = from_hami(written)
    known = {info.name: info.type for info in fields(DeviceConfig) if info.name != "devices"}
    if not isinstance(content, dict) or not known.keys() & content.keys():
        raise SettingsError(f"{path}: this is not HAMi's {_FILE}, for it has no section such as nvidia")
    unknown = [str(name) for name in content if name not in (*known, "agent")]
    # A section that is missing turns its vendor off, which a typing mistake must not do.
    for name in (name for name in unknown if name not in RETIRED_SECTIONS):
        if meant := difflib.get_close_matches(name[:100], list(known.keys() - content.keys()), 1, 0.8):
            raise SettingsError(f"{path}: unknown section {quoted(name)}; did you mean {meant[0]}?")
    # Judged as it was written, because a section may hold nothing but the agent's settings.
    named = [name for name in known if isinstance(written, dict) and written.get(name)]
    sections = {}
    for name in named:
        sections[name] = _without_unknown(known[name], content[name], name, unknown)
    if unknown:
        logging.getLogger(__name__).warning("%s: ignoring %s", path, quoted(", ".join(unknown), 400))
    return sections | {"agent": content.get("agent")}


def _unwrapped(content: object, path: Path) -> object:
    """Return the file inside a ConfigMap or inside the list that kubectl prints, or else `content` itself."""
    items = content.get("items", [content]) if isinstance(content, dict) else None
    for item in items if isinstance(items, list) else ():
        if isinstance(item, dict) and isinstance(data := item.get("data"), dict) and _FILE in data:
            return parse_yaml(str(data[_FILE]), f"{path}, in {_FILE}")
    return content


def from_hami(content: object) -> object:
    """Return a settings document with HAMi's spellings changed to ours.

    The plugin's keys move from `nvidia` to `agent`, and keys that only other plugins read are dropped.
    Anything else is left as it is, for the settings' own checks.
    """
    if not isinstance(content, dict):
        return content
    shaped = dict(content)
    # `vnpus` was a bare list too, before HAMi 2.9.
    for name in ("iluvatars", "vnpus"):
        if isinstance(shaped.get(name), list):
            shaped[name] = {"configs": shaped[name]}
    if isinstance(nvidia := shaped.get("nvidia"), dict) and isinstance(
        agent := shaped.get("agent") or {}, dict
    ):
        shaped["agent"] = {key: nvidia[key] for key in AGENT_KEYS if key in nvidia} | agent
        shaped["nvidia"] = _without(nvidia, AGENT_KEYS)
    return shaped | {name: _without(shaped[name], keys) for name, keys in _NOT_OURS.items() if name in shaped}


def _without(
    value: object, keys: tuple[str, ...], lists: tuple[str, ...] = ("configs", "templates")
) -> object:
    """Return a mapping without `keys`, and without keys that have nothing after their colon.

    `lists` names the lists, from the outside in, whose mappings are cleaned in the same way.
    """
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if key not in keys and item is not None}
    if lists and isinstance(items := kept.get(lists[0]), list):
        if len(items) > MAX_LIST_ITEMS:
            raise SettingsError(f"{lists[0]} may have {MAX_LIST_ITEMS} entries, not {len(items)}")
        kept[lists[0]] = [_without(item, keys, lists[1:]) for item in items]
    return kept


def _without_unknown(schema: type[msgspec.Struct], value: object, path: str, unknown: list[str]) -> object:
    """Return `value` without the keys that `schema` lacks, and append the paths of those to `unknown`."""
    if isinstance(value, list):
        items = list(value)
        for index, item in enumerate(value):
            if isinstance(item, dict):
                items[index] = _without_unknown(schema, item, path, unknown)
        return items
    if not isinstance(value, dict):
        return value
    item_schemas = {info.encode_name: item_struct(info.type) for info in fields(schema)}
    unknown += [
        f"{path}.{key}" for key in value if key not in item_schemas and f"{path}.{key}" not in unknown
    ]
    kept = {key: item for key, item in value.items() if key in item_schemas}
    for key, item in kept.items():
        if inner := item_schemas[key]:
            kept[key] = _without_unknown(inner, item, f"{path}.{key}", unknown)
    return kept
