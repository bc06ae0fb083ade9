"""A topology model file that puts the simulated nodes under switches."""

from collections import defaultdict
from collections.abc import Sequence

import yaml

from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.fleet import Fleet, named_fleet

UPPER_SWITCHES = r"core|spine-[0-9]+"
"""A pattern for the names of the switches above the leaves."""

_LEAVES_A_SPINE = 8


def simulated_model(nodes: Sequence[str]) -> str:
    """Return the model of equal nodes with those names, with an NVLink domain for each leaf."""
    return fleet_model(named_fleet(list(nodes)))


def fleet_model(fleet: Fleet) -> str:
    """Return the YAML of a fabric with three tiers of switches: the fleet's leaves, spines and one core."""
    switches: dict[str, dict[str, list[str]]] = {"core": {"switches": []}}
    for index, leaf in enumerate(dict.fromkeys(node.leaf for node in fleet)):
        if (spine := f"spine-{index // _LEAVES_A_SPINE}") not in switches:
            switches[spine] = {"switches": []}
            switches["core"]["switches"].append(spine)
        switches[spine]["switches"].append(leaf)
    members: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for node in fleet:
        members[node.leaf, node.nvlink_domain].append(node.name)
    blocks = [_block(leaf, domain, names) for (leaf, domain), names in members.items()]
    return yaml.safe_dump({"switches": switches, "blocks": blocks}, sort_keys=False)


def _block(leaf: str, domain: str, names: list[str]) -> Manifest:
    block: Manifest = {"switch": leaf, "nodes": names}
    return block | {"annotations": {"accelerator.topology.test/domain": domain}} if domain else block
