"""Deliberate differences under `topology-aware`, where HAMi chooses from only some of the cards that fit."""

from itertools import combinations

from tests.comparison.allocation import quota_cost, quota_room
from tests.comparison.judge.audit import numa_bound, slices_for
from tests.comparison.judge.ranking import Choice
from tests.comparison.model import Difference, Step
from tests.comparison.pods import gpu_policy
from tests.comparison.rules.placement import WE_FIT, choices
from tests.comparison.rules.rule import rule
from tests.comparison.vendors import VENDORS


def _best_linked(mine: Choice) -> bool:
    bound = numa_bound(mine.placed.pod)
    sets = combinations(mine.candidates(), mine.ask.count)
    scores = [mine.linkage(cards) for cards in sets if not bound or len({card.numa for card in cards}) == 1]
    return mine.linkage(mine.cards) == min(scores, default=None)


def _by_links(step: Step, found: Difference) -> bool:
    return "topology-aware" in gpu_policy(step.pod) and found.subject == "NVIDIA"


@rule(
    "With numa-bind we weigh every NUMA node's links; HAMi sees only the last node's cards", "cards", WE_FIT
)
def links_of_every_numa(step: Step, found: Difference) -> bool:
    if not numa_bound(step.pod) or "topology-aware" not in gpu_policy(step.pod):
        return False
    if found.kind == WE_FIT:
        # HAMi gives no reason for a node once some other node fits.
        several = len({card.numa for card in step.case.node(found.subject).cards}) > 1
        return "NumaNotFit" in found.peer or (found.peer == "not managed" and several)
    _, mine = choices(step, found)
    return _by_links(step, found) and len({card.numa for card in mine.node.cards}) > 1 and _best_linked(mine)


@rule("We charge the quota for the cards chosen; HAMi charges each candidate, and so drops some", "cards")
def links_despite_quota(step: Step, found: Difference) -> bool:
    if not _by_links(step, found):
        return False
    _, mine = choices(step, found)
    one, vendor = slices_for(mine.placed, mine.ask)[0], VENDORS["NVIDIA"]
    spare = len(mine.candidates()) - mine.ask.count
    cost, room = quota_cost(step.case, [mine.placed]), quota_room(step.case, step.tenants)
    cost.update({vendor.memory: spare * one.memory, vendor.cores: spare * one.cores})
    return any(cost[name] > left for name, left in room.items()) and _best_linked(mine)
