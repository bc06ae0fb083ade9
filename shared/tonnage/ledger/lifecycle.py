"""The life of a claim, as one table: the stages, the causes of change, and which may lead where.

The usual path is reserve, commit, and a view of the pod on its node: none, held, binding, bound. The table's
main point is what it lacks. Neither time nor a request ends a claim that is binding or moving, because the
write that was allowed may still land. Only evidence from Kubernetes does.

Every change to a claim names its cause, and `WriterState` looks the change up here to find its event. A
change that has no row is a bug. It is applied all the same, since a writer that stopped would stop again on
the same input, and it is returned in `Result.unlisted`: the service logs an error, and the tests fail.
"""

from enum import StrEnum
from typing import NamedTuple

from tonnage.model.claims import Claim, ClaimKind, State


class Stage(StrEnum):
    """Where a claim is in its life: the state of an ordinary claim, or else its kind."""

    NONE = "none"  # There is no claim.
    HELD = "held"
    BINDING = "binding"
    BOUND = "bound"
    MOVING = "moving"
    EARMARKED = "earmarked"  # Messages give its state as `held`.
    IN_DOUBT = "in doubt"  # Messages give its state as `binding`.
    DELETED = "deleted"  # Messages give its state as `bound`.


class Cause(StrEnum):
    """Why a claim changes. Each value is short enough to label an arrow."""

    # Requests
    RESERVE = "reserve"
    EARMARK = "earmark"
    COMMIT = "commit"
    RELEASE = "release"
    UNDO = "attempt undone"  # The hold that the attempt had replaced comes back.
    MOVE = "move"
    # Time
    EXPIRY = "hold expired"
    # Evidence about the pod
    SEEN_ON_NODE = "seen on its node"
    BINDING_FAILED = "Binding cannot land"
    MOVE_LANDED = "move landed"
    MOVE_FAILED = "move cannot land"
    INIT_FINISHED = "init containers finished"
    RECOUNTED = "recounted"  # The pod's allocation, its request or its node's cards have changed.
    METADATA_CHANGED = "metadata changed"  # Such as that the pod is being deleted. Its charge stays.
    POD_ENDED = "pod ended"  # Or it was deleted and cannot be running, or it asks for no device after all.
    DELETED_BY_FORCE = "deleted by force"
    CONTAINERS_STOPPED = "containers stopped"  # Or they must have by now, or the pod exists after all.
    # Takeovers
    DOUBTED = "named by a lock at takeover"
    DOUBT_SETTLED = "settled"
    # Changes to other things
    VICTIMS_CHANGED = "victims changed"  # Or the cards or limits by which the earmark is priced.
    REPRICED = "priced again"  # A narrowed limit came or went, or a card's model changed.


class Row(NamedTuple):
    """One cause, the stages from which it may take a claim to `target`, and the event that reports it."""

    cause: Cause
    sources: tuple[Stage, ...]
    target: Stage
    event: str  # published as `claim.<event>`; empty for none


class Transition(NamedTuple):
    """One change to a claim."""

    source: Stage
    cause: Cause
    target: Stage


_NONE, _HELD, _BINDING, _BOUND, _MOVING = Stage.NONE, Stage.HELD, Stage.BINDING, Stage.BOUND, Stage.MOVING
_EARMARKED, _IN_DOUBT, _DELETED = Stage.EARMARKED, Stage.IN_DOUBT, Stage.DELETED
_OF_A_POD = (_HELD, _EARMARKED, _BINDING, _BOUND, _MOVING)
_PRICED = (_HELD, _BINDING, _BOUND, _MOVING, _IN_DOUBT, _DELETED)

