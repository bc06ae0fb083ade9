"""kube-scheduler's extender protocol. Refusals and errors travel inside HTTP 200."""

from collections.abc import Mapping

import msgspec
from aiohttp import web
from msgspec import Raw, Struct, field
from opentelemetry.trace import Span, StatusCode

from tonnage.bus.rpc import Unavailable
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.message import Name
from tonnage.model.objects import Metadata, Node, Pod
from tonnage.runtime import metrics
from tonnage.runtime.http import json_response, read_json
from tonnage.runtime.tracing import pod_span
from tonnage_scheduler.autoscaling import MAX_NODES, Autoscaling
from tonnage_scheduler.binding.binder import Binder, BindFailed
from tonnage_scheduler.filter import Filter
from tonnage_scheduler.judging import NodeJudge
from tonnage_scheduler.refusal_messages import NodeMessage, escape_percent, reason_labels

# The largest pod with 5,000 names of the greatest length takes under 5 MiB. The rest is for whole nodes.
MAX_BODY = 64 << 20
# kube-scheduler opens a connection for each bind, and may open thousands before it has written to any.
MAX_WAITING = 5000


class _NodeList(Struct):
    items: list[Raw] | None = None


class _FilterArgs(Struct, rename="pascal"):
    pod: FullPod
    nodes: _NodeList | None = None
    node_names: list[str] | None = None

    @property
    def has_whole_nodes(self) -> bool:
        """Whether the caller sent Node objects, as an autoscaler does, and not only names."""
        return self.nodes is not None and bool(self.nodes.items or not self.node_names)


class _BindArgs(Struct, rename="pascal"):
    pod_name: Name
    pod_namespace: Name
    node: Name
    pod_uid: Name = field(name="PodUID")


class _Victim(Struct):
    uid: str = field(name="UID")


class _Victims(Struct):
    pods: list[_Victim] | None = field(name="Pods", default=None)
    violations: int = field(name="NumPDBViolations", default=0)


class _PreemptArgs(Struct, rename="pascal"):
    pod: Pod
    node_name_to_meta_victims: dict[str, _Victims] | None = None


class Extender:
    """The HTTP handlers for kube-scheduler's four extender verbs, and for autoscalers."""

    def __init__(self, filter_: Filter, judge: NodeJudge, binder: Binder, autoscaling: Autoscaling) -> None:
        self._filter = filter_
        self._judge = judge
        self._binder = binder
        self._autoscaling = autoscaling

    def routes(self) -> list[web.RouteDef]:
        """Return the routes that kube-scheduler calls."""
        return [
            web.post("/filter", self.filter),
            web.post("/prioritize", self.prioritize),
            web.post("/bind", self.bind),
            web.post("/preempt", self.preempt),
        ]

    def autoscaler_routes(self) -> list[web.RouteDef]:
        """Return the routes that may be offered outside the pod. None of them reserves, binds or evicts."""
        return [web.post("/filter", self.filter_for_autoscaler)]

    async def filter_for_autoscaler(self, request: web.Request) -> web.Response:
        """Answer which nodes a pod would fit, without reserving anything.

        The caller shows no credentials, so a refusal leaves out what is free and what a quota has left.
        """
        args = await read_json(request, _FilterArgs)
        with metrics.timed(metrics.FILTER, outcome="error") as labels:
            try:
                fitting, refused = await self._simulate(args)
            except (Invalid, Unavailable) as error:
                return json_response({"Error": escape_percent(error)})
            labels["outcome"] = "simulated"
        public = {node: message.public_text for node, message in refused.items()}
        return json_response(fitting | {"FailedAndUnresolvableNodes": public})

    async def filter(self, request: web.Request) -> web.Response:
        """Answer which of the offered nodes a pod may go to. A request with whole nodes is only simulated."""
        args = await read_json(request, _FilterArgs)
        with (
            pod_span("filter", args.pod.metadata, request.headers) as span,
            metrics.timed(metrics.FILTER, outcome="error") as labels,
        ):
            try:
                if args.has_whole_nodes:
                    labels["outcome"] = "simulated"
                    fitting, refused = await self._simulate(args)
                    return json_response(fitting | {"FailedAndUnresolvableNodes": _texts(refused)})
                verdict = await self._filter.filter(args.pod, args.node_names or [])
            except (Invalid, Unavailable) as error:
                return _error(span, error)
            labels["outcome"] = "placed" if verdict.nodes else "refused"
            span.set_attribute("tonnage.outcome", labels["outcome"])
            for reason in reason_labels(verdict.refused):
                metrics.REFUSALS.add(1, {"reason": reason})
        # Unresolvable, because kube-scheduler would otherwise evict pods to no purpose.
        return json_response(
            {"NodeNames": verdict.nodes, "FailedAndUnresolvableNodes": _texts(verdict.refused)}
        )

    async def prioritize(self, request: web.Request) -> web.Response:
        """Answer with a score for each of the offered nodes."""
        args = await read_json(request, _FilterArgs)
        try:
            scores = self._judge.prioritize(args.pod, args.node_names or [])
        except Invalid:
            scores = {}  # The protocol has no error here, and filter has said why.
        return json_response([{"Host": node, "Score": score} for node, score in scores.items()])

    async def bind(self, request: web.Request) -> web.Response:
        """Bind a pod to the node that kube-scheduler has chosen."""
        args = await read_json(request, _BindArgs)
        pod = Metadata(args.pod_name, args.pod_namespace, args.pod_uid)
        with (
            pod_span("bind", pod, request.headers) as span,
            metrics.timed(metrics.BIND, outcome="failed") as labels,
        ):
            span.set_attribute("k8s.node.name", args.node)
            try:
                await self._binder.bind(pod, args.node)
            except BindFailed as error:
                return _error(span, error)
            labels["outcome"] = "bound"
        return json_response({"Error": ""})

    async def preempt(self, request: web.Request) -> web.Response:
        """Answer with those of kube-scheduler's candidate nodes on which evicting its victims would help."""
        args = await read_json(request, _PreemptArgs)
        offered = args.node_name_to_meta_victims or {}
        uids = {node: [pod.uid for pod in victims.pods or ()] for node, victims in offered.items()}
        kept = {node: offered[node] for node in self._judge.worth_preempting(args.pod, uids)}
        return json_response({"NodeNameToMetaVictims": kept})

    async def _simulate(self, args: _FilterArgs) -> tuple[dict[str, object], Mapping[str, NodeMessage]]:
        """Return the nodes that fit, in the form in which they were sent, and why the others do not."""
        items, names = (args.nodes and args.nodes.items) or [], args.node_names or []
        if max(len(items), len(names)) > MAX_NODES:
            raise Invalid(f"a simulation takes at most {MAX_NODES} nodes")
        if not args.has_whole_nodes:
            verdict = await self._autoscaling.filter(args.pod, [Node(Metadata(name)) for name in names])
            return {"NodeNames": verdict.nodes}, verdict.refused
        try:
            nodes = [msgspec.json.decode(item, type=Node) for item in items]
        except ValueError as error:
            raise Invalid(f"invalid node: {error}") from error
        verdict = await self._autoscaling.filter(args.pod, nodes)
        chosen = set(verdict.nodes)
        kept = [item for item, node in zip(items, nodes, strict=True) if node.metadata.name in chosen]
        return {"Nodes": {"items": kept}}, verdict.refused


def _texts(refused: Mapping[str, NodeMessage]) -> dict[str, str]:
    return {node: message.text for node, message in refused.items()}


def _error(span: Span, error: Exception) -> web.Response:
    span.set_status(StatusCode.ERROR, str(error))
    return json_response({"Error": escape_percent(error)})
