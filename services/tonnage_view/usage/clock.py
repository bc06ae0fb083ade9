"""The two clocks of the recorder: this process's monotonic one, and the API server's."""

import time

from tonnage.kube.client import Kube


class Clock:
    """Local time, and how far the API server's is ahead of it, in milliseconds.

    All replicas take the date from the API server, so their nodes' clocks need not agree.
    """

    def __init__(self) -> None:
        self.is_set = False
        self.offset = time.time_ns() // 10**6 - self.now()

    def now(self) -> int:
        """Return the local time."""
        return time.monotonic_ns() // 10**6

    async def set(self, kube: Kube) -> None:
        """Move the offset as little as makes it agree with the API server, which tells whole seconds."""
        asked = self.now()
        second = 1000 * await kube.server_time()
        self.offset = min(max(self.offset, second - self.now()), second + 999 - asked)
        self.is_set = True
