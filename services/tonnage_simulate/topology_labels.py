"""The simulated nodes' topology labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tonnage.model import keys
from tonnage.scheduling.domains import TIERS

Labels = Mapping[str, str]

HOST = "kubernetes.io/hostname"
# The optional columns of a CSV file of nodes, and the labels that they stand for.
SWITCH_COLUMNS = {"leaf": keys.LEAF_SWITCH, "spine": "fabric.topograph.run/tier-1"}
_LEAVES = keys.LEAF_SWITCH, "network.topology.nvidia.com/leaf"
# A host, an NVLink domain and a leaf switch each have room for only so many nodes.
_BOUNDED = *TIERS[: TIERS.index(keys.LEAF_SWITCH)], *_LEAVES


def label_key(name: str) -> str:
    """Return the label key that `host`, `leaf` or `spine` is short for. Any other name is a key already."""
    return (SWITCH_COLUMNS | {"host": HOST}).get(name.lower(), name)


def leaf_of(labels: Labels) -> str:
    """Return the name of a node's leaf switch, or an empty string if it has no such label."""
    return next((labels[key] for key in _LEAVES if labels.get(key)), "")


def labels_of_copies(original: Labels, cluster: Sequence[Labels], count: int) -> Iterator[dict[str, str]]:
    """Yield the labels of `count` copies of a node.

    The copies fill new domains and leaf switches as large as the original's, under its wider switches.
    """
    bounded = [key for key in _BOUNDED if original.get(key)]
    sizes = Counter(key for labels in cluster for key in bounded if labels.get(key) == original[key])
    for number in range(count):
        yield {**original, **{key: f"{original[key]}+{number // size + 1}" for key, size in sizes.items()}}
