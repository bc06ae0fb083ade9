"""Reads allocation annotations, and recounts what they take of cards and quota."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tests.comparison.model import Case, Json, Load, Placement, Slice
from tests.comparison.pods import asks, roles
from tests.comparison.vendors import MIG, VENDORS

Loads = dict[str, Load]
DRS_SLOTS = 6
_UNSHARED = ("Metax-GPU", "GCU", "kunlun", "AWSNeuron")


def read_slices(pod: Json, written: dict[str, str]) -> tuple[Slice, ...]:
    """Segments that are not empty belong, in order, to the containers that ask that vendor."""
    spans = {}
    for item in json.loads(written.get(MIG, "[]")):
        start, size = item["placement"]["start"], item["placement"]["size"]
        spans[item["containerIndex"], item["deviceIndex"], item["gpuUUID"]] = range(start, start + size)
    wanted, slices = asks(pod), []
    for word, vendor in VENDORS.items():
        owners = (ask.container for ask in wanted if ask.vendor is vendor)
        for segment, text in enumerate(written.get(vendor.allocated, "").split(";")):
            container = next(owners, segment) if text else segment
            for position, entry in enumerate(filter(None, text.split(":"))):
                card, _, memory, cores = entry.split(",")
                span = spans.get((segment, position, card), range(0))
                slices.append(Slice(container, segment, word, card, int(memory), int(cores), span))
    return tuple(sorted(slices, key=lambda one: one.container))


def load_of(one: Slice) -> Load:
    if one.vendor == "Enflame":
        return Load(round(one.cores * DRS_SLOTS / 100), one.memory, one.cores)
    return Load(1, one.memory, one.cores.bit_count() if one.vendor == "AWSNeuron" else one.cores)


def phases(kinds: Sequence[str], *, started: bool = False) -> list[set[int]]:
    """The sets of containers that run at one time."""
    sidecars = {position for position, kind in enumerate(kinds) if kind == "sidecar"}
    early = [
        {position, *(other for other in sidecars if other < position)}
        for position, kind in enumerate(kinds)
        if kind == "init" and not started
    ]
    return [*early, {position for position, kind in enumerate(kinds) if kind != "init"}]


def summed(loads: Iterable[tuple[str, Load]]) -> Loads:
    total: Loads = {}
    for card, load in loads:
        total[card] = total.get(card, Load()).plus(load)
    return total


def _peak(stages: Iterable[Loads]) -> Loads:
    peak: Loads = {}
    for stage in stages:
        for card, load in stage.items():
            peak[card] = peak.get(card, Load()).covering(load)
    return peak


def charge(placement: Placement) -> Loads:
    # The kubelet counts these vendors' memory and cores itself, and gives back none until the pod ends.
    shrunk = placement.started and not any(one.vendor in ("MLU", "Mthreads") for one in placement.slices)
    stages = [
        summed((one.card, load_of(one)) for one in placement.slices if one.container in phase)
        for phase in phases(roles(placement.pod), started=shrunk)
    ]
    return _peak([*stages, _kept(placement)] if placement.keeps else stages)


def _kept(placement: Placement) -> Loads:
    """The parts of cards that last as long as the pod. An init container's adds nothing where it overlaps."""
    kinds, total, taken = roles(placement.pod), Loads(), set()
    lasting = (one for one in placement.slices if one.span or one.vendor in _UNSHARED)
    for one in sorted(lasting, key=lambda one: kinds[one.container] == "init"):
        own, before = {(one.card, part) for part in parts(one) or {0}}, total.get(one.card, Load())
        reused = kinds[one.container] == "init" and own & taken
        total[one.card] = (before.covering if reused else before.plus)(load_of(one))
        taken |= own
    return total


def parts(one: Slice) -> set[int]:
    return {bit for bit in (1, 2) if one.cores & bit} if one.vendor == "AWSNeuron" else set(one.span)


def peer_charge(placement: Placement) -> Loads:
    """By the peer's documented count: a sidecar is an init container, and a segment's place is its owner."""
    kinds = roles(placement.pod)
    started = placement.started and "sidecar" not in kinds
    inits = len(kinds) - kinds.count("app")
    # An init container's several MIG instances on one card count as the largest of them.
    early = [{one.card: load_of(one)} for one in placement.slices if one.segment < inits and not started]
    return _peak(
        [*early, summed((one.card, load_of(one)) for one in placement.slices if one.segment >= inits)]
    )


def held(placements: Iterable[Placement]) -> Loads:
    return summed(item for placement in placements for item in charge(placement).items())


def beside(placement: Placement, container: int, *, sidecars: bool = True) -> Loads:
    """What the pod's earlier containers hold while this one runs."""
    kinds = roles(placement.pod)
    running = {"sidecar"} if sidecars else set()
    running |= {"app"} if kinds[container] == "app" else set()
    earlier = (one for one in placement.slices if one.container < container)
    return summed((one.card, load_of(one)) for one in earlier if kinds[one.container] in running)


def in_percent(placement: Placement) -> Placement:
    """With AMD's cores as the pod asked for them, in place of compute units."""
    asked = {ask.container: ask.cores or 100 for ask in asks(placement.pod) if ask.vendor.word == "AMD"}
    slices = (
        replace(one, cores=asked.get(one.container, 100)) if one.vendor == "AMD" else one
        for one in placement.slices
    )
    return replace(placement, slices=tuple(slices))


def quota_cost(case: Case, placements: Iterable[Placement]) -> Counter[str]:
    """By resource name, with memory in MiB."""
    cost: Counter[str] = Counter()
    for placement in map(in_percent, placements):
        node = case.node(placement.node)
        # A slice whose cores are uncapped counts as its share of the card's memory.
        slices = (
            replace(one, cores=_share(one, node.card(one.card).size.memory))
            if not one.cores and VENDORS[node.card(one.card).vendor].cores
            else one
            for one in placement.slices
        )
        for card_id, load in charge(replace(placement, slices=tuple(slices))).items():
            vendor = VENDORS[node.card(card_id).vendor]
            cost[vendor.memory] += load.memory
            cost[vendor.cores] += load.cores
            cost[vendor.count] += load.slots
    return cost


def _share(one: Slice, card_memory: int) -> int:
    whole = 16 if one.vendor == "Mthreads" else 100
    return -(-whole * one.memory // (card_memory or 1))


def quota_room(case: Case, tenants: Iterable[Placement]) -> dict[str, int]:
    units, used = {vendor.memory: vendor.unit for vendor in VENDORS.values()}, quota_cost(case, tenants)
    if case.quota.get(drs := VENDORS["Enflame"].memory, 1024) < 1024:
        units[drs] = 1024
    return {name: limit * units.get(name, 1) - used[name] for name, limit in case.quota.items()}
