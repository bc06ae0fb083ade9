"""Topograph's model files: switches, and blocks of nodes under them."""

from dataclasses import dataclass, field

from tonnage.model.errors import Invalid, quoted
from tonnage_topology.core.graph import MAX_HOSTS, MAX_TIERS, Graph, Host
from tonnage_topology.core.hostlist import expand
from tonnage_topology.core.yaml_tree import YamlValue, read_document

MAX_MODEL_BYTES = 4 << 20
_MAX_ITEMS = 500_000
_MAX_LABELS = 64
_DOMAIN = "accelerator.topology.test/domain"
_SUB_DOMAIN = "accelerator.topology.test/sub-domain"
_REGION = "topology.kubernetes.io/region"
_CONVERT = "list its nodes under `blocks`, each block with a `switch` and `nodes`"

# What Topograph's `test` provider reports when it is given no model.
SAMPLE = b"""
switches: {S1: {switches: [S2, S3]}}
blocks: [{switch: S2, nodes: ["Node[201-202,205]"]}, {switch: S3, nodes: ["Node[304-306]"]}]
"""


@dataclass(slots=True)
class _Element:
    """A switch or a block. Its labels and annotations pass down, and the nearest wins."""

    item: YamlValue
    parent: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


def read_model(content: bytes, instance_prefix: str = "") -> Graph:
    """Return the graph that a model file describes, or raise `Invalid` that names the line at fault."""
    top = read_document(content, _MAX_ITEMS).entries("a model")
    _refuse_older_layouts(top)
    switches = _switches(top["switches"]) if "switches" in top else {}
    hosts: dict[str, Host] = {}
    for item in top["blocks"].items("blocks") if "blocks" in top else ():
        entries = _fields(item, "a block", ("switch", "nodes", "labels", "annotations"))
        tiers, labels, annotations = _inherit(_block(item, entries, switches), switches)
        domain = annotations.get(_DOMAIN, "")
        sub_domain = annotations.get(_SUB_DOMAIN, "")
        if sub_domain and not domain:
            raise item.error_here(f"this block has {_SUB_DOMAIN} without {_DOMAIN}")
        for name in _nodes(item, entries, MAX_HOSTS - len(hosts)):
            if name in hosts:
                raise entries["nodes"].error_here(f"node {quoted(name)} is listed twice")
            hosts[name] = Host(instance_prefix + name, tiers, domain, sub_domain, labels)
    if not hosts:
        raise Invalid(f"it has no nodes; {_CONVERT}")
    return Graph(hosts)


def _refuse_older_layouts(top: dict[str, YamlValue]) -> None:
    switches = top["switches"].value if "switches" in top else None
    if isinstance(switches, list):
        raise top["switches"].error_here(
            f"a list of switches is the layout of Topograph v0.3 and older; {_CONVERT}"
        )
    inner = (
        [switch.value for switch in switches.values() if isinstance(switch.value, dict)]
        if isinstance(switches, dict)
        else []
    )
    for entries in (top, *inner):
        for key in ("capacity_blocks", "nodes"):
            if key in entries:
                raise entries[key].error_here(
                    f"`{key}` here is the layout of Topograph v0.4 and v0.5; {_CONVERT}"
                )


def _switches(section: YamlValue) -> dict[str, _Element]:
    switches: dict[str, _Element] = {}
    for name, item in section.entries("switches").items():
        what = f"switch {quoted(name)}"
        if not name or item.value is None:
            raise item.error_here(f"{what} is empty; write {{}} for a switch with nothing under it")
        entries = _fields(item, what, ("name", "switches", "labels", "annotations"))
        if "name" in entries and entries["name"].text("name") not in ("", name):
            raise entries["name"].error_here(f"{what} is given another name")
        element = switches.setdefault(name, _Element(item))
        element.labels, element.annotations = _pairs(entries, "labels"), _pairs(entries, "annotations")
        for child in entries["switches"].items("switches") if "switches" in entries else ():
            if not (child_name := child.text("a switch's name")):
                raise child.error_here("a switch's name is empty")
            below = switches.setdefault(child_name, _Element(child))
            if below.parent not in (None, name):
                raise child.error_here(
                    f"switch {quoted(child_name)} is under both {quoted(below.parent)} and {quoted(name)}"
                )
            below.parent = name
    return switches


def _block(item: YamlValue, entries: dict[str, YamlValue], switches: dict[str, _Element]) -> _Element:
    switch = entries["switch"].text("switch") if "switch" in entries else ""
    if switch and switch not in switches:
        raise entries["switch"].error_here(f"switch {quoted(switch)} is not under `switches`")
    return _Element(item, switch or None, _pairs(entries, "labels"), _pairs(entries, "annotations"))


def _inherit(
    block: _Element, switches: dict[str, _Element]
) -> tuple[tuple[str, ...], dict[str, str], dict[str, str]]:
    """Return the switches above a block, nearest first, and the block's final labels and annotations."""
    tiers: list[str] = []
    element, labels, annotations = block, block.labels, block.annotations
    while (name := element.parent) is not None:
        if name in tiers:
            raise switches[name].item.error_here(f"switch {quoted(name)} is under itself")
        if len(tiers) == MAX_TIERS:
            raise block.item.error_here(f"this block has more than {MAX_TIERS} tiers above it")
        tiers.append(name)
        element = switches[name]
        labels, annotations = element.labels | labels, element.annotations | annotations
    return tuple(tiers), {_REGION: "none"} | labels, annotations


def _nodes(block: YamlValue, entries: dict[str, YamlValue], max_nodes: int) -> list[str]:
    names: list[str] = []
    for item in entries["nodes"].items("nodes") if "nodes" in entries else ():
        text = item.text("a node")
        try:
            names += expand(text, max_nodes - len(names))
        except Invalid as error:
            raise item.error_here(str(error)) from error
    if not names:
        raise block.error_here("this block has no nodes")
    return names


def _fields(item: YamlValue, what: str, known: tuple[str, ...]) -> dict[str, YamlValue]:
    entries = item.entries(what)
    for key, value in entries.items():
        if key not in known:
            raise value.error_here(
                f"{what} has the unknown key {quoted(key)}; it may have {', '.join(known)}"
            )
    return entries


def _pairs(entries: dict[str, YamlValue], key: str) -> dict[str, str]:
    pairs = entries[key].entries(key) if key in entries else {}
    texts = {name: value.text(name) for name, value in pairs.items()}
    if len(texts) > _MAX_LABELS or any(len(text) > 1024 for pair in texts.items() for text in pair):
        raise entries[key].error_here(f"there may be {_MAX_LABELS} {key} here, of 1024 characters each")
    return texts
