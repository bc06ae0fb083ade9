"""Reads the file of `tonnage up --fleet`: a list of groups of equal nodes."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from tonnage.model.errors import Invalid, quoted
from tonnage.model.quantity import parse_quantity
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.yaml_reader import load_yaml
from tonnage_cli.simulation.fleet import NODES_A_LEAF, Fleet, PlannedNode
from tonnage_cli.simulation.topology_model import UPPER_SWITCHES

MAX_NODES = 1000
_MAX_CARDS = 16
_MAX_CPUS = 4096
_MIB = 1 << 20
# Less than this is far more likely a number of GiB than a real card or machine.
_MIN_MIB = 1024
_MAX_CARD_MIB = 1 << 20
_MAX_NODE_MIB = 1 << 26
_FIELDS = "nodes", "model", "cards", "memory", "leaf", "nvlinkDomain", "cpu", "nodeMemory", "name"

# By short name: the driver's name, the MiB that it reports, and how many a server usually has.
MODELS = {
    "T4": ("Tesla T4", 15_360, 4),
    "V100": ("Tesla V100-SXM2-16GB", 16_384, 8),
    "A10G": ("NVIDIA A10G", 23_028, 4),
    "A30": ("NVIDIA A30", 24_576, 4),
    "L4": ("NVIDIA L4", 23_034, 4),
    "L40S": ("NVIDIA L40S", 46_068, 4),
    "A100": ("NVIDIA A100-SXM4-40GB", 40_960, 8),
    "A100-80GB": ("NVIDIA A100-SXM4-80GB", 81_920, 8),
    "H100": ("NVIDIA H100 80GB HBM3", 81_559, 8),
    "H200": ("NVIDIA H200", 143_771, 8),
    "B200": ("NVIDIA B200", 183_359, 8),
    "GB200": ("NVIDIA GB200", 189_471, 4),
}

_Entry = dict[object, object]


def read_fleet(path: Path) -> Fleet:
    """Return the nodes that the file describes, or raise `SettingsError` that names the entry and field."""
    entries = load_yaml(path)
    if not isinstance(entries, list) or not entries:
        raise SettingsError(f"{path}: a fleet is a list of entries, such as `- {{model: H100, nodes: 2}}`")
    groups: list[tuple[PlannedNode, int]] = []
    for number, entry in enumerate(entries, 1):
        try:
            groups.append(_group(entry))
        except Invalid as error:
            raise SettingsError(f"{path}, entry {number}: {error}") from error
    if (total := sum(count for _, count in groups)) > MAX_NODES:
        raise SettingsError(f"{path}: `nodes` add up to {total}, and a fleet may have {MAX_NODES}")
    return list(_nodes(groups))


def _nodes(groups: list[tuple[PlannedNode, int]]) -> Iterator[PlannedNode]:
    """Number each group's nodes, and give a group that names no leaf some leaves of its own."""
    named = {pattern.leaf for pattern, _ in groups}
    free_leaves = (leaf for index in itertools.count() if (leaf := f"leaf-{index}") not in named)
    numbers: Counter[str] = Counter()
    for pattern, count in groups:
        leaf = pattern.leaf
        for index in range(count):
            if not pattern.leaf and index % NODES_A_LEAF == 0:
                leaf = next(free_leaves)
            yield replace(pattern, name=f"{pattern.name}-{numbers[pattern.name]}", leaf=leaf)
            numbers[pattern.name] += 1


