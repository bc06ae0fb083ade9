"""Offers each pod or gang once to a cluster that starts empty."""

from collections.abc import Callable
from dataclasses import replace as copy_with
from typing import cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.policy import NodePolicy
from tonnage_simulate.arrivals import GangArrival
from tonnage_simulate.cluster import Cluster
from tonnage_simulate.gang_spans import GangReport, GangResult, Span, compare
from tonnage_simulate.gangs import without_preferences
from tonnage_simulate.scenario import Scenario
from tonnage_simulate.topology_labels import leaf_of


class Outcome(Struct, frozen=True, omit_defaults=True):
    """The result of one node policy. Its attribute names are the fields of `-o json`."""

    policy: str
    allocated_percent: float
    allocated_gpus: float
    placed: int
    refused: int
    idle_gpus: int
    # Allocation in percent, once each whole percentage of load had arrived.
    curve: list[tuple[int, float]]
    gangs: GangReport | None = None


def progress_steps(scenario: Scenario) -> int:
    """Return how often `replay` calls `advance`."""
    return len(scenario.arrivals) * (2 if scenario.prefers else 1)


def replay(scenario: Scenario, policy: str, *, steer: bool, advance: Callable[[], object]) -> Outcome:
    """Offer every arrival once under `policy`, and return how much was allocated.

    If any gang prefers a topology, the scenario is replayed without the preferences too, for comparison. With
    `steer`, the policy `tight` also places the pods that want no GPU.
    """
    outcome, spans = _replay_once(scenario, policy, steer, advance)
    if not spans:
        return outcome
    control, control_spans = outcome, spans
    if scenario.prefers:
        without = copy_with(scenario, arrivals=without_preferences(scenario.arrivals))
        control, control_spans = _replay_once(without, policy, steer, advance)
    gangs = [
        GangResult(
            arrival.namespace,
            arrival.gang.name,
            arrival.gang.size,
            arrival.gang.required,
            arrival.gang.preferred,
            *pair,
        )
        for arrival, *pair in zip(scenario.gangs, spans, control_spans, strict=True)
    ]
    return replace(outcome, gangs=compare(gangs, outcome.allocated_percent, control.allocated_percent))


def _replay_once(
    scenario: Scenario, policy: str, steer: bool, advance: Callable[[], object]
) -> tuple[Outcome, list[Span]]:
    cluster, capacity = (
        Cluster(scenario, cast(NodePolicy, policy), steer=steer),
        scenario.capacity,
    )
    asked, placed, curve, spans = 0.0, 0, {0: 0.0}, []
    for number, arrival in enumerate(scenario.arrivals):
        if not isinstance(arrival, GangArrival):
            placed += cluster.offer(arrival, str(number)) is not None
        elif isinstance(nodes := cluster.offer_gang(arrival, str(number)), str):
            spans.append(Span(0, 0, 0, nodes))
        else:
            placed += len(nodes)
            leaves = [leaf_of(cluster.topology.labels[node]) for node in set(nodes)]
            spans.append(Span(len(leaves), len(set(leaves) - {""}), leaves.count("")))
        asked += arrival.cards
        curve[int(np.ceil(100 * asked / capacity - 1e-9))] = round(100 * cluster.allocated / capacity, 3)
        advance()
    outcome = Outcome(
        policy,
        round(100 * cluster.allocated / capacity, 3),
        round(cluster.allocated, 3),
        placed,
        scenario.pods - placed,
        capacity - sum(map(len, cluster.ledger.accounts.loads.values())),
        list(curve.items()),
    )
    return outcome, spans
