"""Runs long, pure work a step at a time, so that no filter waits for it."""

import asyncio
from typing import TypeVar

from tonnage.model.steps import Steps

T = TypeVar("T")


async def finish(steps: Steps[T]) -> T:
    try:
        while True:
            next(steps)
            await asyncio.sleep(0)
    except StopIteration as end:
        result: T = end.value
        return result
