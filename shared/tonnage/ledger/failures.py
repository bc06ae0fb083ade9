"""Tells of cards that fail, and of the pods that are affected.

Nothing else would: Kubernetes goes on showing a pod on a broken card as Running, and the rest of its gang
merely hangs.
"""

from collections.abc import Iterable, Iterator, Mapping

from tonnage.accounts.card_failures import describe_failure, failed_cards_of
from tonnage.api.events import Event
from tonnage.ledger.state import WriterState
from tonnage.model.devices import Card


class Failures:
    def __init__(self, state: WriterState) -> None:
        self._state = state
        # By node that has any: its unhealthy cards.
        self._failed: dict[str, set[str]] = {}
        # By node, then by the UID of each pod that its cards affect: what that pod was told.
        self._told: dict[str, dict[str, str]] = {}

    def cards(self) -> int:
        return sum(map(len, self._failed.values()))

    def pods(self) -> int:
        return len({uid for some in self._told.values() for uid in some if uid in self._state.pods})

    def report(self, nodes: Iterable[str]) -> None:
        accounts = self._state.accounts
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
        events = self._state.outcome.events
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
                claim = self._state.accounts.claims[uid]
                self._state.outcome.events.append(
                    Event(
                        "pod.affected", message, namespace=claim.namespace, pod=claim.name, uid=uid, node=node
                    )
                )

    def _affected(self, node: str) -> Iterator[tuple[str, str]]:
        """Each pod's UID with what it is told. Of two messages for one pod, the later counts."""
        accounts = self._state.accounts
        hit = [claim for claim in self._state.claims_on(node) if failed_cards_of(claim, accounts)]
        for namespace, gang in sorted({(claim.namespace, claim.gang) for claim in hit if claim.gang}):
            for member in accounts.members(namespace, gang):
                yield member.uid, f"a card has failed on node {node}, under another member of gang {gang}"
        for claim in hit:
            yield claim.uid, describe_failure(claim, accounts)
