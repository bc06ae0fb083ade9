"""The loop that each part of failover runs in."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from tonnage.kube.client import KubeError

log = structlog.get_logger()


async def repeat(what: str, one_round: Callable[[], Awaitable[None]], pause: float) -> None:
    """Call `one_round` until cancelled, with a pause after each call.

    A round that the API server fails is logged once, and the next round starts from what is true then.
    """
    last_error = ""
    while True:
        try:
            await one_round()
            last_error = ""
        except KubeError as error:
            if str(error) != last_error:
                last_error = str(error)
                log.warning(f"cannot {what}", error=last_error)
        await asyncio.sleep(pause)
