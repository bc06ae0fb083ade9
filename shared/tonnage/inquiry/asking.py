"""Puts a question to the scheduler replica that kube-scheduler calls."""

from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api.defrag import Defragment
from tonnage.api.explain import Explain
from tonnage.api.queue import ListQueue
from tonnage.bus import rpc

T = TypeVar("T")

# NATS picks a replica at random, and one of them knows which nodes kube-scheduler offered.
_TRIES = 20


async def ask_scheduler(
    client: Client, subject: str, request: Explain | ListQueue | Defragment, reply: type[T], timeout: float
) -> T:
    """Return the reply of the replica that knows kube-scheduler's offers, or of any if none does."""
    for _ in range(_TRIES):
        with suppress(rpc.WrongReplica):
            return await rpc.call(client, subject, replace(request, need_offer=True), reply, timeout)
    return await rpc.call(client, subject, request, reply, timeout)
