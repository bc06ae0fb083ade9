"""Sends requests to the accounting service."""

from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.accounting import (
    Check,
    Commit,
    Earmark,
    Move,
    Release,
    ReleaseGang,
    Reply,
    Request,
    Reserve,
    ReserveGang,
)
from tonnage.api.gang_parts import GangPart
from tonnage.bus.rpc import call

SUBJECTS: dict[type[Request | GangPart], str] = {
    Reserve: subjects.RESERVE,
    Commit: subjects.COMMIT,
    Release: subjects.RELEASE,
    Move: subjects.MOVE,
    Check: subjects.CHECK,
    ReserveGang: subjects.RESERVE_GANG,
    GangPart: subjects.GANG_PART,
    ReleaseGang: subjects.RELEASE_GANG,
    Earmark: subjects.EARMARK,
}


async def ask(client: Client, request: Request | GangPart, timeout: float) -> Reply:
    """Send a request to the ledger's writer on the subject for its type, and return the reply."""
    return await call(client, SUBJECTS[type(request)], request, Reply, timeout)
