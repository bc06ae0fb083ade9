"""The running pods whose end could make room, and what each would cost.

Preemption evicts such pods, and a reservation waits for them. The two differ only in how they rank the pods.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from tonnage.accounts import eviction
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Card
from tonnage.model.steps import Steps
from tonnage.scheduling.kubernetes.residents import Resident
from tonnage.scheduling.what_if import WhatIf

# Pods of a lower tier are always used before any pod of a higher one.
Tier = tuple[int, float]
# The highest tier, the cards lost, the pods lost, the sum of their priorities, how many of them are not idle,
# and their longest grace period. Lower is better.
Cost = tuple[Tier, float, int, int, int, int]

# Says whether some pods, each of which may go, may all go together.
Permits = Callable[[Iterable["Candidate"]], bool]

FREE: Tier = (0, 0)
# A pod that may take longer than this to end is not counted on to make room promptly.
SOON_SECONDS = 120
_PODS_A_STEP = 200


@dataclass(eq=False, slots=True)
class RunningGang:
    """The members of a gang that stay on their nodes."""

    surplus: int  # how many may go without the rest
    size: int  # how many there are, whether or not they may go
    candidates: list["Candidate"] = field(default_factory=list)


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """A pod on a node that may be chosen."""

    uid: str
    node: str
    pod: Resident
    claim: Claim | None  # None for a pod that holds no card
    tier: Tier
    cards: float  # how many cards' worth of work would be lost
    gang: RunningGang | None = None
    idle: bool = False  # it goes before its equals


def find_candidates(
    what_if: WhatIf,
    pods_on: Callable[[str], Mapping[str, Resident]],
    tier_of: Callable[[str, Resident, Claim | None], Tier | None],
    *,
    gangs_go_whole: bool,
    idle_first: bool = False,
) -> Steps[list[Candidate]]:
    """Return the pods on nodes with cards to which `tier_of` gives a tier, in a repeatable order.

    `idle_first` is for eviction. An idle pod is no likelier to end by itself, so no better to wait for.
    """
    accounts, candidates, looked_at = what_if.accounts, list[Candidate](), 0
    gangs: dict[str, RunningGang] = {}  # by member's UID
    for node in sorted(accounts.nodes):
        for uid, pod in sorted(pods_on(node).items()):
            if (looked_at := looked_at + 1) % _PODS_A_STEP == 0:
                yield
            claim = accounts.claims.get(uid)
            if (tier := tier_of(uid, pod, claim)) is None:
                continue
            if (
                gangs_go_whole
                and claim is not None
                and uid not in gangs
                and eviction.evicted_with_gang(claim)
            ):
                staying = [
                    fellow.uid
                    for fellow in accounts.fellows(claim)
                    if not fellow.leaving
                    and fellow.uid not in accounts.victims
                    and eviction.goes_with_its_gang(accounts, fellow)
                ]
                gangs |= dict.fromkeys(staying, RunningGang(eviction.surplus(accounts, claim), len(staying)))
            cards = 0 if claim is None or tier == FREE else _cards_held(claim, accounts.cards(claim.node))
            idle = idle_first and pod.idle
            candidates.append(Candidate(uid, node, pod, claim, tier, cards, gangs.get(uid), idle))
            if uid in gangs:
                gangs[uid].candidates.append(candidates[-1])
    return candidates


def up_to(candidates: Iterable[Candidate], ceiling: Tier) -> list[Candidate]:
    """Return the candidates that can go without any pod of a tier above `ceiling`."""
    whole: dict[RunningGang, bool] = {}

    def can_go(gang: RunningGang) -> bool:
        if gang not in whole:
            whole[gang] = sum(member.tier <= ceiling for member in gang.candidates) == gang.size
        return gang.surplus > 0 or whole[gang]

    return [pod for pod in candidates if pod.tier <= ceiling and (pod.gang is None or can_go(pod.gang))]


def with_their_gangs(
    victims: Collection[Candidate], gone: Collection[Candidate], ceiling: Tier
) -> list[Candidate] | None:
    """Return the victims and the rest of each gang that would lose more than its surplus.

    `gone` were chosen earlier. Returns None if such a gang has a member that may not go.
    """
    chosen, everyone = set(victims), list(victims)
    for gang in dict.fromkeys(victim.gang for victim in victims if victim.gang is not None):
        rest = [member for member in gang.candidates if member not in chosen and member not in gone]
        if len(gang.candidates) - len(rest) > gang.surplus:
            if len(gang.candidates) < gang.size or any(member.tier > ceiling for member in rest):
                return None
            everyone += rest
    return everyone


def cost(victims: Iterable[Candidate]) -> Cost:
    """Return what it costs to lose these pods."""
    lost = [victim for victim in victims if victim.tier != FREE]
    return (
        max((victim.tier for victim in lost), default=FREE),
        round(sum(victim.cards for victim in lost), 6),
        len(lost),
        sum(victim.pod.priority for victim in lost),
        sum(not victim.idle for victim in lost),
        max((victim.pod.grace_seconds for victim in lost), default=0),
    )


def weights(candidates: Iterable[Candidate]) -> Mapping[Candidate, float]:
    """Return the cards lost if each candidate alone were chosen, which may be those of its whole gang."""
    totals: dict[RunningGang, float] = {}
    by_candidate = {}
    for candidate in candidates:
        if (gang := candidate.gang) is not None and gang.surplus <= 0 and gang not in totals:
            totals[gang] = sum(member.cards for member in gang.candidates)
        by_candidate[candidate] = totals.get(gang, candidate.cards) if gang else candidate.cards
    return by_candidate


def is_bound(claim: Claim | None) -> bool:
    """Return whether a pod that is counted on a node is really there, and not only planned or moving."""
    return claim is None or claim.state is State.BOUND


def _cards_held(claim: Claim, cards: Mapping[str, Card]) -> float:
    """Return the sum, over a claim's cards, of the larger of its shares of memory and of cores."""
    held = 0.0
    for id_, load in claim.cards.items():
        if (card := cards.get(id_)) is not None:
            memory, cores = load.memory / (card.memory or 1), load.cores / (card.cores or 1)
            held += (memory if memory > cores else cores) or 1
    return held
