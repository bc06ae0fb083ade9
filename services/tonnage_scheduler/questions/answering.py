"""Runs the work behind an answer, so that neither its length nor a fault in it can harm scheduling."""

import asyncio
from typing import TypeVar

import structlog

from tonnage.bus.rpc import SerialQueue, Unavailable
from tonnage.model.steps import Steps
from tonnage.runtime.steps import run_steps

T = TypeVar("T")
log = structlog.get_logger()


async def run_in_turn(steps: Steps[T], serial: SerialQueue, seconds: float, task: str) -> T:
    """Run the steps after those of earlier questions. `task` completes "the scheduler failed to ..."."""
    try:
        async with asyncio.timeout(seconds), serial.turn():
            return await run_safely(steps, task)
    except TimeoutError:
        raise Unavailable(f"the scheduler was too busy to {task} in {seconds} s") from None


async def run_safely(steps: Steps[T], task: str) -> T:
    """Run the steps, and raise `Unavailable` for any fault in them."""
    try:
        return await run_steps(steps)
    except Exception as error:
        # A question changes nothing, so a fault here is no reason to stop scheduling.
        log.exception("question failed", task=task)
        raise Unavailable(f"the scheduler failed to {task}: {error!r}") from error
