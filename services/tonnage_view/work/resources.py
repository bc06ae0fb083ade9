"""Puts callers' questions to the scheduler and the writer, within the namespace that they may see."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeVar

import structlog
from aiohttp import web
from msgspec import Meta, Struct
from msgspec.structs import replace

from tonnage.api import subjects
from tonnage.api.explain import Explanation
from tonnage.api.place import Place, Placement
from tonnage.api.queue import TIMEOUT_SECONDS, QueuePage
from tonnage.bus import rpc
from tonnage.inquiry.asking import explain_pod, read_queue_page
from tonnage.inquiry.ledger_query import read_ledger
from tonnage.inquiry.workload_pods import NoSuchWork, find_pod
from tonnage.runtime.http import json_response, read_json
from tonnage.views.audience import Audience
from tonnage.views.quota import QuotaReport, quota_report
from tonnage_view.hang_ups import to_its_end
from tonnage_view.routing import Failure, Route, read_query
from tonnage_view.sources import Sources
from tonnage_view.work.tenant_turns import TenantTurns

T = TypeVar("T")
Named = TypeVar("Named", Explanation, Placement, QueuePage)
log = structlog.get_logger()


class _Waiting(Struct):
    cursor: Annotated[str, Meta(max_length=1024)] = ""


class _Explained(Struct):
    kind: Literal["", "pod", "job", "deployment", "statefulset", "gang"] = ""


def routes(sources: Sources) -> list[Route]:
    """Return the routes of `quotas`, `waiting`, `explanations` and `placements`."""
    work = _Work(sources)
    return [
        Route("quotas", work.quotas),
        Route("waiting", work.waiting),
        Route("explanations", work.explanation, named=True, needs_namespace=True),
        Route("placements", work.placement, method="POST"),
    ]


@dataclass(frozen=True)
class _Work:
    sources: Sources
    turns: TenantTurns = field(default_factory=TenantTurns)

    async def quotas(self, _request: web.Request, audience: Audience) -> web.StreamResponse:
        async def ask(_tenant: str) -> QuotaReport:
            return quota_report(await read_ledger(self.sources.nats, namespace=audience.namespace))

        return json_response(await self._in_turn(audience, ask))

    async def waiting(self, request: web.Request, audience: Audience) -> web.StreamResponse:
        cursor = read_query(request, _Waiting).cursor

        async def ask(tenant: str) -> QueuePage:
            return _made_for(
                tenant, await read_queue_page(self.sources.nats, audience.namespace, cursor, tenant)
            )

        return json_response(await self._in_turn(audience, ask))

    async def explanation(self, request: web.Request, audience: Audience) -> web.StreamResponse:
        kind = read_query(request, _Explained).kind.removeprefix("pod")

        async def ask(tenant: str) -> Explanation:
            try:
                pod, summary = await find_pod(
                    self.sources.kube, audience.namespace, kind, request.match_info["name"]
                )
            except NoSuchWork as error:
                raise Failure(404, str(error)) from error
            return replace(
                _made_for(tenant, await explain_pod(self.sources.nats, pod, tenant)), workload=summary
            )

        return json_response(await self._in_turn(audience, ask))

    async def placement(self, request: web.Request, audience: Audience) -> web.StreamResponse:
        asked = await read_json(request, Place)
        meta = asked.pod.metadata
        pod = replace(asked.pod, metadata=replace(meta, namespace=audience.namespace or meta.namespace))

        async def ask(tenant: str) -> Placement:
            question = Place(pod, asked.nodes, tenant)
            answer = await rpc.call(
                self.sources.nats, subjects.PLACE, question, Placement, TIMEOUT_SECONDS + 5
            )
            return _made_for(tenant, answer)

        return json_response(await self._in_turn(audience, ask))

    async def _in_turn(self, audience: Audience, ask: Callable[[str], Awaitable[T]]) -> T:
        """Return what `ask` returns. It is given the tenant's namespace, or "" for a caller who sees all."""
        if audience.sees_all:
            return await ask("")
        async with self.turns.turn(audience.namespace):
            try:
                return await to_its_end(ask(audience.namespace))
            except rpc.Unavailable as error:
                # The cause may quote anything that a service was working on.
                log.warning("a tenant's question failed", namespace=audience.namespace, error=str(error))
                raise Failure(503, "the scheduler or the ledger did not answer; try again soon") from error


def _made_for(tenant: str, answer: Named) -> Named:
    """Return the answer, unless it is from a scheduler that is too old to leave out others' names."""
    if answer.tenant != tenant:
        raise Failure(503, "the scheduler cannot answer tenants until it has been upgraded")
    return answer
