"""Why a gang has not started, or is below its size."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum, auto


class WaitReason(Enum):
    """The kinds of thing that a gang can wait for."""

    # Before a placement is looked for.
    MEMBERS_DIFFER = auto()
    TOO_FEW_MEMBERS = auto()
    OWNERS_GATHER = auto()
    # The outcome of looking for one.
    NO_PLACEMENT = auto()
    # During an attempt.
    BEING_PLACED = auto()
    AWAITS_BINDS = auto()
    # After an attempt has failed.
    NOT_RESERVED = auto()
    CARDS_TAKEN = auto()
    NODE_LOST = auto()
    NODE_LOCKED = auto()
    MEMBER_LOST = auto()
    MEMBER_LEFT_BIND = auto()
    WRONG_NODE = auto()
    SEATS_NOT_RECORDED = auto()
    TIMED_OUT = auto()
    INTERRUPTED = auto()
    NONE_BOUND = auto()


@dataclass(frozen=True, slots=True)
class GangWait:
    """One reason for a gang to wait, with a message that completes the sentence "Gang NAME ..."."""

    reason: WaitReason
    message: str
    # What tells apart waits with the same reason, such as which gang is ahead. It leaves out all counts.
    cause: Hashable = None

    def is_like(self, other: "GangWait | None") -> bool:
        """Return whether the two waits are of one kind, though their counts and messages may differ."""
        return other is not None and (self.reason, self.cause) == (other.reason, other.cause)


BEING_PLACED = GangWait(WaitReason.BEING_PLACED, "is being placed")


class Shortfall(Enum):
    """Why a running gang has fewer members than its size."""

    BROKEN = auto()  # it has lost members, and they cannot be replaced
    NOT_YET_MADE = auto()  # its controller makes the rest only once these are ready
    INTENDED = auto()  # its controller wants no more pods, as once it has been scaled down
