"""A topology model file that puts the simulated nodes under switches."""

from collections.abc import Sequence

import yaml

_NODES_A_LEAF = 4
_LEAVES_A_SPINE = 8


def simulated_model(nodes: Sequence[str]) -> str:
    """Return the YAML of a fabric with three tiers of switches, and an NVLink domain for each leaf."""
    switches: dict[str, dict[str, list[str]]] = {"core": {"switches": []}}
    blocks = []
    for leaf, first in enumerate(range(0, len(nodes), _NODES_A_LEAF)):
        if (spine := f"spine-{leaf // _LEAVES_A_SPINE}") not in switches:
            switches[spine] = {"switches": []}
            switches["core"]["switches"].append(spine)
        switches[spine]["switches"].append(f"leaf-{leaf}")
        annotations = {"accelerator.topology.test/domain": f"nvl-{leaf}"}
        blocks.append(
            {
                "switch": f"leaf-{leaf}",
                "nodes": list(nodes[first : first + _NODES_A_LEAF]),
                "annotations": annotations,
            }
        )
    return yaml.safe_dump({"switches": switches, "blocks": blocks}, sort_keys=False)
