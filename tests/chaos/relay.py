"""Stands for a Service: passes each connection to the first loopback port that takes it."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress

from tonnage_cli.stack.ports import LOOPBACK


class Relay:
    def __init__(self, targets):
        self._targets = targets
        self._ends = set()

    @contextmanager
    def cut(self):
        targets, self._targets = self._targets, []
        for end in self._ends:
            end.transport.abort()
        try:
            yield
        finally:
            self._targets = targets

    async def accept(self, reader, writer):
        for port in self._targets:
            with suppress(OSError):
                far_reader, far_writer = await asyncio.open_connection(LOOPBACK, port)
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
                break
        writer.close()

    async def _copy(self, reader, writer):
        self._ends.add(writer)
        try:
            with suppress(OSError, RuntimeError):
                while data := await reader.read(1 << 16):
                    writer.write(data)
                    await writer.drain()
        finally:
            self._ends.remove(writer)
            writer.close()


@asynccontextmanager
async def relay(port, targets):
    made = Relay(targets)
    server = await asyncio.start_server(made.accept, LOOPBACK, port)
    try:
        yield made
    finally:
        server.close()
        with made.cut():
            await asyncio.sleep(0.05)
