"""The messages of the topology service: a request in Topograph's form, and the three kinds of reply."""

from typing import Any

from msgspec import Struct, field

from tonnage.model.message import Message

# A payload must fit in a NATS message and in a ConfigMap.
MAX_PAYLOAD_BYTES = 900 << 10


class _TopographStruct(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class Part(_TopographStruct, frozen=True):
    """The provider or the engine that a request names, with its parameters.

    No provider here takes credentials, so those in a request are not even kept.
    """

    name: str = ""
    params: dict[str, Any] | None = None


class Instances(_TopographStruct, frozen=True):
    """One entry of a request's `nodes`: node names by the provider's instance id."""

    instances: dict[str, str] = {}


class Payload(_TopographStruct, frozen=True):
    """A request to discover the fabric with a provider, and to hand the resulting graph to an engine."""

    provider: Part = field(default_factory=Part)
    engine: Part = field(default_factory=Part)
    nodes: tuple[Instances, ...] = ()

    @property
    def instances(self) -> dict[str, str]:
        """The node names that the request lists, by instance id."""
        return {id_: node for group in self.nodes for id_, node in group.instances.items()}


class Report(Message, frozen=True):
    """The outcome of one pass, with counts of the nodes or objects that it wrote and left alone."""

    status: int = 200  # as in HTTP
    error: str = ""
    output: str | None = None  # the engine's text, where it has any
    headline: str = ""  # what follows `OK`
    patched: int = 0
    unchanged: int = 0
    skipped: int = 0
    missing: int = 0
    failed: int = 0
    # The first few of each.
    skipped_nodes: list[str] = []
    missing_nodes: list[str] = []
    failures: dict[str, str] = {}
    warnings: list[str] = []

    def counts(self) -> str:
        """Return the five counts as one line of `name=value` pairs."""
        names = ("patched", "unchanged", "skipped", "missing", "failed")
        return " ".join(f"{name}={getattr(self, name)}" for name in names)

    def text(self) -> str:
        """Return the report as the body of an HTTP reply. Its first line is what Topograph would answer."""
        if self.output is not None:
            return self.output
        if self.status != 200 and not self.failed:
            return f"{self.error}\n"
        lines = [self.error or f"OK {self.headline}".strip(), self.counts(), *self.details()]
        return "".join(f"{line}\n" for line in lines)

    def details(self) -> list[str]:
        """Return a line for each missing node, failed write and warning."""
        return [
            *(f"missing: {name}" for name in self.missing_nodes),
            *(f"failed: {name}: {why}" for name, why in self.failures.items()),
            *(f"warning: {warning}" for warning in self.warnings),
        ]


class NodeGroup(Struct, frozen=True, rename="camel"):
    """The nodes that share all their switches and their accelerator domain."""

    tiers: tuple[str, ...]  # nearest first
    domain: str
    sub_domain: str
    nodes: list[str]


class GraphView(Message, frozen=True):
    """A discovered graph. Nodes that are alike are listed together, which keeps the message small."""

    groups: list[NodeGroup]
    unreported: tuple[str, ...]


class LabelChange(Struct, frozen=True):
    """A change to one label. None stands for a label that is absent."""

    key: str
    old: str | None
    new: str | None


class NodeChanges(Struct, frozen=True):
    """The nodes that would all get the same changes to their labels."""

    nodes: list[str]
    labels: tuple[LabelChange, ...]


class PlanView(Message, frozen=True):
    """The changes that a pass of the k8s engine would make to node labels."""

    changes: list[NodeChanges]
    # `patched` counts the nodes that would be patched. The status is 409 if the pass needs allowRemovals.
    report: Report
