"""Scheduling policies, which say in what order a pod prefers nodes and cards, and their annotations."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, cast, get_args

from msgspec import Meta, Struct

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted

NodePolicy = Literal["binpack", "spread", "tight"]
GpuPolicy = Literal["binpack", "spread", "numa", "mutex", "topology-aware", "tight"]
Weight = Annotated[int, Meta(ge=0, lt=10**9)]

# The node policies whose scores depend on the pod's CPU and memory. Under any other policy, a demand leaves
# CPU and memory out, so that pods which differ in nothing else share cached results.
HOST_AWARE_POLICIES: frozenset[NodePolicy] = frozenset({"tight"})

_WEIGHT = re.compile(r"\s*(slot|core|memory)\s*=\s*([0-9]{1,9})\s*")


class Policy(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A pod's policy for choosing a node, and its policies for choosing cards on that node."""

    node: NodePolicy = "binpack"
    gpu: Annotated[tuple[GpuPolicy, ...], Meta(max_length=6)] = ("spread",)
    # The weights of slots, cores and memory in a card's score.
    weights: tuple[Weight, Weight, Weight] = (1, 1, 1)


def parse_gpu_policy(text: str, where: str = keys.GPU_POLICY) -> tuple[GpuPolicy, ...]:
    """Parse a comma-separated list of GPU policies. `Invalid` names `where` as the source of a bad one."""
    names = dict.fromkeys(name.strip() for name in text.split(","))
    return cast(tuple[GpuPolicy, ...], tuple(_one_of(name, get_args(GpuPolicy), where) for name in names))


def read_policy(annotations: Mapping[str, str], default: Policy, *, strict: bool) -> Policy:
    """Return `default` as overridden by a pod's annotations.

    With `strict`, as at admission, a misspelt policy raises `Invalid`. Otherwise it falls back as in HAMi,
    because the pod exists already and its author cannot be asked again. Malformed weights always raise.
    """
    node, gpu, weights = default.node, default.gpu, default.weights
    if text := annotations.get(keys.NODE_POLICY, "").strip():
        if strict:
            _one_of(text, get_args(NodePolicy), keys.NODE_POLICY)
        node = cast(NodePolicy, text) if text in get_args(NodePolicy) else "binpack"
    if node == "tight" and gpu in (("binpack",), ("spread",)):
        # `tight` scores a node by the card that it would take there, so it must choose the card too.
        gpu = ("tight",)
    if text := annotations.get(keys.GPU_POLICY, "").strip():
        if not strict:
            text = ",".join(name for name in text.split(",") if name.strip() in get_args(GpuPolicy))
        gpu = parse_gpu_policy(text or "spread")
    if text := annotations.get(keys.SCORING_WEIGHTS, "").strip():
        weights = _parse_weights(text)
    return Policy(node, gpu, weights)


def _one_of(name: str, valid: tuple[str, ...], where: str) -> str:
    if name not in valid:
        raise Invalid(
            f"{where} has the unknown policy {quoted(name)}; the valid names are {', '.join(valid)}"
        )
    return name


def _parse_weights(text: str) -> tuple[int, int, int]:
    items = text.split(",")
    weights = {match[1]: int(match[2]) for item in items if (match := _WEIGHT.fullmatch(item))}
    if len(items) != 3 or len(weights) != 3 or not any(weights.values()):
        raise Invalid(
            f"{keys.SCORING_WEIGHTS} must be like slot=1,core=1,memory=3, "
            f"with whole numbers that are not all 0, not {quoted(text)}"
        )
    return weights["slot"], weights["core"], weights["memory"]
