"""What each seed is about. Some races need four things to go wrong at once, which chance seldom arranges.

A plot sets the odds of some events, and leaves their order, and all that it does not name, to the seed.
"""

from dataclasses import dataclass, field, replace

BINDING, LOCKING, MOVING = "scheduler's POST binding", "scheduler's PATCH nodes", "refit's PATCH pods"
SETTLING, UNLOCKING = "accounting's PATCH pods", "accounting's PATCH nodes"
POD_WATCH, COMMIT = "accounting's watch of pods", "tonnage.accounting.commit"
FAILOVER, SLOW_VOLUME = "kube-scheduler's failover", "a volume that is slow to bind"
EVICTING = "scheduler's POST eviction"
FEATURES = "gangs", "preemption", "narrowed quotas"
_HELD_UP = "late", "lost"
_SLOW_LISTS = {f"accounting's GET {kind}": (0.4, "slow", "slow reply") for kind in ("nodes", "pods")}
_REFITS = {"refit": 1, "a slow Allocate": 0.6, MOVING: (0.6, *_HELD_UP)}


@dataclass(frozen=True)
class Plot:
    # By kind of event: its odds, and for a message what may then become of it.
    odds: dict = field(default_factory=dict)
    # Each of these is the seed's choice if None.
    hits: tuple | None = None  # what is done to processes
    blows: tuple | None = None  # to the journal and the lease
    deeds: tuple | None = None  # what users do besides creating and deleting pods
    vendors: tuple | None = None
    settings: dict = field(default_factory=dict)
    features: tuple | None = None  # of `FEATURES`
    loners: int = 6  # among the deeds, how many create a pod that is in no gang
    checks_turns: bool = False  # whether it ends with single changes, each judged by `TurnChecker`
    checks_starvation: bool = False  # whether it ends with `StarvationChecker`'s large workload


def _plot(odds, hits=(), blows=(), deeds=(), vendors=("NVIDIA",), features=(), loners=6, **settings):
    return Plot(odds, hits, blows, deeds, vendors, {"auditSeconds": 300} | settings, features, loners)


