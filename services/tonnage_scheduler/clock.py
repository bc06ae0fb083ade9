"""The clock on which the scheduler measures deadlines and backoffs."""

import asyncio


def loop_time() -> float:
    """Return the event loop's monotonic time, in seconds."""
    return asyncio.get_running_loop().time()