def _group(entry: object) -> tuple[PlannedNode, int]:
    """Return what an entry's nodes share, with the start of their names as its name, and their number."""
    if not isinstance(entry, dict):
        raise Invalid(f"it must be a mapping such as `{{model: H100, nodes: 2}}`, not {quoted(entry)}")
    for key, value in entry.items():
        if key not in _FIELDS:
            raise Invalid(f"the field {quoted(key)} is unknown; choose from {', '.join(_FIELDS)}")
        if value is None:
            raise Invalid(f"`{key}` has no value")
    node = PlannedNode(_name_prefix(entry), _label(entry, "leaf"), _label(entry, "nvlinkDomain"))
    if re.fullmatch(UPPER_SWITCHES, node.leaf):
        raise Invalid(f"`leaf` cannot be {quoted(node.leaf)}, which names a switch above the leaves")
    if "cpu" in entry:
        node = replace(node, cpu=str(_count(entry, "cpu", 1, _MAX_CPUS)))
    if "nodeMemory" in entry:
        node = replace(node, node_memory=f"{_mebibytes(entry, 'nodeMemory', _MAX_NODE_MIB)}Mi")
    node = _with_cards(node, entry)
    node = replace(node, name=node.name or ("gpu-node" if node.cards else "cpu-node"))
    return node, _count(entry, "nodes", 0, MAX_NODES) if "nodes" in entry else 1


def _with_cards(node: PlannedNode, entry: _Entry) -> PlannedNode:
    cards = _count(entry, "cards", 0, _MAX_CARDS) if "cards" in entry else None
    if cards == 0:
        for key in ("model", "memory", "nvlinkDomain"):
            if key in entry:
                hint = "; the machine's own is `nodeMemory`" if key == "memory" else ""
                raise Invalid(f"`{key}` is about cards, but `cards` is 0{hint}")
        return replace(node, cards=0)
    if "model" not in entry:
        raise Invalid("`model` is missing; for nodes without cards, write `cards: 0`")
    rule = "a card's name, in up to 63 letters, digits, spaces, `-`, `_` and `.`"
    written = _text(entry, "model", r"[A-Za-z0-9][A-Za-z0-9 ._-]{0,62}", rule)
    model, memory, usual_cards = _known_model(written) or (written, 0, node.cards)
    if "memory" in entry:
        memory = _mebibytes(entry, "memory", _MAX_CARD_MIB)
    elif not memory:
        raise Invalid(f"`model` {quoted(written)} needs `memory`, as it is not one of {', '.join(MODELS)}")
    return replace(node, model=model, memory=memory, cards=cards or usual_cards)


def _known_model(written: str) -> tuple[str, int, int] | None:
    def plain(name: str) -> str:
        return re.sub("nvidia|tesla|[ _-]", "", name.lower())

    matches = (known for short, known in MODELS.items() if plain(written) in (plain(short), plain(known[0])))
    return next(matches, None)


def _name_prefix(entry: _Entry) -> str:
    rule = "up to 50 lower-case letters, digits and `-`, with no `-` at either end"
    return _text(entry, "name", r"[a-z0-9]([a-z0-9-]{0,48}[a-z0-9])?", rule)


def _label(entry: _Entry, key: str) -> str:
    rule = "a label's value: up to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end"
    return _text(entry, key, r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?", rule)


def _text(entry: _Entry, key: str, pattern: str, rule: str) -> str:
    """Return the field's text, or "" if it is absent."""
    if key not in entry:
        return ""
    if type(value := entry[key]) not in (str, int):
        raise Invalid(f"`{key}` must be one name, but YAML reads it as {quoted(value)}; put a name in quotes")
    if not re.fullmatch(pattern, text := str(value).strip()):
        raise Invalid(f"`{key}` must be {rule}, not {quoted(value)}")
    return text


def _count(entry: _Entry, key: str, least: int, most: int) -> int:
    text = str(entry[key]).strip()
    if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
        raise Invalid(f"`{key}` must be a whole number from {least} to {most}, not {quoted(entry[key])}")
    return int(text)


def _mebibytes(entry: _Entry, key: str, most: int) -> int:
    """Return a size that is written as a number of MiB, or with a binary unit."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(?:([MGT]i)B?)?", str(entry[key]).strip())
    size = int(parse_quantity(match[1] + (match[2] or "Mi")) / _MIB) if match else 0
    if not _MIN_MIB <= size <= most:
        raise Invalid(
            f"`{key}` must be from 1Gi to {most >> 20}Ti, as a number of MiB or with a unit as in 80Gi,"
            f" not {quoted(entry[key])}"
        )
    return size
