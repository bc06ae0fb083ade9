"""nats-py's client, with fewer turns of the event loop between a request and its reply.

nats-py passes each message to another task to be written, and each reply through two more. Every filter call
waits for such a round trip. The overrides reach into nats-py's private parts, and have tests on a server.
"""

import asyncio
from contextlib import suppress
from secrets import token_hex
from typing import Any

from nats import errors
from nats.aio.client import Client
from nats.aio.msg import Msg


class DirectClient(Client):
    """A client that writes without its flusher task, and hands a reply straight to the task that asked."""

    def __init__(self) -> None:
        super().__init__()
        self._replies_sid = 0
        self._has_written_this_turn = False

    async def _flush_pending(self, force_flush: bool = False) -> None:
        """Write a turn's first message at once, and its others together at the next turn."""
        if force_flush or not self.is_connected:
            await super()._flush_pending(force_flush)
        elif not self._has_written_this_turn:
            self._write_pending()
            self._has_written_this_turn = True
            asyncio.get_running_loop().call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._has_written_this_turn = False
        self._write_pending()

    def _write_pending(self) -> None:
        if self._pending and self._transport is not None and self.is_connected:
            messages, self._pending, self._pending_data_size = self._pending, [], 0
            # uvloop raises this if the socket has just closed. The reading task notices that, and reconnects.
            with suppress(RuntimeError):
                self._transport.write(b"".join(messages))

    async def _init_request_sub(self) -> None:
        self._replies_sid = self._sid + 1
        await super()._init_request_sub()

    async def _request_new_style(
        self, subject: str, payload: bytes, timeout: float = 1, headers: dict[str, Any] | None = None
    ) -> Msg:
        if not self._resp_sub_prefix:
            await self._init_request_sub()
        loop, inbox = asyncio.get_running_loop(), (self._resp_sub_prefix or b"").decode() + token_hex(12)
        reply: asyncio.Future[Msg] = loop.create_future()
        await self.publish(subject, payload, inbox, headers)
        self._resp_map[inbox], deadline = reply, loop.call_later(timeout, _time_out, reply)
        try:
            return await reply
        finally:
            deadline.cancel()
            self._resp_map.pop(inbox, None)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if sid != self._replies_sid:
            await super()._process_msg(sid, subject, reply, data, headers)
            return
        message = self._build_message(sid, subject, reply, data, await self._process_headers(headers))
        if (awaited := self._resp_map.get(message.subject)) is not None and not awaited.done():
            awaited.set_result(message)


def _time_out(reply: asyncio.Future[Msg]) -> None:
    if not reply.done():
        reply.set_exception(errors.TimeoutError())
