"""Deliberate differences in placement, for all vendors. A flaw in a placement of ours is never excused."""

from dataclasses import replace

from tests.comparison.allocation import beside
from tests.comparison.judge.accounts import read_back
from tests.comparison.judge.annotations import misaligned
from tests.comparison.judge.audit import flaws
from tests.comparison.judge.differences import SCORE_STEP, first_divergence
from tests.comparison.judge.ranking import Choice, node_score
from tests.comparison.model import Difference, Placement, Step
from tests.comparison.pods import annotations, asks, roles
from tests.comparison.rules.rule import rule
from tests.comparison.vendors import NODE_POLICY

PEER_FITS, WE_FIT = "only the peer fits", "only we fit"
_CROWDED = {"slots", "memory", "cores", "overlap", "exclusive", "company"}


def peer_flaws(step: Step) -> set[str]:
    return set(flaws(step.case, step.tenants, step.peer.placement)) if step.peer.placement else set()


def choices(step: Step, found: Difference, *, as_peer: bool = True) -> tuple[Choice, Choice]:
    """The peer's and ours, for the container at which they part."""
    peer, ours = step.peer.placement, step.ours.placement
    assert peer is not None
    assert ours is not None
    ask = first_divergence(peer, ours, found.subject)
    assert ask is not None
    return Choice(step, peer, ask, as_peer), Choice(step, ours, ask, as_peer)


def spreads(step: Step) -> bool:
    return annotations(step.pod).get(NODE_POLICY) == "spread"


def is_best(step: Step, node: str, scores: dict[str, float]) -> bool:
    best = (min if spreads(step) else max)(scores.values(), default=0)
    return node in scores and abs(scores[node] - best) < SCORE_STEP


@rule(
    "We hold every vendor to the quota, on the slices given; HAMi's placement passes it", PEER_FITS, "cards"
)
def quota_gate(step: Step, found: Difference) -> bool:
    return "quota" in peer_flaws(step) and (found.kind == "cards" or "ResourceQuotaNotFit" in found.ours)


@rule("We keep an init container's slots until its pod ends, as the kubelet does; HAMi frees them", PEER_FITS)
def init_slots_kept(step: Step, found: Difference) -> bool:
    assert step.peer.placement is not None
    neighbours = [tenant for tenant in step.tenants if tenant.node == step.peer.placement.node]
    # Were their init containers still running, the peer's choice would pass a card's slots.
    starting = [replace(tenant, started=False) for tenant in neighbours]
    full = "CardTimeSlicingExhausted" in found.ours
    return full and starting != neighbours and "slots" in flaws(step.case, starting, step.peer.placement)


@rule("We keep a Cambricon or Moore Threads init container's share, as the kubelet does", PEER_FITS, "cards")
def init_shares_kept(step: Step, found: Difference) -> bool:
    kept = any(
        tenant.started and one.vendor in ("MLU", "Mthreads") and roles(tenant.pod)[one.container] == "init"
        for tenant in step.tenants
        for one in tenant.slices
    )
    return kept and bool({"slots", "memory", "cores", "exclusive"}.intersection(peer_flaws(step)))


@rule(
    "We honour a cordon for every vendor; HAMi counts a cordoned card as free",
    PEER_FITS,
    "cards",
    "overbooked",
)
def cordon_for_all(step: Step, found: Difference) -> bool:
    if found.kind == "overbooked":
        return found.subject == "cordoned"
    if found.kind == "cards":
        # A closed card also changes which wing has the fewest left.
        _, mine = choices(step, found)
        if mine.ask.wired and any(card.cordoned and card.vendor == found.subject for card in mine.node.cards):
            return True
    return "cordoned" in peer_flaws(step) and (found.kind == "cards" or "CardCordoned" in found.ours)


