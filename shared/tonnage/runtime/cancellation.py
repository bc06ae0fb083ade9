"""Works around Python 3.11's `asyncio.wait_for`, which drops a cancellation that arrives with its result."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def cancellable() -> Iterator[None]:
    """Raise `CancelledError` on leaving the block if the task was cancelled inside it.

    Wrap calls into a library that uses `wait_for`. They could otherwise keep a loop running through shutdown.
    """
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        yield
    finally:
        if task is not None and task.cancelling() > before:
            raise asyncio.CancelledError
