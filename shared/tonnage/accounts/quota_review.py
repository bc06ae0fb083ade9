"""Finds what in a ResourceQuota cannot work, and says what to write instead.

Kubernetes stores any well-formed key and ignores the keys that it does not know, so a quota with a typo looks
like any other and limits nothing. Admission denies these mistakes; the ledger reports stored ones.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction
from functools import lru_cache
from itertools import islice

from tonnage.accounts.quota_limits import LONGEST_NARROWING, PREFIX, amounts, is_bytes, models_of, narrowing
from tonnage.model import keys
from tonnage.model.errors import quoted
from tonnage.model.objects import ResourceQuota
from tonnage.vendors.amounts import quantity_or_none
from tonnage.vendors.base import Vendor
from tonnage.vendors.registry import Vendors

REQUESTS = "requests."
_EXAMPLE = f"{PREFIX}nvidia.com/gpu"

# Comparing spellings is slow, and the writer does it, so only this many keys of one quota are compared.
_MOST_COMPARED = 16
_LONGEST_COMPARED = 80
_SIMILARITY = 0.88


@dataclass(frozen=True, slots=True)
class QuotaReview:
    """The messages for a quota's author."""

    mistakes: list[str]  # each keeps the quota from limiting what its author meant
    warnings: list[str]  # of keys that work, but may count less than their author expects


def review_quota(quota: ResourceQuota, vendors: Vendors) -> QuotaReview:
    """Return the mistakes in a quota's keys, units and annotations, and warnings about keys that do work."""
    mistakes = [
        *_wrong_keys(quota, vendors),
        *_wrong_units(quota, vendors),
        *_wrong_narrowing(quota, vendors),
    ]
    return QuotaReview(mistakes, list(_counted_by_kubernetes(quota, vendors)))


def has_same_settings(one: ResourceQuota, other: ResourceQuota) -> bool:
    """Return whether two versions of a quota agree in all that its limits and its review depend on."""
    first, second = (
        (quota.spec, quota.metadata.uid, quota.metadata.annotations, quota.metadata.labels)
        for quota in (one, other)
    )
    return first == second


def _wrong_keys(quota: ResourceQuota, vendors: Vendors) -> Iterator[str]:
    enforced = tuple(PREFIX + resource for resource in vendors.quota_charges.resources)
    owners = {resource: vendor for vendor in vendors for resource in vendor.spec.resources}
    unknown = (key for key in quota.spec.hard if key not in enforced and _may_be_ours(key))
    for key in islice(unknown, _MOST_COMPARED):
        resource = key.removeprefix(PREFIX)
        if resource in vendors.quota_charges.resources:
            yield f"{key} limits nothing; write {PREFIX}{resource}"
        elif resource in owners:
            choices = " or ".join(PREFIX + name for name in owners[resource].spec.quota_resources if name)
            yield f"{key} cannot be limited; write {choices}"
        elif key.removeprefix(REQUESTS) not in owners and (meant := _meant(key, enforced)):
            yield f"{quoted(key)} limits nothing; write {meant}"


def _may_be_ours(key: str) -> bool:
    """Return False for Kubernetes' own keys: CPU, memory, objects, storage classes and device classes."""
    return "/" in key and not key.startswith("count/") and ".k8s.io/" not in key


@lru_cache(maxsize=1024)
def _meant(key: str, known: tuple[str, ...]) -> str:
    """Return the known key of which `key` is a misspelling, or an empty string."""
    if len(key) > _LONGEST_COMPARED:
        return ""
    if key.startswith(REQUESTS):
        # Kubernetes enforces this for any resource, so a similar name may well be another plugin's.
        letters = _letters(PREFIX + key.removeprefix(REQUESTS))
        return next((candidate for candidate in known if _letters(candidate) == letters), "")
    spellings = {_letters(candidate): candidate for candidate in known}
    for attempt in (key, PREFIX + key):
        for match in get_close_matches(_letters(attempt), spellings, 1, _SIMILARITY):
            return spellings[match]
    return ""


def _letters(key: str) -> str:
    return re.sub(r"[^a-z0-9]", "", key.lower())


def _wrong_units(quota: ResourceQuota, vendors: Vendors) -> Iterator[str]:
    for resource, amount in amounts(quota, vendors.quota_charges).items():
        vendor, text = vendors.quota_charges.resources[resource], quota.spec.hard[PREFIX + resource]
        if resource == vendor.spec.memory_resource and is_bytes(text) and not vendor.spec.takes_bytes:
            yield f"{PREFIX}{resource} is {quoted(text)}, but {_rewritten(amount, vendor)}"
    for resource, vendor in vendors.quota_charges.resources.items():
        text = quota.spec.hard.get(REQUESTS + resource, 0)
        if resource == vendor.spec.memory_resource and is_bytes(text) and not vendor.spec.takes_bytes:
            mebibytes = math.floor((quantity_or_none(text) or 0) / 2**20)
            yield f"{REQUESTS}{resource} is {quoted(text)}, but {_rewritten(mebibytes, vendor)}"


def _rewritten(mebibytes: int, vendor: Vendor) -> str:
    """Return the advice on how to write an amount of memory in the vendor's own unit."""
    unit = vendor.to_mebibytes(Fraction(1))
    # Enflame reads small numbers as GiB and large ones as MiB.
    if vendor.to_mebibytes(Fraction(number := math.ceil(mebibytes / unit))) < mebibytes:
        unit, number = Fraction(1), mebibytes
    return f"the unit is {'MiB' if unit == 1 else f'{unit} MiB'}, not bytes, so write {number}"


def _wrong_narrowing(quota: ResourceQuota, vendors: Vendors) -> Iterator[str]:
    meta, limited = quota.metadata, bool(amounts(quota, vendors.quota_charges))
    if keys.DEVICE_TYPE in meta.annotations:
        if not models_of(quota):
            yield f"{keys.DEVICE_TYPE} names no model; write one, such as H100, or remove it"
        elif not limited:
            yield f"{keys.DEVICE_TYPE} has no limit that it applies to; add one, such as {_EXAMPLE}"
    elif limited:
        for key in islice((key for key in (*meta.annotations, *meta.labels) if "/" in key), _MOST_COMPARED):
            if _meant(key, (keys.DEVICE_TYPE,)):
                kind = "annotation" if key in meta.annotations else "label"
                yield f"the {kind} {quoted(key)} chooses no model; write the annotation {keys.DEVICE_TYPE}"
    if limited and len(narrowing(quota)) > LONGEST_NARROWING:
        yield (
            f"its models and scopes are too long, so it counts every pod and card; "
            f"keep them within {LONGEST_NARROWING} characters"
        )
    if limited and any(scope.scope_name == "VolumeAttributesClass" for scope in quota.spec.all_scopes):
        yield "the scope VolumeAttributesClass counts no pod; put the limits on cards in another quota"


def _counted_by_kubernetes(quota: ResourceQuota, vendors: Vendors) -> Iterator[str]:
    for resource, vendor in vendors.quota_charges.resources.items():
        alone = REQUESTS + resource in quota.spec.hard and PREFIX + resource not in quota.spec.hard
        if alone and resource != vendor.spec.count_resource:
            yield (
                f"{REQUESTS}{resource} counts only what pods state, so one that states none takes a whole "
                f"card for nothing; {PREFIX}{resource} counts what they are given"
            )
