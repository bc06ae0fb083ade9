"""What a refused pod is told about each node, kept together with the reason codes behind the text."""

from array import array
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tonnage.model.devices import Demand
from tonnage.model.objects import Pod
from tonnage.model.reasons import Reason
from tonnage.model.refusal_messages import describe_nodes, summarize
from tonnage.scheduling.planner import PlannerView


def escape_percent(error: Exception | str) -> str:
    """Return the text with no percent sign, since kube-scheduler uses it as a format string.

    An error's text may quote a user's annotation.
    """
    return str(error).replace("%", " percent")


@dataclass(frozen=True, slots=True, eq=False)
class NodeMessage:
    """Why a pod may not go to a node. Nodes that were refused alike share one instance."""

    text: str
    # Empty if the fault lies with the pod or with the ledger, and not with the node.
    reasons: tuple[Reason, ...] = ()
    # The text without what is free and what a quota has left, for callers that show no credentials.
    public_text: str = ""

    @classmethod
    def of_reason(cls, reason: Reason, details: str) -> "NodeMessage":
        """Return a message with one reason code, and details that stay within one pair of brackets."""
        details = escape_percent(details).replace("(", "[").replace(")", "]")
        return cls(f"{reason} ({details})", (reason,), reason.value)


_LOCKED = NodeMessage.of_reason(Reason.LOCKED, "its device plugin has not taken the last pod sent to it")
_QUEUED = NodeMessage.of_reason(Reason.QUEUED, "its room is for work that comes earlier, or is being planned")


def refusals(
    planner: PlannerView, pod: Pod, demand: Demand, offered: Collection[str], stuck: Collection[str] = ()
) -> dict[str, NodeMessage]:
    """Return a message for each node that was offered to a pod that got none of them.

    A node on which the pod fits was passed over for its `stuck` lock, or else for work whose turn is earlier.
    """
    by_node = planner.refusals(pod.metadata.uid, pod.metadata.namespace, demand, offered)
    texts = describe_nodes(by_node)
    one_node_each = {text: node for node, text in texts.items()}
    shared = {
        text: NodeMessage(text, by_node[node].reasons, summarize(by_node[node]))
        for text, node in one_node_each.items()
    }
    messages = {node: shared[text] for node, text in texts.items()}
    if len(messages) == len(offered):
        return messages
    return {node: _LOCKED if node in stuck else _QUEUED for node in offered} | messages


def reason_labels(messages: Mapping[str, NodeMessage]) -> set[str]:
    """Return the labels under which `tonnage_refusals_total` counts a refused pod: one for each reason."""
    distinct = set(messages.values())
    return {str(reason) for message in distinct for reason in message.reasons or ("InvalidRequest",)}


class PackedMessages:
    """One pod's messages for a set of nodes, kept in two bytes a node.

    Many pods can share the set, whose order of iteration never changes.
    """

    __slots__ = ("_codes", "_messages", "nodes")

    def __init__(self, nodes: frozenset[str], by_node: Mapping[str, NodeMessage]) -> None:
        codes = {message: code for code, message in enumerate(set(by_node.values()))}
        self.nodes = nodes
        self._messages = tuple(codes)
        self._codes = array("H" if len(codes) < 1 << 16 else "L", (codes[by_node[node]] for node in nodes))

    def by_node(self) -> dict[str, NodeMessage]:
        """Return each node's message."""
        return dict(zip(self.nodes, map(self._messages.__getitem__, self._codes), strict=True))
