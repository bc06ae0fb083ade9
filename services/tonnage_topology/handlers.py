"""The leader's handlers for Topograph's HTTP routes and for the NATS endpoints."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from tonnage.api import subjects
from tonnage.api.topology import GraphView, Part, Payload, PlanView, Report
from tonnage.bus import rpc
from tonnage.kube.client import KubeError
from tonnage.model.bounded_dict import BoundedDict
from tonnage.model.errors import Invalid, quoted
from tonnage.model.message import Message
from tonnage.runtime.settings import TopologySettings
from tonnage_topology.core.decoding import decode
from tonnage_topology.core.graph import Graph
from tonnage_topology.core.params import FaultInjectionParams
from tonnage_topology.core.payload import check_payload, read_payload, request_id
from tonnage_topology.core.report import PassFailed
from tonnage_topology.core.views import view_changes, view_graph
from tonnage_topology.debounce import Debouncer
from tonnage_topology.engines.k8s import K8sEngine
from tonnage_topology.passes import Pass, check_names
from tonnage_topology.reconciler import Reconciler, failure_report

_MAX_WAITING = 100
_RESULTS = 100
_RESULT_BYTES = 64 << 20


class Call(Message, frozen=True):
    """An HTTP request, in a form that a standby can pass on."""

    route: Literal["generate", "lookup", "topology"]
    payload: Payload = msgspec.field(default_factory=Payload)
    id: str = ""
    wants_json: bool = False

    def __post_init__(self) -> None:
        check_payload(self.payload)


class Answer(Message, frozen=True):
    """The reply to a `Call`, which becomes the HTTP response."""

    status: int
    text: str
    is_json: bool = False


class RequestHandlers:
    """Answers requests during one term, and keeps the latest reports for callers that poll for them."""

    def __init__(self, reconciler: Reconciler, settings: TopologySettings) -> None:
        self._reconciler = reconciler
        self._settings = settings
        self._requests = Debouncer()
        self._results: BoundedDict[str, Report] = BoundedDict(_RESULTS)
        self._waiting = 0

    async def run(self) -> None:
        """Run the requests that `/v1/generate` has accepted, until cancelled."""
        await self._requests.run()

    def endpoints(self) -> dict[str, rpc.Endpoint[Any]]:
        """Return the NATS endpoints by subject."""
        return {
            subjects.TOPOLOGY_RECONCILE: rpc.Endpoint(dict, partial(self._bounded, self._reconcile)),
            subjects.TOPOLOGY_GRAPH: rpc.Endpoint(dict, partial(self._bounded, self._graph)),
            subjects.TOPOLOGY_PLAN: rpc.Endpoint(dict, partial(self._bounded, self._plan)),
            subjects.TOPOLOGY_RELAY: rpc.Endpoint(Call, self.answer),
        }

    async def answer(self, call: Call) -> Answer:
        """Answer an HTTP request, whether it came to this replica or was relayed by a standby."""
        if call.route == "topology":
            return self._result(call.id, call.wants_json)
        request = self._reconciler.complete(call.payload)
        try:
            check_names(request, self._settings)
            if call.route == "lookup":
                return self._result(request_id(request), call.wants_json)
            return _injected_failure(request.provider) or self._generate(request_id(request), call.payload)
        except Invalid as error:
            return Answer(400, f"{error}\n")

    def _generate(self, id_: str, payload: Payload) -> Answer:
        sequence = self._reconciler.next_sequence()

        async def run() -> None:
            self._results[id_] = await self._reconciler.submit(payload, sequence)
            while (
                len(self._results) > 1
                and sum(len(report.output or "") for report in self._results.values()) > _RESULT_BYTES
            ):
                self._results.popitem(last=False)

        if id_ not in self._requests and len(self._requests) >= _MAX_WAITING:
            return Answer(503, "too many requests are waiting\n")
        self._requests.trigger(id_, run, self._settings.aggregation_seconds, self._settings.max_wait_seconds)
        return Answer(202, id_)

    def _result(self, id_: str, wants_json: bool) -> Answer:
        if id_ in self._requests:
            return Answer(202, f"request ID {id_} has not completed yet\n")
        if (report := self._results.get(id_)) is None:
            return Answer(404, f"request ID {id_ if id_.isalnum() else quoted(id_)} not found\n")
        if wants_json:
            return Answer(report.status, msgspec.json.encode(report).decode(), is_json=True)
        return Answer(report.status, report.text())

    async def _bounded(
        self, handler: Callable[[Payload], Awaitable[Message]], data: dict[str, Any]
    ) -> Message:
        if self._waiting >= _MAX_WAITING:
            raise rpc.Unavailable("too many requests are waiting")
        self._waiting += 1
        try:
            return await handler(read_payload(data))
        finally:
            self._waiting -= 1

    async def _reconcile(self, payload: Payload) -> Report:
        return await self._reconciler.submit(
            self._reconciler.following_last(payload), self._reconciler.next_sequence()
        )

    async def _graph(self, payload: Payload) -> GraphView:
        """Return the graph that a request discovers or, for an empty request, the last one applied."""
        applied = [
            active.applied
            for _, active in sorted(self._reconciler.active.items())
            if active.applied is not None
        ]
        if payload == Payload() and applied:
            return view_graph(applied[0][1])
        return view_graph((await self._preview(payload))[1])

    async def _plan(self, payload: Payload) -> PlanView:
        planned, graph = await self._preview(payload)
        if not isinstance(planned.engine, K8sEngine):
            raise Invalid("only the k8s engine has a plan")
        plan = planned.engine.plan(graph)
        report = replace(plan.tally.report(None, planned.warnings), patched=len(plan.changes))
        try:
            planned.limit.check(plan.losing, plan.labelled)
        except PassFailed as error:
            report = replace(report, status=error.status, error=str(error))
        return PlanView(view_changes(plan, planned.engine.cache.nodes), report)

    async def _preview(self, payload: Payload) -> tuple[Pass, Graph]:
        try:
            return await self._reconciler.preview(self._reconciler.following_last(payload))
        except (PassFailed, KubeError) as error:
            raise (Invalid if failure_report(error).status == 400 else rpc.Unavailable)(str(error)) from error


def _injected_failure(provider: Part) -> Answer | None:
    """Return the failure that the `test` provider was asked for, with which a caller tests itself."""
    params = (
        decode(provider.params or {}, FaultInjectionParams, "provider.params", [])
        if provider.name == "test"
        else FaultInjectionParams()
    )
    if params.generate_response_code == 202:
        return None
    if not 400 <= params.generate_response_code <= 599:
        raise Invalid("provider.params.generateResponseCode must be 202, or from 400 to 599")
    return Answer(params.generate_response_code, f"{params.error_message}\n")