PLOTS = {
    "anything": Plot(),
    "late-bindings": _plot(
        {
            BINDING: (0.5, *_HELD_UP, "lost reply"),
            SETTLING: (0.6, *_HELD_UP),
            FAILOVER: 0.3,
            "kube-scheduler's watch": 0.2,
            "a node without room for the pod's CPU": 0.4,
            "a caller that hangs up": 0.3,
            "a pod that another plugin holds back": 0.05,
        },
        vendors=None,
    ),
    "changing-pods": _plot(
        {
            BINDING: (0.6, *_HELD_UP),
            COMMIT: (0.4, "repeated"),
            POD_WATCH: 0.15,
            SETTLING: (0.5, *_HELD_UP),
            "scheduler's watch of pods": 0.6,
            FAILOVER: 0.8,
            SLOW_VOLUME: 0.5,
            "a write to a pod that is being bound": 0.5,
        },
        vendors=None,
        holdSeconds=1,
    ),
    "late-moves": _plot(_REFITS | {SETTLING: (0.5, *_HELD_UP), "a stale refit": 0.3}),
    "stale-views": _plot(
        _REFITS | {POD_WATCH: 0.3, SETTLING: (0.6, "slow reply"), "a slow kubelet": 0.5},
        deeds=("delete",) * 3,
        settleAfterSeconds=0.5,
        timeoutSeconds=2,
    ),
    "takeover-in-flight": _plot(
        {
            BINDING: (0.7, "slow", "slow", "lost"),
            LOCKING: (0.5, "slow"),
            "accounting's GET nodes": (0.6, "slow"),
            f"a fault after {COMMIT}": 0.15,
            f"a fault after {BINDING}": 0.3,
            f"a fault after {LOCKING}": 0.15,
        },
        hits=("stop_writer",),
        vendors=None,
        timeoutSeconds=2,
    ),
    "takeover-in-a-move": _plot(
        _REFITS | {f"a fault after {MOVING}": 0.4}, hits=("stop_writer",), deeds=("edit",) * 2
    ),
    "two-writers": _plot(
        _SLOW_LISTS
        | {
            SLOW_VOLUME: 0.5,
            "accounting's PATCH leases": (0.3, "slow"),
            "tonnage.journal.append.*": (0.1, "slow"),
        },
        hits=("freeze",),
        blows=("delete_lease",),
        vendors=None,
        leaseSeconds=4,
        timeoutSeconds=2,
    ),
    "a-writer-returns": _plot(
        {SLOW_VOLUME: 0.3, "accounting's GET leases": (0.7, "slow reply")},
        blows=("relapse",),
        deeds=("delete",) * 4,
        vendors=None,
        leaseSeconds=2,
        timeoutSeconds=2,
    ),
    "lost-news": _plot(
        {
            "the end of a watch of pods": 0.3,
            "tonnage.journal.feed.*": 0.1,
            "accounting's GET pods": (0.5, "slow"),
        },
        deeds=("delete",) * 2,
    ),
    "contested-locks": _plot(
        {
            LOCKING: (0.3, "slow", "late"),
            UNLOCKING: (0.6, "slow", "late"),
            FAILOVER: 0.3,
            "a slow kubelet": 0.4,
            "a plugin that dies before it unlocks": 0.4,
        },
        deeds=("replace",),
    ),
    "abandoned-locks": _plot(
        {f"a fault after {LOCKING}": 0.5, "a pod that another plugin holds back": 0.2},
        hits=("freeze", "kill"),
        bindTimeoutSeconds=12,
    ),
    "reused-names": _plot(
        {
            SLOW_VOLUME: 0.8,
            "scheduler's watch of pods": 0.5,
            "a fault after tonnage.accounting.reserve": 0.15,
        },
        hits=("stop_writer",),
        deeds=("replace",) * 8,
        vendors=None,
    ),
    "quotas": _plot({"the feed's lag": 0.2}, deeds=("set_quota",) * 4, vendors=None),
    "gangs": _plot(
        {
            BINDING: (0.4, "slow", "lost", "error", "error"),
            f"a fault after {BINDING}": 0.15,
            FAILOVER: 0.2,
            SLOW_VOLUME: 0.2,
            "a gang's rival": 0.8,
            "a caller that hangs up": 0.15,
            "the feed's lag": 0.1,
            "a slow kubelet": 0.3,
        },
        hits=("stop_writer", "stop_writer", "kill"),
        vendors=None,
        features=("gangs",),
        loners=1,
        bindTimeoutSeconds=60,
        holdSeconds=1,
    ),
    "preemption": _plot(
        {
            EVICTING: (0.15, "slow", "late", "lost reply", "error"),
            "an eviction that is refused after its dry run": 0.4,
            f"a fault after {EVICTING}": 0.1,
            "a victim that is replaced": 0.1,
            "a preemptor that goes": 0.8,
            "a former leader's bind": 0.3,
            "the feed's lag": 0.1,
            FAILOVER: 0.3,
            SLOW_VOLUME: 0.3,
        },
        hits=("stop_writer", "stop_writer", "kill"),
        deeds=("replace",),
        vendors=None,
        features=("preemption", "gangs"),
    ),
    "narrowed-quotas": _plot(
        {"the feed's lag": 0.2, "refit": 0.5, SLOW_VOLUME: 0.2},
        deeds=("narrow",) * 3,
        features=("narrowed quotas", "preemption"),
    ),
    "unseen-use": _plot(
        {POD_WATCH: 0.2, UNLOCKING: (0.3, "slow", "late", "lost"), "a slow kubelet": 0.2},
        hits=("stop_writer",),
        deeds=("replace",) * 3 + ("run_inits_again",) * 3,
        vendors=None,
    ),
    "deleted-nodes": _plot(
        {BINDING: (0.5, "slow", "late"), "accounting's watch of nodes": 0.3, SLOW_VOLUME: 0.4},
        hits=("stop_writer",),
        deeds=("delete_node", "replace"),
        vendors=None,
        features=None,
    ),
    "turns": replace(
        _plot(
            {"the feed's lag": 0.1, "a pod that another plugin holds back": 0},
            hits=("stop_writer", "kill"),
            deeds=("create",) * 6 + ("delete_node",),
            vendors=None,
            features=None,
        ),
        checks_turns=True,
    ),
    "starvation": replace(
        _plot(
            {"a pod that another plugin holds back": 0},
            hits=("stop_writer", "kill"),
            deeds=("create",) * 6,
            vendors=None,
            features=None,
            enabled=True,
            lapseSeconds=300,
            holdSeconds=5,
        ),
        checks_starvation=True,
    ),
    "jobs": _plot(
        {"the feed's lag": 0.1, "scheduler's watch of pods": 0.1, f"a fault after {BINDING}": 0.05},
        hits=("stop_writer", "kill"),
        deeds=("rerun", "rerun", "complete", "complete"),
        vendors=None,
        features=("gangs",),
        loners=1,
    ),
    "gang-preemption": _plot(
        {
            EVICTING: (0.15, "slow", "lost reply", "error"),
            "an eviction that is refused after its dry run": 0.45,
            f"a fault after {EVICTING}": 0.15,
            "a preemptor that goes": 0.6,
        },
        hits=("stop_writer", "kill", "kill"),
        deeds=("displace_gang",) * 3 + ("rerun",),
        vendors=None,
        features=("preemption", "gangs"),
        loners=1,
    ),
    "reclaim": _plot(
        {
            EVICTING: (0.15, "slow", "late", "lost reply", "error"),
            "an eviction that is refused after its dry run": 0.25,
            f"a fault after {EVICTING}": 0.2,
            f"a fault after {BINDING}": 0.03,
            BINDING: (0.1, "slow", "lost", "error"),
            "the feed's lag": 0.1,
            FAILOVER: 0.1,
        },
        hits=("stop_writer", "stop_writer", "kill"),
        deeds=("flood",) * 3 + ("replace",),
        vendors=None,
        features=("queues", "preemption", "gangs"),
        loners=3,
    ),
    # It has every kind of fault, as a seed with no plot has.
    "changing-queues": Plot(
        deeds=("flood", "flood", "edit_queue", "edit_queue", "delete_queue", "relabel", "sicken", "replace"),
        features=("queues", "preemption", "gangs"),
        loners=3,
    ),
}
# The other seeds have no plot. A new plot takes one of their places, so that the rest keep their seeds.
_ORDER = [*PLOTS, *["anything"] * (26 - len(PLOTS))]


def plot_of(seed):
    return _ORDER[seed % len(_ORDER)]
