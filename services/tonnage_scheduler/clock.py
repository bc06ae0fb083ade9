"""The scheduler's two clocks."""

import asyncio

from tonnage.runtime.clock import utc_now


def loop_time() -> float:
    """Return the event loop's monotonic time, in seconds."""
    return asyncio.get_running_loop().time()


def unix_time() -> float:
    """Return the wall clock, which is what the times in Kubernetes' objects can be compared with."""
    return utc_now().timestamp()
