"""Calls that may take long, or never return, kept off the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T], name: str | None = None) -> T:
    """Run `function` in a daemon thread, and return its result.

    Unlike `asyncio.to_thread`, this never makes shutdown wait. The function runs even if its caller gives up.
    """
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, name=name, daemon=True).start()
    return await asyncio.wrap_future(result)
