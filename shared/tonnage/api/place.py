"""The wire messages of `place`, which asks the scheduler where a pod would go."""

from tonnage.model.devices import Grant
from tonnage.model.full_objects import FullPod
from tonnage.model.message import Message


class Place(Message, frozen=True):
    """Asks where a pod would go if it were created now."""

    pod: FullPod
    nodes: list[str] | None = None  # by default, every node that has cards
    tenant: str = ""  # a namespace: the answer must name nothing of any other


class Placement(Message, frozen=True):
    """Where a pod would go and with which cards, or why it would go nowhere."""

    # Set only if the pod would be given a node.
    node: str | None = None
    grants: tuple[Grant, ...] = ()
    # If there is no room: each reason, with the first few nodes to which it applies.
    refused: dict[str, list[str]] = {}
    # What could not be worked out, and could change whether the pod starts.
    unknown: list[str] = []
    # In place of `node` while its place is unknown: where the pod would go if that is not in its way.
    candidate: str | None = None
    # For a pod with preferences: the first few other nodes that fit, since kube-scheduler may choose one.
    alternatives: list[str] = []
    tenant: str = ""  # that of the request, which an earlier release would have ignored
