"""What an explanation adds about things that a pod's owner cannot see in the pod or in a refusal."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from tonnage.accounts.accounts import Accounts
from tonnage.accounts.card_failures import failed_cards_of, is_failure_uncertain
from tonnage.api.explain import Remark
from tonnage.explain.diagnosis import NAMED, listed
from tonnage.model import keys
from tonnage.model.claims import Claim
from tonnage.model.devices import NO_PLUGIN, NODE_NOT_READY, Ask, Inventory
from tonnage.model.naming import Naming
from tonnage.model.steps import Steps
from tonnage.vendors.registry import Vendors

_CLAIMS_A_STEP = 2000
_CORDONED = "cordoned"
_CLOSED_BECAUSE = {
    NODE_NOT_READY: "not Ready",
    NO_PLUGIN: "no device plugin has registered with the kubelet",
    _CORDONED: _CORDONED,
}


def on_failed_cards(accounts: Accounts, uid: str, namespace: str, gang: str) -> list[Remark]:
    """Return remarks on the failed cards under the pod, and then under the other members of its gang."""
    itself = [accounts.claims[uid]] if uid in accounts.claims else []
    others = [claim for claim in accounts.members(namespace, gang) if claim.uid != uid] if gang else []
    remarks = []
    for claim in (*itself, *others):
        if ids := failed_cards_of(claim, accounts):
            under = "this pod" if claim.uid == uid else f"{claim.name}, another member of its gang"
            text = f"Card {listed(ids)} on {claim.node} has failed, under {under}."
            if is_failure_uncertain(claim, accounts):
                text = f"A card on {claim.node} has failed, perhaps under {under}."
            remarks.append(Remark("failed-card", text, ids[:NAMED]))
    return remarks[:NAMED]


def on_closed_nodes(
    nodes: Mapping[str, Inventory], asks: Sequence[Ask], offered: Collection[str]
) -> Steps[list[Remark]]:
    """Return remarks on the nodes that have the pod's kind of card but take no new pods.

    A cordoned node that kube-scheduler has offered is open to this pod, which must tolerate the cordon.
    """
    vendors, closed = {ask.vendor for ask in asks}, dict[str, list[str]]()
    for name, inventory in sorted(nodes.items()):
        yield
        if cards := [card for card in inventory.cards if card.vendor in vendors]:
            cordon = _CORDONED if inventory.unschedulable and name not in offered else ""
            if why := next((card.closed for card in cards if card.closed), cordon):
                closed.setdefault(why, []).append(name)
    return [
        Remark("closed-node", f"{listed(names)} {_are(names)} closed: {_CLOSED_BECAUSE[why]}.", names[:NAMED])
        for why, names in closed.items()
    ]


def on_paused_nodes(names: Sequence[str]) -> list[Remark]:
    """Return a remark on the nodes to which binding is paused, if there are any."""
    if not names:
        return []
    text = f"{listed(names)} {_are(names)} closed: Tonnage's agent there is restarting or does not answer."
    return [Remark("closed-node", text, list(names[:NAMED]))]


def on_quota(vendors: Vendors, asks: Sequence[Ask], lacking: Collection[str]) -> Iterator[Remark]:
    """Yield remarks on how a quota counts the pod's `lacking` resources, where that is not obvious."""
    for spec in (vendor.spec for vendor in vendors.of(asks)):
        cards, _, cores = spec.quota_resources
        vendor_asks = [ask for ask in asks if ask.vendor == spec.name]
        if cards in lacking:
            text = f"A quota on {cards} counts each card of each container, however small the slice."
            yield Remark("card-count", text, [ask.name for ask in vendor_asks][:NAMED])
        if cores in lacking and (uncapped := [ask.name for ask in vendor_asks if not ask.cores]):
            text = (
                f"Nothing caps the cores of {listed(uncapped)}, "
                f"so a quota on {cores} counts its share of the card's memory as that share of the cores."
            )
            yield Remark("uncapped", text, uncapped[:NAMED])


def on_deleted_pods(
    claims: Sequence[Claim], nodes: Collection[str], namespace: str | None, naming: Naming
) -> Steps[list[Remark]]:
    """Return a remark on force-deleted pods that still hold cards on the nodes, or the namespace's quota."""
    pods = []
    for count, claim in enumerate(claims):
        if claim.deleted and (claim.node in nodes or claim.namespace == namespace):
            pods.append((claim.namespace, claim.name))
        if count % _CLAIMS_A_STEP == 0:
            yield
    if not (names := naming.pods(pods)):
        return []
    text = (
        f"Room is held for {listed(names)}, deleted by force, until the containers must have stopped. "
        f"If they have, an administrator can remove the node's annotation {keys.DELETED_POD_PREFIX}UID."
    )
    return [Remark("deleted-pod", text, names[:NAMED])]


def _are(names: Sequence[str]) -> str:
    return "is" if len(names) == 1 else "are"
