"""Compares what the two wrote on the pod and the node."""

import json
import re
from collections.abc import Iterator

from tests.comparison.model import Difference, Placement
from tests.comparison.pods import containers
from tests.comparison.vendors import VENDORS

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(Z|[-+]\d\d:\d\d)")
_ABOUT_CARDS = re.compile(
    r"allocat(e|ed|ions)$|gpu-index|gcu-assigned-(id|index|minor)|_IDX$|_IDS$|_PROFILE$|^huawei\.com/"
)


def same_cards(peer: Placement, ours: Placement) -> bool:
    def listed(placed: Placement) -> list[tuple[object, ...]]:
        return [(one.container, one.card, one.memory, one.cores, one.span) for one in placed.slices]

    return listed(peer) == listed(ours)


def annotation_differences(peer: Placement, ours: Placement) -> Iterator[Difference]:
    """Values that name cards are compared only where both chose the same ones, in the same order."""
    exact = same_cards(peer, ours)
    theirs, mine = _written(peer, exact=exact), _written(ours, exact=exact)
    for key in sorted(theirs.keys() | mine.keys()):
        if theirs.get(key) != mine.get(key):
            yield Difference("annotation", key, theirs.get(key), mine.get(key))
    if _locks(peer) != _locks(ours):
        yield Difference("lock", "node", _locks(peer), _locks(ours))


def misaligned(placed: Placement) -> bool:
    """Whether a list lacks a segment for some container."""
    lists = [placed.annotations[VENDORS[one.vendor].allocated] for one in placed.slices]
    short = any(text.count(";") != len(containers(placed.pod)) for text in lists)
    return short or any(one.segment != one.container for one in placed.slices)


def _written(placed: Placement, *, exact: bool) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in placed.annotations.items():
        if key.lower().endswith("time") and value.isdecimal():
            found[key] = f"{len(value)} digits"
        elif not exact and _ABOUT_CARDS.search(key):
            found[key] = "present"
        else:
            found[key] = json.loads(value) if value.startswith(("[", "{")) else value
    return found


def _locks(placed: Placement) -> dict[str, str]:
    owner = "{namespace},{name}".format(**placed.pod["metadata"])
    return {key: _RFC_3339.sub("TIME", value).replace(owner, "POD") for key, value in placed.locks.items()}
