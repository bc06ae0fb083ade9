"""The safeguards in the rules that the scheduler plans by: evictions, gangs and reservations."""

from math import inf

from tests.simulation.removal import Removal
from tonnage.scheduling.capacity import rank

EVICTION = "tonnage.accounts.eviction"
ROLL = "tonnage.accounts.gang_rolls.Roll"
RESERVATION = "tonnage.scheduling.reservation.Reservation"

REMOVALS = [
    Removal("gang-keeps-to-domain", "gangs", {"tonnage.accounts.gang_domain.required_keys": lambda gang: []}),
    Removal(
        "only-lower-is-evicted",
        "preemption",
        {
            f"{EVICTION}.outranks": lambda priority, victim_priority: priority >= victim_priority,
            "tonnage.scheduling.room_making.rank": lambda pod: rank(pod) - 1,
        },
    ),
    Removal("never-is-honoured", "preemption", {f"{EVICTION}.may_preempt": lambda spec: True}),
    Removal("gang-is-a-victim-whole", "preemption", {f"{EVICTION}.evicted_with_gang": lambda victim: False}),
    Removal("only-a-surplus-goes-singly", "preemption", {f"{EVICTION}._surplus": lambda *_: 1}),
    Removal(
        "preemptible-is-honoured",
        "preemption",
        {
            "tonnage.model.queue.is_preemptible": lambda pod: True,
            "tonnage.scheduling.kubernetes.residents.is_preemptible": lambda pod: True,
        },
    ),
    Removal(
        "minimum-runtime",
        "preemption",
        {
            f"{EVICTION}.protected_since": lambda *_: inf,
            "tonnage_accounting.writer.protected_since": lambda *_: inf,
        },
    ),
    Removal("gang-is-its-owners", "jobs", {f"{ROLL}.admits": lambda roll, owner: True}),
    Removal("succeeded-members-count", "jobs", {f"{ROLL}.goes_on_for": lambda roll, gang: False}),
    Removal("room-is-kept", "starvation", {f"{RESERVATION}.binds": lambda *_: False}),
    Removal(
        "backfill-ends-in-time",
        "starvation",
        {f"{RESERVATION}._ends_in_time": lambda kept, other, now: other.max_seconds is not None},
    ),
    Removal("backfill-can-be-evicted", "starvation", {f"{RESERVATION}._can_evict_soon": lambda *_: True}),
    Removal(
        "reservation-follows-no-later-pod",
        "starvation",
        {f"{RESERVATION}.would_be_put_off_by": lambda *_: False},
    ),
    Removal("reservation-lapses", "turns", {f"{RESERVATION}.lapses_at": lambda *_: inf}),
]
