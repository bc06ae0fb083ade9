"""Suggests a smaller request for a container, from the most that it has been seen to use."""

import math
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from tonnage.model.devices import Card, Grant, Role
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container, Resources
from tonnage.vendors.base import Vendor

# Peaks over a shorter time may be only those of a start.
MIN_OBSERVED_SECONDS = 3600
_PERCENT_OF_PEAK = 120
_MEMORY_STEP, _CORES_STEP = 256, 5
# A resource is lowered only to this part of its grant, or less.
_WORTHWHILE = Fraction(3, 4)


class Need(NamedTuple):
    """The MiB and the percent of compute that a container should have of each card. None is unknown."""

    memory: int
    cores: int | None


class Suggestion(NamedTuple):
    """The amounts to request, by resource name, and the slice that they come to."""

    request: dict[str, int]
    slice: Grant


def need_from_peaks(memory: int, cores: float | None) -> Need:
    """Return the peaks with a margin, rounded up."""

    def rounded(peak: float, step: int) -> int:
        return step * max(math.ceil(peak * _PERCENT_OF_PEAK / (100 * step)), 1)

    return Need(rounded(memory, _MEMORY_STEP), None if cores is None else rounded(cores, _CORES_STEP))


def smaller_request(vendor: Vendor, card: Card, held: Grant, count: int, need: Need) -> Suggestion | None:
    """Return a request for `count` slices that covers the need with much less than `held`, if there is one.

    The request is read back by the vendor's own rules, so none is suggested that admission would deny, or
    that would be rounded up to the same slice.
    """
    spec = vendor.spec
    if not spec.memory_resource or not held.memory:
        return None
    if card.is_mig:
        return _smaller_instance(vendor, card, held, need)
    memory = need.memory if need.memory <= _WORTHWHILE * held.memory else held.memory
    cores = held.cores if need.cores is None else math.ceil(need.cores * min(card.cores, 100) / 100)
    cores = cores if cores <= _WORTHWHILE * held.cores else held.cores
    request = {spec.memory_resource: _in_units(vendor, memory)}
    if spec.cores_resource and cores:
        request[spec.cores_resource] = cores
    granted = _granted(vendor, card, request | {spec.count_resource: count})
    if granted is None or not (
        memory <= granted.memory <= held.memory and cores <= granted.cores <= held.cores
    ):
        return None
    is_smaller = granted.memory < held.memory or granted.cores < held.cores
    return Suggestion(request, granted) if is_smaller else None


def _smaller_instance(vendor: Vendor, card: Card, held: Grant, need: Need) -> Suggestion | None:
    """Return the smallest MIG profile that is enough. Its size is chosen by memory alone."""
    for profile in sorted(card.profiles, key=lambda profile: profile.memory):
        if need.memory <= profile.memory < held.memory and (need.cores or 0) <= profile.cores:
            units = profile.memory // int(vendor.to_mebibytes(Fraction(1)))
            granted = replace(held, memory=profile.memory, cores=profile.cores)
            return Suggestion({vendor.spec.memory_resource: units}, granted)
    return None


def _in_units(vendor: Vendor, memory: int) -> int:
    return math.ceil(memory / vendor.to_mebibytes(Fraction(1)))


def _granted(vendor: Vendor, card: Card, request: dict[str, int]) -> Grant | None:
    """Return the slice of `card` that a container with this request would get, or None if it is refused."""
    limits: dict[str, str | int] = {name: str(amount) for name, amount in request.items()}
    try:
        defaults = vendor.normalize(Container(name="app", resources=Resources(limits)), {})
        container = Container(name="app", resources=Resources({**limits, **defaults.limits}))
        ask = vendor.read_ask(0, Role.APP, container, {}, running=False)
    except Invalid:
        return None
    granted = ask and vendor.smallest_slice(ask, card)
    return granted if isinstance(granted, Grant) else None