@rule(
    "We count a sidecar as running beside later containers; HAMi counts it as finished",
    *(PEER_FITS, "cards", "slice", "overbooked"),
)
def sidecars_run(step: Step, found: Difference) -> bool:
    assert step.peer.placement is not None
    without = flaws(step.case, [*map(_demoted, step.tenants)], _demoted(step.peer.placement))
    if caused := _CROWDED & (peer_flaws(step) - set(without)):
        return found.kind != "overbooked" or found.subject in caused
    if found.kind != "cards":
        return False
    theirs, mine = choices(step, found, as_peer=False)
    position = mine.ask.container
    counted = beside(mine.placed, position) != beside(mine.placed, position, sidecars=False)
    return counted and mine.merit() <= theirs.merit()


def _demoted(placed: Placement) -> Placement:
    """With its sidecars as ordinary init containers, which never finish."""
    if "sidecar" not in roles(placed.pod):
        return placed
    spec = placed.pod["spec"]
    inits = [one | {"restartPolicy": None} for one in spec["initContainers"]]
    return replace(placed, pod=placed.pod | {"spec": spec | {"initContainers": inits}}, started=False)


@rule("We keep the slices of a list without empty segments; HAMi frees an app's with the init's", PEER_FITS)
def adopted_without_segments(step: Step, found: Difference) -> bool:
    def as_read(tenant: Placement) -> Placement:
        slices = tuple(replace(one, container=one.segment) for one in tenant.slices)
        return _demoted(replace(tenant, slices=slices))

    assert step.peer.placement is not None
    without = flaws(step.case, [*map(as_read, step.tenants)], step.peer.placement)
    return any(map(misaligned, step.tenants)) and bool(_CROWDED & (peer_flaws(step) - set(without)))


def _read_as_its_own(step: Step, found: Difference) -> Placement | None:
    placed = step.ours.placement
    assert placed is not None
    still = read_back(step.case, placed, {found.subject: found.peer}, as_peer=True)
    return None if misaligned(placed) or any(one.subject == found.subject for one in still) else placed


@rule("HAMi reads our pod back as it would its own, with a sidecar as an init container", "read-back")
def sidecars_read_back(step: Step, found: Difference) -> bool:
    placed = _read_as_its_own(step, found)
    return placed is not None and "sidecar" in roles(placed.pod)


@rule(
    "HAMi reads our pod back as it would its own, with an init container's MIG instances as one", "read-back"
)
def init_instances_read_back(step: Step, found: Difference) -> bool:
    if (placed := _read_as_its_own(step, found)) is None:
        return False
    owners = [one.container for one in placed.slices if one.card == found.subject and one.span]
    return any(roles(placed.pod)[owner] == "init" and owners.count(owner) > 1 for owner in owners)


@rule("We try other cards for an earlier container; HAMi refuses the pod after its first choice", WE_FIT)
def backtracking(step: Step, found: Difference) -> bool:
    return step.confirmed and len({ask.container for ask in asks(step.pod)}) > 1


@rule("A vendor's topology bonus is a merit under spread too; HAMi prefers the worse wiring there", "node")
def bonus_under_spread(step: Step, found: Difference) -> bool:
    backends, scores = {ask.vendor.backend for ask in asks(step.pod)}, step.scores_by_index or step.scores
    if spreads(step) and "metax-gpu" in backends:
        # HAMi's bonus already runs the right way among the nodes that have a table, but ranks them last.
        rated = {node: score for node, score in scores.items() if step.case.node(node).annotations}
        return found.peer not in rated and is_best(step, found.ours, rated)
    if not spreads(step) or not backends & {"ascend", "vastai", "kunlun"}:
        return False
    turned = {node: 2 * node_score(step, node) - score for node, score in scores.items()}
    bonuses = [score - node_score(step, node) for node, score in scores.items()]
    return max(bonuses) > min(bonuses) + SCORE_STEP and is_best(step, found.ours, turned)


@rule("We score a node only for the vendors that the pod asks; HAMi adds the others' bonuses", "node")
def unasked_bonus(step: Step, found: Difference) -> bool:
    asked = {ask.vendor.word for ask in asks(step.pod)}
    unasked = {card.vendor for card in step.case.node(found.ours).cards} - asked
    base = {node: node_score(step, node) for node in step.scores}
    bonus = any(abs(step.scores[node] - base[node]) > SCORE_STEP for node in base)
    return bonus and bool(unasked & {"Metax-GPU", "kunlun"}) and is_best(step, found.ours, base)
