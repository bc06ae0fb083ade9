"""Decides which containers wait for a more urgent one, and which may use more than their cores."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tonnage_agent.use.holders import Holder


@dataclass(frozen=True, slots=True)
class Feedback:
    """What HAMi-core is told about one container."""

    paused: bool  # its kernel launches wait
    limited: bool  # it is held to its cores


# The state in which HAMi-core starts, and the only one that is safe while nobody watches.
UNSUPERVISED = Feedback(paused=False, limited=True)


def decide(holders: Sequence[Holder], active: Collection[tuple[str, str]]) -> dict[str, Feedback]:
    """Return each holder's feedback, by its key. `active` has the key and card of each slice that computes.

    The rules are those of HAMi's monitor. A container is paused while a more urgent one computes on one of
    its cards. It is limited then too, and while two of its own priority compute there.
    """
    priorities: defaultdict[str, list[int]] = defaultdict(list)
    for holder in holders:
        for card in holder.cards:
            if (holder.key, card) in active:
                priorities[card].append(holder.priority)
    feedback = {}
    for holder in holders:
        paused = any(other < holder.priority for card in holder.cards for other in priorities[card])
        contended = any(priorities[card].count(holder.priority) > 1 for card in holder.cards)
        feedback[holder.key] = Feedback(paused, limited=paused or contended)
    return feedback


def next_recent_kernel(current: int, feedback: Feedback) -> int:
    """Return the value to leave in `recent_kernel`.

    It counts down from the 2 that a launch writes, so a 2 always shows a launch since the last round.
    """
    return -1 if feedback.paused else min(max(current - 1, 0), 1)
