"""Which labels each node should have, and the least change that gets it there."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata
from tonnage_topology.core.from_labels import CLIQUE, selects
from tonnage_topology.core.graph import MAX_TIERS, Graph, Host
from tonnage_topology.core.names import check_label_key, label_value
from tonnage_topology.core.params import K8sParams
from tonnage_topology.core.report import Tally

TIERS = tuple(f"fabric.topograph.run/tier-{tier}" for tier in range(MAX_TIERS))
DOMAIN = "accelerator.topograph.run/domain"
SUB_DOMAIN = "accelerator.topograph.run/sub-domain"

_ANY_TIER = re.compile(r"fabric\.topograph\.run/tier-[0-9]+")
_LEGACY = "network.topology.nvidia.com"
_PRESETS = {
    "current": (TIERS, DOMAIN, ""),
    "legacy": (
        tuple(f"{_LEGACY}/{tier}" for tier in ("leaf", "spine", "core")),
        f"{_LEGACY}/accelerator",
        CLIQUE,
    ),
}
# These say what a node is and who may run there. No request may point the labeller at them.
_RESERVED = re.compile(
    r"(((beta|node|node-role|(.+\.)?node-restriction)\.)?kubernetes\.io|nvidia\.com|tonnage\.io)/.*"
    r"|topology\.kubernetes\.io/(zone|region)"
)

# Many nodes share each value, and hashing is slow.
_cached_label_value = lru_cache(maxsize=8192)(label_value)

Changes = dict[str, str | None]


@dataclass(frozen=True)
class LabelKeys:
    """The keys of the topology labels that the k8s engine writes, and of the one that it reads."""

    tiers: tuple[str, ...]
    domain: str
    source: str  # where a node has this label, it is the domain, and none is written

    @classmethod
    def of(cls, params: K8sParams) -> "LabelKeys":
        """Return the keys that the params choose, or raise `Invalid` if any is reserved or used twice."""
        if params.preset not in _PRESETS:
            raise Invalid(
                f"engine.params.preset must be {' or '.join(_PRESETS)}, not {quoted(params.preset)}"
            )
        if params.accelerator_label and params.accelerator_domain_source_label.strip():
            raise Invalid(
                "engine.params: acceleratorLabel and acceleratorDomainSourceLabel exclude each other"
            )
        tiers, domain, implied = _PRESETS[params.preset]
        source = params.source_label or (implied if params.use_gpu_clique_label is None else "")
        keys = cls(params.fabric_labels or tiers, params.accelerator_label or domain, source)
        written = [*keys.tiers, keys.domain, SUB_DOMAIN]
        for key in written:
            where = "engine.params." + ("fabricLabels" if key in keys.tiers else "acceleratorLabel")
            if _RESERVED.fullmatch(check_label_key(key, where)):
                raise Invalid(f"{where}: {key} belongs to Kubernetes or to another component")
            if written.count(key) > 1:
                raise Invalid(f"{where}: {key} is used twice")
        for key in (source, *params.node_selector):
            if keys.manages(key):
                raise Invalid(f"engine.params: {key} is written by this engine, so it cannot also be read")
        return keys

    def is_tier(self, key: str) -> bool:
        """Return whether `key` is a tier's label, under the chosen keys or under the default ones."""
        return key in self.tiers or (key != self.domain and _ANY_TIER.fullmatch(key) is not None)

    def manages(self, key: str) -> bool:
        """Return whether the engine may write or remove this label."""
        return key in (self.domain, DOMAIN, SUB_DOMAIN) or self.is_tier(key)

    def wanted(self, host: Host, labels: Mapping[str, str]) -> dict[str, str]:
        """Return the topology labels that a node should have. If discovery missed it, it keeps its tiers."""
        if host.tiers is None:
            wanted = {key: value for key, value in labels.items() if self.is_tier(key)}
        else:
            wanted = {
                key: _cached_label_value(switch) for key, switch in zip(self.tiers, host.tiers, strict=False)
            }
        if not labels.get(self.source):
            domains = {self.domain: host.domain, SUB_DOMAIN: host.sub_domain}
            wanted |= {key: _cached_label_value(value) for key, value in domains.items() if value}
        return wanted


@dataclass
class LabelPlan:
    """The changes to labels by node, where None removes a label, and the counts for the removal limit."""

    tally: Tally
    changes: dict[str, Changes] = field(default_factory=dict)
    labelled: int = 0  # nodes that have topology labels now
    losing: int = 0  # those of them that would end up with fewer


def selected_hosts(
    graph: Graph, nodes: Mapping[str, Metadata], selector: Mapping[str, str], tally: Tally
) -> Iterator[tuple[Metadata, Host]]:
    """Yield each selected node that the graph places, with its host. The others are counted in `tally`."""
    for name, host in graph.hosts.items():
        if (node := nodes.get(name)) is None:
            tally.missing.append(name)
        elif not selects(selector, node):
            tally.skipped.append(name)
        else:
            yield node, host
    tally.missing += [name for name in graph.unreported if name not in nodes]


def plan_labels(
    graph: Graph, nodes: Mapping[str, Metadata], selector: Mapping[str, str], keys: LabelKeys
) -> LabelPlan:
    """Return the least changes that give each selected node the labels that `graph` calls for."""
    plan = LabelPlan(Tally())
    for node, host in selected_hosts(graph, nodes, selector, plan.tally):
        current = {key: value for key, value in node.labels.items() if keys.manages(key)}
        wanted = keys.wanted(host, node.labels)
        plan.labelled += bool(current)
        if current == wanted:
            plan.tally.unchanged += 1
            continue
        changes: Changes = {key: value for key, value in wanted.items() if current.get(key) != value}
        plan.changes[node.name] = changes | dict.fromkeys(sorted(current.keys() - wanted.keys()))
        plan.losing += _loses(current, wanted, keys, superseded=bool(node.labels.get(keys.source)))
    return plan


def _loses(
    current: Mapping[str, str], wanted: Mapping[str, str], keys: LabelKeys, *, superseded: bool
) -> bool:
    """Return whether a node loses topology. A label that moves or yields to the source label is not lost."""
    tiers_before, tiers_after = (sum(map(keys.is_tier, labels)) for labels in (current, wanted))
    fewer_domains = len(wanted) - tiers_after < len(current) - tiers_before
    return tiers_after < tiers_before or (fewer_domains and not superseded)
