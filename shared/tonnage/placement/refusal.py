"""Why a pod does not fit a node, and how that is told to its owner."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import or_

from msgspec import Struct

from tonnage.model.devices import Ask, Load
from tonnage.model.quota import Shortfall
from tonnage.model.reasons import Reason


class Refusal(Struct, frozen=True, cache_hash=True):
    reasons: str  # as HAMi writes them
    ask: Ask | None = None  # the request that found no cards
    free: Load | None = None  # the most of each kind on any card that the pod accepts
    shortfall: Shortfall | None = None


def tally(counts: Mapping[Reason, int], cards: int) -> str:
    return ", ".join(sorted(f"{count}/{cards} {reason}" for reason, count in counts.items() if count))


def explain(refusals: Mapping[str, Refusal]) -> dict[str, str]:
    """A sentence for each node.

    kube-scheduler prints each distinct sentence once, with a count. So nodes refused for the same reasons
    share one, and a thousand full nodes make one line.
    """
    groups: dict[tuple[str, Ask | None], list[Refusal]] = defaultdict(list)
    for refusal in set(refusals.values()):
        groups[refusal.reasons, refusal.ask].append(refusal)
    sentences: dict[Refusal, str] = {}
    for group in groups.values():
        sentences |= dict.fromkeys(group, describe(group))
    return {node: sentences[refusal] for node, refusal in refusals.items()}


def describe(alike: Iterable[Refusal]) -> str:
    first, *_ = alike = list(alike)
    if first.ask is None:
        return first.reasons
    details = [_asked(first.ask)]
    if frees := [refusal.free for refusal in alike if refusal.free is not None]:
        free = reduce(or_, frees)
        details.append(f"most free on a card: {free.memory} MiB, {free.cores} cores, {free.slots} slots")
    if shortfalls := [refusal.shortfall for refusal in alike if refusal.shortfall is not None]:
        details.append(str(min(shortfalls, key=lambda short: (short.room.resource, short.asked))))
    return f"{first.reasons} ({'; '.join(details)})"


def _asked(ask: Ask) -> str:
    # No percent signs: kube-scheduler uses the text as a format string for its event.
    cards = "1 card" if ask.count == 1 else f"{ask.count} cards"
    if ask.slices:
        share = f"{ask.slices} of its slices"
    elif ask.memory and not ask.percent:
        share = f"{ask.memory} of memory and {ask.cores} cores"  # in a unit that depends on the card
    elif ask.memory or ask.percent:
        memory = f"{ask.memory} MiB" if ask.memory else f"{ask.percent} percent of its memory"
        share = f"{memory} and {ask.cores} cores"
    elif ask.cores:
        share = f"{ask.cores} cores"
    else:
        return f"container {ask.name} asked for {cards}"
    return f"container {ask.name} asked for {cards}{'' if ask.count == 1 else ', each'} with {share}"
