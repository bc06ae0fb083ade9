"""Reports the cards that fail, and the pods that are affected.

Nothing else would: Kubernetes goes on showing a pod on a broken card as Running, and the rest of the pod's
gang merely hangs.
"""

from collections.abc import Iterable, Mapping

from tonnage.accounts.card_failures import describe_failure, failed_cards_of
from tonnage.api.events import Event
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Card


class Failures:
    """Publishes an event when a card fails or recovers, and one for each pod that a failure affects."""

    def __init__(self, state: WriterState) -> None:
        self._state = state
        # By node that has any: its unhealthy cards.
        self._failed: dict[str, set[str]] = {}
        # By node, then by the UID of each pod that its cards affect: what that pod was told.
        self._messages: dict[str, dict[str, str]] = {}

    def count_cards(self) -> int:
        """Return how many cards are unhealthy."""
        return sum(map(len, self._failed.values()))

    def count_pods(self) -> int:
        """Return how many live pods have a failed card, or are in a gang with a pod that has one."""
        return len(
            {uid for messages in self._messages.values() for uid in messages if uid in self._state.pods}
        )

    def report(self, nodes: Iterable[str]) -> None:
        """Publish whatever is new about the cards of these nodes, and about the pods on them."""
        accounts = self._state.accounts
        for node in sorted(nodes):
            cards = accounts.cards(node)
            self._report_cards(node, cards)
            if (
                node in self._failed
                or node in self._messages
                or accounts.loads.get(node, {}).keys() - cards.keys()
            ):
                self._report_pods(node)

    def _report_cards(self, node: str, cards: Mapping[str, Card]) -> None:
        before, failed = self._failed.pop(node, set()), {id_ for id_, card in cards.items() if card.failed}
        if failed:
            self._failed[node] = failed
        events = self._state.outcome.events
        for id_ in sorted(failed - before):
            events.append(Event("card.failed", f"card {id_} is unhealthy", node=node))
        for id_ in sorted(before - failed):
            if id_ in cards and cards[id_].healthy:
                events.append(Event("card.recovered", f"card {id_} is healthy again", node=node))

    def _report_pods(self, node: str) -> None:
        before, affected = self._messages.pop(node, {}), self._affected_pods(node)
        if affected:
            self._messages[node] = affected
        for uid, message in affected.items():
            if before.get(uid) != message:
                claim = self._state.accounts.claims[uid]
                self._state.outcome.events.append(
                    Event(
                        "pod.affected", message, namespace=claim.namespace, pod=claim.name, uid=uid, node=node
                    )
                )

    def _affected_pods(self, node: str) -> dict[str, str]:
        """Return the message for each pod, by UID, that has a failed card on the node or shares its gang."""
        accounts = self._state.accounts
        failed = [claim for claim in self._state.claims_on(node) if failed_cards_of(claim, accounts)]
        through_gang = {
            member.uid: f"a card has failed on node {node}, under another member of gang {gang}"
            for namespace, gang in sorted({(claim.namespace, claim.gang) for claim in failed if claim.gang})
            for member in accounts.members(namespace, gang)
        }
        # A pod's own failed card is what it is told of, even if another member has one too.
        return through_gang | {claim.uid: describe_failure(claim, accounts) for claim in failed}
