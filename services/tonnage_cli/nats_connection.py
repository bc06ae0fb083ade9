"""A command's connection to NATS, which fails at once and says why."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from nats.aio.client import Client
from nats.errors import Error as NatsError
from nats.errors import SlowConsumerError

from tonnage.bus import rpc
from tonnage.model.errors import Invalid
from tonnage.runtime.cancellation import cancellable
from tonnage_cli.errors import CommandError

_CONNECT_SECONDS = 4


@dataclass(frozen=True)
class Address:
    """Where a NATS server is, and how to log in."""

    url: str = field(repr=False)
    user: str = ""
    password: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    # Where `url` is the near end of a tunnel: the name to verify, and how to tell a person what was dialled.
    host: str = ""
    label: str = ""

    def __str__(self) -> str:
        return self.label or self.url.rpartition("@")[2]


@asynccontextmanager
async def connected(address: Address, detail: Callable[[], str] = str) -> AsyncIterator[Client]:
    """Yield a NATS client. A lost connection or a denied request ends the block with a `CommandError`.

    If connecting fails, `detail` is asked for a better cause, such as a port-forward's error.
    """
    client, causes = Client(), list[str]()
    interrupt: asyncio.Timeout | None = None

    def fail(cause: str) -> None:
        if not causes:
            causes.append(cause)
            if interrupt is not None:
                interrupt.reschedule(0)

    async def on_error(error: Exception) -> None:
        # A denied request is only reported here, and would otherwise wait for its timeout.
        if not isinstance(error, SlowConsumerError):
            fail(_describe(error))

    async def on_closed() -> None:
        fail(_describe(client.last_error) if client.last_error else "the connection was lost")

    try:
        try:
            async with asyncio.timeout(3 * _CONNECT_SECONDS):
                with cancellable():
                    await client.connect(
                        address.url,
                        name="tonnage-cli",
                        user=address.user or None,
                        password=address.password or None,
                        tls=address.tls,
                        tls_hostname=address.host or None,
                        allow_reconnect=False,
                        max_reconnect_attempts=1,
                        reconnect_time_wait=0,
                        connect_timeout=_CONNECT_SECONDS,
                        ping_interval=5,
                        error_cb=on_error,
                        closed_cb=on_closed,
                    )
        except (NatsError, OSError, ValueError) as error:
            cause = detail() or (causes[0] if causes else _describe(error))
            raise CommandError(f"cannot reach NATS at {address}: {cause}") from error
        causes.clear()
        try:
            async with asyncio.timeout(None) as interrupt:
                try:
                    yield client
                finally:
                    interrupt = None
        except (Invalid, rpc.Unavailable, NatsError, TimeoutError) as error:
            if causes or isinstance(error, NatsError | TimeoutError):
                raise CommandError(
                    f"NATS at {address}: {causes[0] if causes else _describe(error)}"
                ) from error
            raise CommandError(str(error)) from error
    finally:
        if client.is_connected:
            with suppress(NatsError, OSError), cancellable():
                await asyncio.wait_for(client.close(), 2)


def _describe(error: Exception) -> str:
    return (
        "it did not answer in time" if isinstance(error, TimeoutError) else str(error).removeprefix("nats: ")
    )
