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
from tonnage_simulate.gangs import indifferent
from tonnage_simulate.scenario import Scenario
from tonnage_simulate.topology_labels import leaf_of


class Outcome(Struct, frozen=True, omit_defaults=True):
    policy: str
    allocated_percent: float
    allocated_gpus: float
    placed: int
    refused: int
    idle_gpus: int
    # Allocation in percent, once each whole percentage of load had arrived.
    curve: list[tuple[int, float]]
    gangs: GangReport | None = None


def steps(scenario: Scenario) -> int:
    """How often `replay` calls `advance`."""
    return len(scenario.arrivals) * (2 if scenario.prefers else 1)


def replay(scenario: Scenario, policy: str, *, tight_scores: bool, advance: Callable[[], object]) -> Outcome:
    outcome, spans = control, control_spans = _once(scenario, policy, tight_scores, advance)
    if not spans:
        return outcome
    if scenario.prefers:
        without = copy_with(scenario, arrivals=indifferent(scenario.arrivals))
        control, control_spans = _once(without, policy, tight_scores, advance)
    gangs = [
        GangResult(
            each.namespace, each.gang.name, each.gang.size, each.gang.required, each.gang.preferred, *pair
        )
        for each, *pair in zip(scenario.gangs, spans, control_spans, strict=True)
    ]
    return replace(outcome, gangs=compare(gangs, outcome.allocated_percent, control.allocated_percent))


def _once(
    scenario: Scenario, policy: str, tight_scores: bool, advance: Callable[[], object]
) -> tuple[Outcome, list[Span]]:
    cluster, capacity = (
        Cluster(scenario, cast(NodePolicy, policy), tight_scores=tight_scores),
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
