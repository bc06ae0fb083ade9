"""Runs long, pure work a step at a time, so that no request waits long for it."""

import asyncio
from typing import TypeVar

from tonnage.model.steps import Steps

T = TypeVar("T")


async def run_steps(steps: Steps[T]) -> T:
    """Run the steps to their end and return their result, letting other tasks run after each step."""
    try:
        while True:
            next(steps)
            await asyncio.sleep(0)
    except StopIteration as end:
        result: T = end.value
        return result
