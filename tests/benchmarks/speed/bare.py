"""The bare loop: takes a request, puts it in the next fenced append, and replies. It decides nothing."""

import asyncio
import sys
from pathlib import Path
from uuid import uuid4

import nats
import uvloop

from tonnage_cli.stack import credentials
from tonnage_cli.stack.layout import Stack

SUBJECT = "bench.bare"
_STREAM, _APPEND = "BENCH_JOURNAL", "bench.journal"


async def _serve(stack, url):
    client = await nats.connect(credentials.with_nats_login(stack, url))
    stream, waiting, wake = client.jetstream(), [], asyncio.Event()
    info = await stream.add_stream(name=_STREAM, subjects=[_APPEND], max_msgs=10_000, max_bytes=64 << 20)

    async def receive(request):
        waiting.append(request)
        wake.set()

    await client.subscribe(SUBJECT, cb=receive)
    fence = {"Nats-Expected-Last-Sequence": str(info.state.last_seq)}
    while True:
        await wake.wait()
        wake.clear()
        batch, waiting[:] = waiting[:], []
        payload = b"\n".join(request.data for request in batch)
        ack = await stream.publish(_APPEND, payload, headers=fence | {"Nats-Msg-Id": uuid4().hex})
        fence = {f"Nats-Expected-Last-{name}": str(ack.seq) for name in ("Sequence", "Subject-Sequence")}
        for request in batch:
            await request.respond(b"{}")


if __name__ == "__main__":
    uvloop.run(_serve(Stack(Path(sys.argv[1])), sys.argv[2]))
