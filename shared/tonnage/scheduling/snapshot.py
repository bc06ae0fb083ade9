"""All that one scheduling cycle knows of the cluster, and the settings that it follows."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from tonnage.model.devices import Demand
from tonnage.scheduling.domains import Topology
from tonnage.scheduling.kubernetes.cluster_view import ClusterView
from tonnage.scheduling.moves.movable import Moves
from tonnage.scheduling.planner import PlannerView


@dataclass(frozen=True, slots=True)
class CycleRules:
    """The settings of preemption and of reservations."""

    preemption: bool = False
    min_runtime_seconds: float = 0
    wait_seconds: float = 900  # the longest that a preemptor waits for its victims to end
    reservations: bool = True
    after_seconds: float = 30
    lapse_seconds: float = 300


@dataclass(frozen=True)
class Snapshot:
    """The cluster at one instant. Pods that hold cards and are not yet bound count as on their nodes."""

    planner: PlannerView
    cluster: ClusterView
    topology: Topology
    rules: CycleRules = CycleRules()
    # Of the pods that have come to be scheduled. Work above it has room kept without waiting first.
    lowest_priority: int = 0
    # By UID: the pods that preemptions under way wait for, and those that a disruption budget protects.
    victims: Set[str] = frozenset()
    spared: Set[str] = frozenset()
    # By UID: the demand of each pod that waits for its victims.
    preemptors: Mapping[str, Demand] = field(default_factory=dict)
    moves: Moves = field(default_factory=Moves)
