"""Charges for the pods that an earlier writer may have let be bound or moved, until they are settled.

A new writer cannot know which cards such a write would give the pod. So where a lock names the node, the
pod's request is withheld on all of that node's cards, under a claim of its own. Where no lock does, the pod
could land anywhere, and its vendors grant nothing. Any newer view of the pod ends the doubt.
"""

from msgspec.structs import replace

from tonnage.ledger.bound_pods import withhold
from tonnage.ledger.lifecycle import Cause
from tonnage.ledger.pricing import priced
from tonnage.ledger.state import WriterState
from tonnage.model.claims import Claim, State, key_on_node
from tonnage.model.gang import Gang, Owners
from tonnage.model.pod_info import PodInfo


def begin(state: WriterState, uid: str, node: str) -> None:
    """Put a pod in doubt on `node`, or on every node if that is empty, unless no such write could matter."""
    pod = state.pods.get(uid)
    if pod is None or pod.node not in ("", node) or (pod.node and pod.allocated):
        return
    nodes = state.doubts.setdefault(uid, set())
    if not node:
        for ask in pod.asks:
            state.blocked_vendors.setdefault(ask.vendor, set()).add(uid)
        return
    nodes.add(node)
    key = key_on_node(uid, node)
    state.doubted_pods[key] = uid
    # The pod's present allocation says nothing of the write that may be on its way.
    claim = withhold(state, replace(pod, allocations={}), node, shrunk=False)
    claim = replace(
        claim, uid=key, state=State.BINDING, version=pod.version, owners=_likely_owners(state, pod)
    )
    state.put_claim(priced(state, claim), Cause.DOUBTED)


def _likely_owners(state: WriterState, pod: PodInfo) -> Owners:
    """Return the owners of the pod's gang. For an unbound pod it is a guess: only its Binding says."""
    if pod.node or not pod.gang:
        return pod.owners
    joined = state.accounts.joined(pod.namespace, Gang(pod.gang, pod.gang_size, owner=pod.owner))
    return joined.owners if joined else (pod.owner,)


def end(state: WriterState, uid: str) -> None:
    """End all doubt about a pod, if there is any: no earlier writer's write can land any more."""
    if (nodes := state.doubts.pop(uid, None)) is None:
        return
    state.outcome.doubt_ended = True
    for vendor, uids in list(state.blocked_vendors.items()):
        uids.discard(uid)
        if not uids:
            del state.blocked_vendors[vendor]
    for node in sorted(nodes):
        key = key_on_node(uid, node)
        del state.doubted_pods[key]
        state.drop_claim(key, Cause.DOUBT_SETTLED)


def cards_changed(state: WriterState, node: str) -> None:
    """Withhold the request of each pod in doubt on the node again, on the cards that the node now has."""
    for uid, nodes in state.doubts.items():
        if node in nodes:
            begin(state, uid, node)


def claims_of(state: WriterState, uid: str) -> list[Claim]:
    """Return the claims that a pod has because it is in doubt."""
    return [state.accounts.claims[key_on_node(uid, node)] for node in state.doubts.get(uid, ())]
