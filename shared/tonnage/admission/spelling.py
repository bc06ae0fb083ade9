"""Finds labels and annotations that were meant as keys that Tonnage reads, and would be ignored."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import islice

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Metadata
from tonnage.vendors.base import Vendor
from tonnage.vendors.registry import Vendors

_OUR_DOMAINS = "tonnage.io", "hami.io"
_POD_LABELS = keys.WEBHOOK, keys.QUEUE
_POD_ANNOTATIONS = (
    keys.GANG,
    keys.GANG_SIZE,
    keys.REQUIRED_TOPOLOGY,
    keys.PREFERRED_TOPOLOGY,
    keys.NODE_POLICY,
    keys.GPU_POLICY,
    keys.SCORING_WEIGHTS,
    keys.NUMA_ALIGNMENT,
    keys.PREEMPTIBLE,
)
# How alike two names must be, from 0 to 1. A vendor's domain has many keys that are none of our business.
_ALIKE_IN_OUR_DOMAINS = 0.8
_ALIKE_ELSEWHERE = 0.94
# Comparing is slow, and every other pod waits meanwhile.
_MAX_KEYS = 256
_MAX_KEY_LENGTH = 317


def check_keys(pod: Metadata, vendors: Vendors, asked: Iterable[Vendor]) -> None:
    """Raise `Invalid`, with the right spelling, for a key that is misspelt or is in the wrong place.

    Only the selectors of the `asked` vendors are looked for.
    """
    known = sorted({*_POD_LABELS, *_POD_ANNOTATIONS, *_selectors(asked)})
    valid = _selectors(vendors)
    for kind, given in (("annotation", pod.annotations), ("label", pod.labels)):
        for key in islice(given, _MAX_KEYS):
            meant = key if key in known else None if key in valid else _meant_by(key, known)
            if meant is None or key == keys.PREEMPTIBLE:
                continue
            right, place = ("label", pod.labels) if meant in _POD_LABELS else ("annotation", pod.annotations)
            # A label may repeat an annotation, so that a selector can find the pod.
            if key != meant or meant not in place:
                raise Invalid(f"the {kind} {quoted(key)} would be ignored; write the {right} {meant}")


def _selectors(vendors: Iterable[Vendor]) -> set[str]:
    return {key for vendor in vendors for key in vendor.spec.selector_keys.all_keys if key}


def _meant_by(key: str, known: Iterable[str]) -> str | None:
    """Return the known key that `key` most resembles, if it resembles any closely enough."""
    domain, slash, name = key.lower().partition("/")
    if not slash or len(key) > _MAX_KEY_LENGTH:
        return None
    name, ours = _letters(name), any(_same_domain(domain, our) for our in _OUR_DOMAINS)
    likeness = {}
    for candidate in known:
        its_domain, _, its_name = candidate.lower().partition("/")
        if ours and its_domain in _OUR_DOMAINS:
            least = _ALIKE_IN_OUR_DOMAINS
        elif ours or domain == its_domain:
            least = _ALIKE_ELSEWHERE
        else:
            continue
        if ratio := _likeness(name, _letters(its_name), least):
            likeness[candidate] = ratio
    return max(likeness, key=likeness.__getitem__, default=None)


def _same_domain(domain: str, ours: str) -> bool:
    """Return whether a domain is ours or a typo of it: tonnage.com and tonage.io are, but kami.io is not."""
    return domain.rsplit(".", 1)[0] == ours.removesuffix(".io") or bool(_likeness(domain, ours, 0.9))


def _likeness(one: str, other: str, least: float) -> float:
    """Return how alike two names are, from 0 to 1, or 0 if that is under `least`."""
    matcher = SequenceMatcher(None, one, other)
    if matcher.real_quick_ratio() < least or matcher.quick_ratio() < least:
        return 0
    return ratio if (ratio := matcher.ratio()) >= least else 0


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name)
