"""The simulated nodes' topology labels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tonnage.model import keys
from tonnage.scheduling.domains import TIERS

Labels = Mapping[str, str]

HOST = "kubernetes.io/hostname"
# The optional columns of a sheet of nodes, and the labels that they stand for.
SWITCH_COLUMNS = {"leaf": keys.LEAF_SWITCH, "spine": "fabric.topograph.run/tier-1"}
_LEAVES = keys.LEAF_SWITCH, "network.topology.nvidia.com/leaf"
# A host, an NVLink domain and a leaf switch each have room for only so many nodes.
_BOUNDED = *TIERS[: TIERS.index(keys.LEAF_SWITCH)], *_LEAVES


def label_key(word: str) -> str:
    """`host`, `leaf` and `spine` are short for their labels."""
    return (SWITCH_COLUMNS | {"host": HOST}).get(word.lower(), word)


def leaf_of(labels: Labels) -> str:
    return next((labels[key] for key in _LEAVES if labels.get(key)), "")


def labels_of_copies(model: Labels, cluster: Sequence[Labels], count: int) -> Iterator[dict[str, str]]:
    """Copies fill new domains and leaf switches as large as the model's, under its wider switches."""
    bounded = [key for key in _BOUNDED if model.get(key)]
    sizes = Counter(key for each in cluster for key in bounded if each.get(key) == model[key])
    for number in range(count):
        yield {**model, **{key: f"{model[key]}+{number // size + 1}" for key, size in sizes.items()}}
