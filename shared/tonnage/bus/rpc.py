"""Request and reply between services, as JSON that the NATS CLI can read and write."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Generic, TypeVar
from uuid import uuid4

import msgspec
import nats.micro
import structlog
from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import NoRespondersError
from nats.micro.request import ERROR_CODE_HEADER, Request
from opentelemetry.trace import SpanKind

from tonnage.model.errors import Invalid
from tonnage.model.message import Message
from tonnage.runtime.cancellation import cancellable
from tonnage.runtime.tracing import child_span, join, trace_headers

T = TypeVar("T")
log = structlog.get_logger()

# For each endpoint, so that a flood of checks cannot keep out a commit.
_MAX_REQUESTS = 4096
_MAX_BYTES = 32 << 20
_HEADER_BYTES = 4096
# On the 503 that stands for `WrongReplica`.
_WRONG_REPLICA_HEADER = "Tonnage-Wrong-Replica"


class Unavailable(Exception):
    """The request was not carried out, or it is not known whether it was."""


class WrongReplica(Unavailable):
    """This replica cannot answer, but another one may. NATS picks a replica at random, so ask again."""


class Failure(Message, frozen=True):
    """The body of an error reply."""

    error: str


@dataclass(frozen=True, slots=True)
class Endpoint(Generic[T]):
    """The type of one subject's requests, and the function that answers them."""

    request: type[T]
    handler: Callable[[T], Awaitable[Message]]


@dataclass(slots=True)
class _InProgress:
    requests: int = 0
    size: int = 0


class SerialQueue:
    """A bounded queue for answers that take long to compute.

    They are computed one at a time, and the event loop runs its other work between any two.
    """

    def __init__(self, limit: int, refusal: str) -> None:
        self._limit, self._refusal = limit, refusal
        self._lock = asyncio.Lock()
        self._in_progress = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Run the block after those that came earlier, or raise `Unavailable` if too many are waiting."""
        if self._in_progress >= self._limit:
            raise Unavailable(self._refusal)
        self._in_progress += 1
        try:
            async with self._lock:
                await asyncio.sleep(0)
                yield
        finally:
            self._in_progress -= 1


async def call(client: Client, subject: str, request: object, reply: type[T], timeout: float) -> T:
    """Send a request, and return the reply decoded as `reply`.

    Raises `Invalid` if the service finds fault with the request, and `Unavailable` for any other failure.
    """
    if not client.is_connected:
        raise Unavailable("NATS is not connected")
    payload = _encode(client, request)
    try:
        with cancellable(), child_span(subject):
            answer = await client.request(subject, payload, timeout, headers=trace_headers() or None)
        code = (answer.headers or {}).get(ERROR_CODE_HEADER)
        if code is None:
            return msgspec.json.decode(answer.data, type=reply)
        error = msgspec.json.decode(answer.data, type=Failure).error
    except NoRespondersError as failure:
        raise Unavailable(f"nothing is answering {subject}") from failure
    except (NatsError, TimeoutError, ValueError, RecursionError) as failure:
        raise Unavailable(f"{subject} failed: {failure}") from failure
    if _WRONG_REPLICA_HEADER in (answer.headers or {}):
        raise WrongReplica(error)
    raise Invalid(error) if code == "400" else Unavailable(error)


async def serve(
    client: Client,
    name: str,
    endpoints: Mapping[str, Endpoint[Any]],
    on_ready: Callable[[], object],
    *,
    alone: bool = False,
) -> None:
    """Answer requests until cancelled, or until a handler fails unexpectedly.

    Closing `client` unsubscribes. A service that answers `alone` shares no queue group. In a shared one, a
    predecessor that has lost power would be sent half of the requests for as long as NATS takes to miss it,
    which is minutes.
    """
    group, serving = asyncio.TaskGroup(), True

    def receiver(endpoint: Endpoint[Any]) -> Callable[[Request], Awaitable[None]]:
        in_progress = _InProgress()

        async def receive(request: Request) -> None:
            if in_progress.requests >= _MAX_REQUESTS or in_progress.size >= _MAX_BYTES:
                await _refuse(request, "503", f"{name} is overloaded")
            elif serving:
                in_progress.requests += 1
                in_progress.size += len(request.data)
                group.create_task(_answer(client, endpoint, request, in_progress))

        return receive

    async with group:
        try:
            handlers = {subject: receiver(endpoint) for subject, endpoint in endpoints.items()}
            await _subscribe(client, name, handlers, uuid4().hex if alone else None)
            on_ready()
            await asyncio.get_running_loop().create_future()
        finally:
            serving = False


async def _subscribe(
    client: Client, name: str, handlers: Mapping[str, Callable[[Request], Awaitable[None]]], queue: str | None
) -> None:
    try:
        with cancellable():
            service = await nats.micro.add_service(client, name=name, version=version("tonnage"))
        for subject, handler in handlers.items():
            await service.add_endpoint(
                name=subject.rpartition(".")[2], subject=subject, handler=handler, queue_group=queue
            )
        with cancellable():
            await client.flush()
    except NatsError as error:
        raise Unavailable(f"cannot subscribe: {error}") from error


async def _answer(
    client: Client, endpoint: Endpoint[Any], request: Request, in_progress: _InProgress
) -> None:
    join(request.headers or {})
    try:
        try:
            message = msgspec.json.decode(request.data or b"{}", type=endpoint.request)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"invalid request: {error}") from error
        with child_span(request.subject, kind=SpanKind.SERVER):
            reply = _encode(client, await endpoint.handler(message))
    except Invalid as error:
        await _refuse(request, "400", str(error))
    except WrongReplica as error:
        await _refuse(request, "503", str(error), {_WRONG_REPLICA_HEADER: "true"})
    except Unavailable as error:
        await _refuse(request, "503", str(error))
    else:
        await _send(request.respond(reply))
    finally:
        in_progress.requests -= 1
        in_progress.size -= len(request.data)


def _encode(client: Client, message: object) -> bytes:
    payload = msgspec.json.encode(message)
    # The server counts the headers too, and drops a connection that passes its limit.
    if len(payload) > client.max_payload - _HEADER_BYTES:
        raise Invalid(f"a message of {len(payload)} bytes is more than NATS will carry")
    return payload


async def _refuse(request: Request, code: str, error: str, headers: dict[str, str] | None = None) -> None:
    # The detail may quote the caller, so it goes in the body and not in a header.
    summary = "invalid request" if code == "400" else "unavailable"
    await _send(request.respond_error(code, summary, msgspec.json.encode(Failure(error[:1000])), headers))


async def _send(reply: Awaitable[None]) -> None:
    try:
        await reply
    except (NatsError, ValueError) as error:
        log.warning("reply not sent", error=str(error))
