"""The token bucket in front of the Kubernetes API."""

import asyncio

from aiolimiter import AsyncLimiter

from tonnage.runtime import metrics

_MAX_RETRY_AFTER = 300


class Limiter:
    """A token bucket in which urgent requests go ahead of background ones."""

    def __init__(self, qps: float, burst: int, within: "Limiter | None" = None) -> None:
        self.qps = qps
        self.burst = burst
        self._within = within
        self._bucket = AsyncLimiter(burst, burst / qps)
        self._background_gate = asyncio.Lock()
        self._quiet_until = 0.0

    def lowered(self, qps: float, burst: int) -> "Limiter":
        """Return a limiter that applies as well as this one. It cannot raise a figure, and 0 keeps one."""
        lower = min(qps or self.qps, self.qps), min(burst or self.burst, self.burst)
        return self if lower == (self.qps, self.burst) else Limiter(*lower, within=self)

    def back_off(self, seconds: float) -> None:
        """Hold back background requests for the pause that the server asked for.

        The pause lasts even after the request that was told of it has given up.
        """
        until = asyncio.get_running_loop().time() + min(seconds, _MAX_RETRY_AFTER)
        self._quiet_until = max(self._quiet_until, until)
        if self._within is not None:
            self._within.back_off(seconds)

    async def take(self, *, background: bool = False) -> None:
        """Wait until one more request may be sent."""
        with metrics.timed(metrics.RATE_LIMITER_WAIT, priority="background" if background else "urgent"):
            await self._take(background)

    async def _take(self, background: bool) -> None:
        if background:
            # Background calls join the bucket's queue one by one, so urgent ones wait behind one at most.
            async with self._background_gate:
                if (pause := self._quiet_until - asyncio.get_running_loop().time()) > 0:
                    await asyncio.sleep(pause)
                await self._bucket.acquire()
        else:
            await self._bucket.acquire()
        if self._within is not None:
            await self._within._take(background)