# fmt: off
TABLE: tuple[Row, ...] = (
    # A pod's way to its node
    Row(Cause.RESERVE,            (_NONE, _HELD, _EARMARKED),           _HELD,      "held"),
    Row(Cause.COMMIT,             (_HELD, _BINDING),                    _BINDING,   "binding"),
    Row(Cause.SEEN_ON_NODE,       (_NONE, _HELD, _EARMARKED, _BINDING), _BOUND,     "bound"),
    # A pod that does not get there. An attempt that is binding is undone only once its Binding cannot land.
    Row(Cause.RELEASE,            (_HELD, _EARMARKED),                  _NONE,      "released"),
    Row(Cause.EXPIRY,             (_HELD, _EARMARKED),                  _NONE,      "released"),
    Row(Cause.BINDING_FAILED,     (_BINDING,),                          _HELD,      "held"),
    Row(Cause.BINDING_FAILED,     (_BINDING,),                          _NONE,      "released"),
    Row(Cause.UNDO,               (_HELD, _BINDING),                    _HELD,      "held"),
    # A pod that preempts others. With no victim left, its earmark is an ordinary hold.
    Row(Cause.EARMARK,            (_NONE, _HELD, _EARMARKED),           _EARMARKED, "earmarked"),
    Row(Cause.EARMARK,            (_NONE, _HELD, _EARMARKED),           _HELD,      "held"),
    Row(Cause.VICTIMS_CHANGED,    (_EARMARKED,),                        _EARMARKED, "earmarked"),
    Row(Cause.VICTIMS_CHANGED,    (_EARMARKED,),                        _HELD,      "held"),
    # A pod on its node
    Row(Cause.MOVE,               (_BOUND,),                            _MOVING,    "moving"),
    Row(Cause.MOVE_LANDED,        (_MOVING,),                           _BOUND,     "moved"),
    Row(Cause.MOVE_FAILED,        (_MOVING,),                           _BOUND,     "bound"),
    Row(Cause.INIT_FINISHED,      (_BOUND,),                            _BOUND,     "shrunk"),
    Row(Cause.RECOUNTED,          (_BOUND,),                            _BOUND,     "recounted"),
    Row(Cause.METADATA_CHANGED,   (_BOUND,),                            _BOUND,     ""),
    # A pod's end
    Row(Cause.POD_ENDED,          _OF_A_POD,                            _NONE,      "released"),
    Row(Cause.DELETED_BY_FORCE,   (_NONE, *_OF_A_POD),                  _DELETED,   "deleted"),
    Row(Cause.CONTAINERS_STOPPED, (_DELETED,),                          _NONE,      "released"),
    # A pod in doubt. This claim stands beside the pod's own, if the pod has one.
    Row(Cause.DOUBTED,            (_NONE, _IN_DOUBT),                   _IN_DOUBT,  ""),
    Row(Cause.DOUBT_SETTLED,      (_IN_DOUBT,),                         _NONE,      ""),
    # A new price leaves a claim at its stage.
    *(Row(Cause.REPRICED, (stage,), stage, "") for stage in _PRICED),
)
# fmt: on

# The table with one entry for each source: every transition that is allowed, with its event.
EVENTS: dict[Transition, str] = {
    Transition(source, row.cause, row.target): row.event for row in TABLE for source in row.sources
}

_ALLOWED = frozenset((transition.source, transition.cause) for transition in EVENTS)
_BY_STATE = {State.HELD: _HELD, State.BINDING: _BINDING, State.BOUND: _BOUND, State.MOVING: _MOVING}
_BY_KIND = {ClaimKind.EARMARK: _EARMARKED, ClaimKind.IN_DOUBT: _IN_DOUBT, ClaimKind.DELETED_POD: _DELETED}


def stage_of(claim: Claim | None) -> Stage:
    """Return the stage at which a claim is."""
    return _NONE if claim is None else _BY_KIND.get(claim.kind) or _BY_STATE[claim.state]


def allows(claim: Claim | None, cause: Cause) -> bool:
    """Return whether the table lets `cause` change a claim that is at this claim's stage."""
    return (stage_of(claim), cause) in _ALLOWED
