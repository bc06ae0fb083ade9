"""Keeps a caller from starting more work than its share, by asking and hanging up again and again."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def to_its_end(work: Awaitable[T]) -> T:
    """Wait for work that cannot be stopped, such as a thread's or the scheduler's, even if cancelled.

    Any lock or turn that the handler has is then held for as long as the work really takes.
    """
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
