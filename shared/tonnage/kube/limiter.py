"""The token bucket in front of the Kubernetes API."""

import asyncio

from aiolimiter import AsyncLimiter

from tonnage.runtime import metrics

_MAX_RETRY_AFTER = 300


class Limiter:
    def __init__(self, qps: float, burst: int, within: "Limiter | None" = None) -> None:
        self.qps = qps
        self.burst = burst
        self._within = within
        self._bucket = AsyncLimiter(burst, burst / qps)
        self._background_gate = asyncio.Lock()
        self._quiet_until = 0.0

    def lowered(self, qps: float, burst: int) -> "Limiter":
        """A limit that applies as well as this one, so it can never raise it. 0 leaves a figure as it is."""
        lower = min(qps or self.qps, self.qps), min(burst or self.burst, self.burst)
        return self if lower == (self.qps, self.burst) else Limiter(*lower, within=self)

    def back_off(self, seconds: float) -> None:
        """The server asked for a pause. Background work observes it even after that request has given up."""
        until = asyncio.get_running_loop().time() + min(seconds, _MAX_RETRY_AFTER)
        self._quiet_until = max(self._quiet_until, until)
        if self._within is not None:
            self._within.back_off(seconds)

    async def take(self, *, background: bool = False) -> None:
        with metrics.timed(metrics.RATE_LIMITER_WAIT, priority="background" if background else "urgent"):
            await self._take(background)

    async def _take(self, background: bool) -> None:
        if background:
            # It joins the bucket's queue in single file, so urgent calls wait behind one at most.
            async with self._background_gate:
                if (pause := self._quiet_until - asyncio.get_running_loop().time()) > 0:
                    await asyncio.sleep(pause)
                await self._bucket.acquire()
        else:
            await self._bucket.acquire()
        if self._within is not None:
            await self._within._take(background)
