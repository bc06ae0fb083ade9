"""Every difference between the two outcomes of one step. A tie is not one."""

from collections.abc import Iterator

from tests.comparison.judge.admission import patch_differences
from tests.comparison.judge.annotations import annotation_differences, misaligned
from tests.comparison.judge.audit import flaws, slices_for
from tests.comparison.judge.ranking import Choice, node_score
from tests.comparison.model import Difference, Placement, Step
from tests.comparison.pods import Ask, asks

# The peer reports node scores to two decimals.
SCORE_STEP = 0.011


def differences(step: Step) -> Iterator[Difference]:
    peer, ours = step.peer, step.ours
    if ours.placement:
        wrong = flaws(step.case, step.tenants, ours.placement) + ["segments"] * misaligned(ours.placement)
        yield from (Difference("unsound", flaw, None, True) for flaw in wrong)
    if bool(peer.denial) != bool(ours.denial):
        yield Difference("admission", "pod", peer.denial or "allowed", ours.denial or "allowed")
    if peer.denial or ours.denial:
        return
    yield from patch_differences(peer.pod, ours.pod)
    if peer.placement and ours.placement and peer.placement.node == ours.placement.node:
        if peer.choice != ours.choice and not _nodes_tie(step):
            yield Difference("node", "pod", peer.choice, ours.choice)
        yield from _card_differences(step, peer.placement, ours.placement)
        yield from annotation_differences(peer.placement, ours.placement)
    elif ours.placement and ours.choice not in step.scores:
        yield Difference("only we fit", ours.choice, peer.refusals.get(ours.choice, "not managed"), "fits")
    elif peer.placement:
        yield Difference(
            "only the peer fits", peer.choice, "fits", ours.refusals.get(peer.choice, "not managed")
        )
    elif bool(peer.refusals) != bool(ours.refusals):
        yield Difference("managed", "pod", peer.refusals, ours.refusals)


def _nodes_tie(step: Step) -> bool:
    a, b = step.peer.choice, step.ours.choice
    gap = abs(node_score(step, a) - node_score(step, b))
    # Equal reports with a gap too small to show in them are no tie. A larger gap was closed by a bonus.
    return step.scores[a] == step.scores[b] and not 0.0002 < gap < SCORE_STEP


def first_divergence(peer: Placement, ours: Placement, word: str) -> Ask | None:
    """After it the two have different cards in use, so their later choices cannot be compared."""

    def chosen(placed: Placement, ask: Ask) -> list[tuple[str, int, int, tuple[int, ...]]]:
        return sorted((one.card, one.memory, one.cores, tuple(one.span)) for one in slices_for(placed, ask))

    own = (ask for ask in asks(ours.pod) if ask.vendor.word == word)
    return next((ask for ask in own if chosen(peer, ask) != chosen(ours, ask)), None)


def _card_differences(step: Step, peer: Placement, ours: Placement) -> Iterator[Difference]:
    node = step.case.node(ours.node)
    for word in sorted({one.vendor for one in (*peer.slices, *ours.slices)}):
        if (ask := first_divergence(peer, ours, word)) is None:
            continue
        theirs, mine = slices_for(peer, ask), slices_for(ours, ask)
        shown = [
            [(node.card(one.card).index, one.memory, one.cores, *one.span[:1]) for one in side]
            for side in (theirs, mine)
        ]
        a, b = Choice(step, peer, ask), Choice(step, ours, ask)
        if len(theirs) != len(mine) or sorted(one.card for one in theirs) == sorted(one.card for one in mine):
            yield Difference("slice", word, *shown)
        elif a.merit() != b.merit() or ask.wired:
            yield Difference("cards", word, *shown)
        elif _amounts(a) != _amounts(b) and {c.size for c in a.cards} == {c.size for c in b.cards}:
            yield Difference("slice", word, *shown)


def _amounts(choice: Choice) -> set[tuple[int, int]]:
    masked = choice.ask.vendor.word == "AWSNeuron"
    own = slices_for(choice.placed, choice.ask)
    return {(one.memory, one.cores.bit_count() if masked else one.cores) for one in own}
