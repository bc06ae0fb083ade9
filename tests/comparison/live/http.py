"""JSON over HTTP with deadlines, and waiting on a condition."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Any, TypeVar

import aiohttp
import msgspec

T = TypeVar("T")
DEADLINE = 45


class Trouble(Exception):
    """A case could not be run to its end."""


@dataclass(frozen=True)
class Endpoint:
    session: aiohttp.ClientSession
    url: str
    tls: SSLContext | bool = True
    headers: dict[str, str] = field(default_factory=dict)

    async def raw(
        self, method: str, path: str, body: object = None, *, accept: tuple[int, ...] = ()
    ) -> bytes:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            async with self.session.request(
                method,
                self.url + path,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": kind, "Accept-Encoding": "identity", **self.headers},
                ssl=self.tls,
                timeout=aiohttp.ClientTimeout(total=DEADLINE),
            ) as response:
                content = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Trouble(f"{method} {self.url}{path}: {error!r}") from error
        if not response.ok and response.status not in accept:
            raise Trouble(f"{method} {self.url}{path}: HTTP {response.status} {content[:400]!r}")
        return content

    async def call(self, method: str, path: str, body: object = None) -> Any:
        return msgspec.json.decode(await self.raw(method, path, body))


async def until(what: str, check: Callable[[], Awaitable[T | None]], pause: float = 0.1) -> T:
    """The first answer that is neither None nor False."""
    try:
        async with asyncio.timeout(DEADLINE):
            while (answer := await check()) is None or answer is False:  # noqa: ASYNC110 (there is no event)
                await asyncio.sleep(pause)
            return answer
    except TimeoutError:
        raise Trouble(f"waited {DEADLINE} s in vain for {what}") from None
