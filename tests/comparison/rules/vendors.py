"""Deliberate differences for one vendor."""

from dataclasses import replace

from tests.comparison.allocation import charge, in_percent
from tests.comparison.judge.accounts import read_back
from tests.comparison.judge.audit import flaws, slices_for
from tests.comparison.judge.ranking import node_score
from tests.comparison.model import Difference, Node, Outcome, Placement, Step
from tests.comparison.pods import asks, roles
from tests.comparison.rules.placement import PEER_FITS, WE_FIT, choices, is_best, peer_flaws
from tests.comparison.rules.rule import rule


def _asking(step: Step, word: str) -> list[int]:
    return [ask.container for ask in asks(step.pod) if ask.vendor.word == word]


def _best_by_our_count(step: Step, found: Difference, word: str) -> bool:
    if found.kind == "node":
        return is_best(
            step, found.ours, {node: node_score(step, node, as_peer=False) for node in step.scores}
        )
    theirs, mine = choices(step, found, as_peer=False)
    return found.subject == word and mine.merit() <= theirs.merit()


@rule(
    "We read Kunlun and Neuron wiring by card index; HAMi does as we do when its list is in that order",
    *(PEER_FITS, WE_FIT, "cards", "node", "overbooked"),
)
def index_not_position(step: Step, found: Difference) -> bool:
    if found.kind == "overbooked":
        return any(ask.wired for ask in asks(step.pod)) and step.by_index is not None and _moved(step)
    if step.by_index is None:
        return False
    if found.kind == "node":
        return is_best(step, found.ours, step.scores_by_index)
    if found.kind != "cards":
        return (found.subject in step.by_index) == (found.kind == WE_FIT)
    _, mine = choices(step, found)
    again = replace(mine.placed, slices=step.by_index.get(mine.placed.node, ()))
    return {one.card for one in slices_for(again, mine.ask)} == {card.id for card in mine.cards}


def _moved(step: Step) -> bool:
    """Whether the peer's flaw goes once its list is in order."""
    placed = step.peer.placement
    assert placed is not None
    slices = (step.by_index or {}).get(placed.node)
    return not slices or not flaws(step.case, step.tenants, replace(placed, slices=slices))


@rule(
    "We match vendor words exactly; HAMi gives Ascend910B4-1 cards to an Ascend910B4 pod",
    PEER_FITS,
    "cards",
    "node",
)
def exact_vendor_word(step: Step, found: Difference) -> bool:
    return peer_flaws(step) == {"vendor"}


@rule("We count an Enflame slice as its slots; HAMi counts a running one as one", "cards", "node", PEER_FITS)
def enflame_slots(step: Step, found: Difference) -> bool:
    wide = any(one.vendor == "Enflame" and one.cores > 17 for tenant in step.tenants for one in tenant.slices)
    if not wide:
        return False
    return "slots" in peer_flaws(step) or (
        found.kind != PEER_FITS and _best_by_our_count(step, found, "Enflame")
    )


@rule(
    "We count AMD cores in percent; HAMi counts compute units, rounded down, against quotas too",
    "cards",
    "node",
    "admission",
    PEER_FITS,
)
def amd_percent(step: Step, found: Difference) -> bool:
    if found.kind == "admission":
        limit = step.case.quota.get("amd.com/gpucores")
        units = sum(one.cores for tenant in step.tenants for one in tenant.slices if one.vendor == "AMD")
        asked = sum(ask.count * (ask.cores or 100) for ask in asks(step.pod) if ask.vendor.word == "AMD")
        return "quota" in found.peer and limit is not None and units > 0 and units + asked > limit
    if not any(card.vendor == "AMD" for node in step.case.nodes for card in node.cards):
        return False
    exact = _amd_in_percent(step)
    return "cores" in peer_flaws(exact) or (
        found.kind != PEER_FITS and _best_by_our_count(exact, found, "AMD")
    )


def _amd_in_percent(step: Step) -> Step:
    def node(old: Node) -> Node:
        cards = (replace(c, size=c.size._replace(cores=100)) if c.vendor == "AMD" else c for c in old.cards)
        return replace(old, cards=tuple(cards))

    def outcome(old: Outcome) -> Outcome:
        return replace(old, placement=old.placement and in_percent(old.placement))

    case = replace(step.case, nodes=tuple(map(node, step.case.nodes)))
    tenants = tuple(map(in_percent, step.tenants))
    return replace(step, case=case, tenants=tenants, peer=outcome(step.peer), ours=outcome(step.ours))


@rule("We give Metax-GPU cards to several containers of a pod; HAMi never fits a second", WE_FIT)
def metax_several_containers(step: Step, found: Difference) -> bool:
    return len(_asking(step, "Metax-GPU")) > 1 and "CardNotFoundCustomFilterRule" in found.peer


@rule("We keep a Mthreads init container on the apps' card too; HAMi placed it apart", PEER_FITS, "cards")
def mthreads_same_card(step: Step, found: Difference) -> bool:
    early = any(roles(step.pod)[position] != "app" for position in _asking(step, "Mthreads"))
    return early and "same card" in peer_flaws(step)


@rule(
    "Our init container's MIG instance is the app's or is clear of it; HAMi's overlap",
    PEER_FITS,
    "slice",
    "cards",
)
def mig_init_instance(step: Step, found: Difference) -> bool:
    return "init overlap" in peer_flaws(step)


@rule("We enforce a vXPU card's slots; HAMi passed them", PEER_FITS, "cards", "overbooked")
def vxpu_slots(step: Step, found: Difference) -> bool:
    return bool(_asking(step, "XPU")) and peer_flaws(step) == {"slots"}


@rule("We apply Neuron's id selectors to a run of devices too; HAMi ignores them there", PEER_FITS, "cards")
def neuron_selectors(step: Step, found: Difference) -> bool:
    runs = any(ask.wired and ask.vendor.word == "AWSNeuron" for ask in asks(step.pod))
    return runs and "selector" in peer_flaws(step)


@rule(
    "We keep an init container's whole cards, MIG instances and Neuron cores until its pod ends",
    *(PEER_FITS, "cards", "node", "slice", "overbooked", "read-back"),
)
def init_cards_kept(step: Step, found: Difference) -> bool:
    def freed(placed: Placement) -> Placement:
        return replace(placed, keeps=False)

    pods = [*step.tenants, *filter(None, (step.peer.placement, step.ours.placement))]
    if not (words := {one.vendor for pod in pods if charge(pod) != charge(freed(pod)) for one in pod.slices}):
        return False
    if found.kind == "read-back":
        assert step.ours.placement is not None
        still = read_back(step.case, freed(step.ours.placement), {found.subject: found.peer})
        return all(one.subject != found.subject for one in still)
    assert step.peer.placement is not None
    if peer_flaws(step) - set(flaws(step.case, [*map(freed, step.tenants)], freed(step.peer.placement))):
        return True
    return found.kind in ("cards", "node") and any(_best_by_our_count(step, found, word) for word in words)
