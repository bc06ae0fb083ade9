"""Tells of cards that fail, and of the pods that are affected.

Nothing else would: Kubernetes goes on showing a pod on a broken card as Running, and the rest of its gang
merely hangs.
"""

from collections.abc import Iterable, Iterator, Mapping

from tonnage.accounts.accounts import Accounts, Claim, State
from tonnage.ledger.events import Event
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Card


def failed_under(claim: Claim, accounts: Accounts) -> list[str]:
    """The ids of a running pod's cards that are unhealthy, or that its node has stopped listing."""
    cards = accounts.cards(claim.node)
    if not cards or claim.state not in (State.BOUND, State.MOVING) or claim.deleted or claim.withheld:
        return []
    used = (id_ for id_, load in claim.cards.items() if load.in_use)
    unnamed = _unnamed_failures(accounts, claim.node)
    return sorted(
        id_ for id_ in used if id_ not in cards or cards[id_].failed or cards[id_].vendor in unnamed
    )


def failure_of(claim: Claim, accounts: Accounts) -> str:
    """What has happened to the cards that `failed_under` names."""
    if is_uncertain(claim, accounts):
        return f"a card on node {claim.node} has failed, and its plugin does not say whether it is this pod's"
    return f"its card {', '.join(failed_under(claim, accounts))} on node {claim.node} has failed"


def is_uncertain(claim: Claim, accounts: Accounts) -> bool:
    """Whether `failed_under` names its cards only because any of them may be the failed one."""
    cards, unnamed = accounts.cards(claim.node), _unnamed_failures(accounts, claim.node)
    return any(id_ in cards and cards[id_].vendor in unnamed for id_ in claim.cards)


def _unnamed_failures(accounts: Accounts, node: str) -> set[str]:
    """The vendors of which the node says only how many cards have failed, so that any may be one."""
    inventory = accounts.nodes[node]
    return {card.vendor for card in inventory.cards if card.failed} - inventory.allocatable.keys()


class Failures:
    def __init__(self, desk: WriterState) -> None:
        self._desk = desk
        # By node that has any: its unhealthy cards.
        self._failed: dict[str, set[str]] = {}
        # By node, then by the UID of each pod that its cards affect: what that pod was told.
        self._told: dict[str, dict[str, str]] = {}

    def cards(self) -> int:
        return sum(map(len, self._failed.values()))

    def pods(self) -> int:
        return len({uid for some in self._told.values() for uid in some if uid in self._desk.pods})

    def report(self, nodes: Iterable[str]) -> None:
        accounts = self._desk.accounts
        for node in sorted(nodes):
            cards = accounts.cards(node)
            self._report_cards(node, cards)
            if (
                node in self._failed
                or node in self._told
                or accounts.loads.get(node, {}).keys() - cards.keys()
            ):
                self._report_pods(node)

    def _report_cards(self, node: str, cards: Mapping[str, Card]) -> None:
        before, failed = self._failed.pop(node, set()), {id_ for id_, card in cards.items() if card.failed}
        if failed:
            self._failed[node] = failed
        events = self._desk.outcome.events
        for id_ in sorted(failed - before):
            events.append(Event("card.failed", f"card {id_} is unhealthy", node=node))
        for id_ in sorted(before - failed):
            if id_ in cards and cards[id_].healthy:
                events.append(Event("card.recovered", f"card {id_} is healthy again", node=node))

    def _report_pods(self, node: str) -> None:
        before, affected = self._told.pop(node, {}), dict(self._affected(node))
        if affected:
            self._told[node] = affected
        for uid, message in affected.items():
            if before.get(uid) != message:
                claim = self._desk.accounts.claims[uid]
                self._desk.outcome.events.append(
                    Event(
                        "pod.affected", message, namespace=claim.namespace, pod=claim.name, uid=uid, node=node
                    )
                )

    def _affected(self, node: str) -> Iterator[tuple[str, str]]:
        """Each pod's UID with what it is told. Of two messages for one pod, the later counts."""
        accounts = self._desk.accounts
        hit = [claim for claim in self._desk.claims_on(node) if failed_under(claim, accounts)]
        for namespace, gang in sorted({(claim.namespace, claim.gang) for claim in hit if claim.gang}):
            for member in accounts.members(namespace, gang):
                yield member.uid, f"a card has failed on node {node}, under another member of gang {gang}"
        for claim in hit:
            yield claim.uid, failure_of(claim, accounts)
