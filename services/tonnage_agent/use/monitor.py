"""Samples the node's slices every few seconds, and gives HAMi-core its feedback."""

import asyncio
import time
from collections.abc import Callable, Mapping

import structlog

from tonnage.model.devices import Card
from tonnage.model.objects import Pod
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.cards.card_use import CardUse, UseSource
from tonnage_agent.use.cache_format import Cache, Untrusted
from tonnage_agent.use.caches import Caches
from tonnage_agent.use.feedback import decide
from tonnage_agent.use.holders import HolderReader
from tonnage_agent.use.measuring import competing, measure
from tonnage_agent.use.slice_histories import SliceHistories

log = structlog.get_logger()


class UseMonitor:
    """Runs the rounds, and keeps their results for the metrics and the reports."""

    def __init__(
        self,
        settings: AgentSettings,
        source: UseSource,
        caches: Caches,
        holders: HolderReader,
        pods: Callable[[], Mapping[str, Pod] | None],
        cards: Callable[[], Mapping[str, Card]],
    ) -> None:
        self._settings = settings
        self._source = source
        self._caches = caches
        self._holders = holders
        self._pods = pods
        self._cards = cards
        self._last_round = time.time()
        # By container, the Unix time at which its pause began.
        self._paused: dict[str, float] = {}
        self._untrusted: set[str] = set()
        self.slices = SliceHistories(settings.idle_seconds)
        self.cards: list[tuple[Card, CardUse]] = []

    async def run(self) -> None:
        """Make a round every `sampleSeconds` until cancelled, and then release every container."""
        try:
            # While this agent stood by, the one before may have paused a container and then been killed.
            await self._caches.release_all()
            while True:
                try:
                    await self.round()
                except Exception:
                    # A fault in measuring must neither end allocation nor leave a container paused.
                    log.exception("cannot measure use")
                    await self._stop_measuring(close=False)
                await asyncio.sleep(self._settings.sample_seconds)
        finally:
            await self._stop_measuring(close=True)

    async def round(self) -> None:
        """Sample every slice, and tell each container whether it is paused and whether it is limited."""
        pods, cards, started = dict(self._pods() or {}), self._cards(), time.time()
        holders = [holder for pod in pods.values() for holder in self._holders.read(pod, cards)]
        await self._caches.refresh()
        uses = await self._source.use(list(cards))
        read = await asyncio.gather(*map(self._caches.read, holders))
        caches = {holder.key: cache for holder, cache in zip(holders, read, strict=True)}
        self._log_untrusted(caches)
        samples = measure(holders, caches, uses, self._last_round, counting_down=self._settings.feedback)
        self.slices.add(samples, self._paused, time.monotonic())
        self.cards = [(cards[card], use) for card, use in uses.items()]
        self._last_round = started
        if self._settings.feedback:
            feedback = decide(holders, competing(samples))
            self._paused = {
                key: self._paused.get(key, started) for key, told in feedback.items() if told.paused
            }
            # A container whose file cannot be believed is released instead, in case it has a second one.
            believed = {key: told for key, told in feedback.items() if key not in self._untrusted}
            await self._caches.tell(believed, {uid for uid, pod in pods.items() if pod.ended})

    async def _stop_measuring(self, *, close: bool) -> None:
        self.slices.add((), {}, time.monotonic())
        self.cards, self._paused = [], {}
        if self._settings.feedback:
            await self._caches.release_all(close=close)

    def _log_untrusted(self, caches: Mapping[str, Cache | Untrusted | None]) -> None:
        untrusted = {key: cache for key, cache in caches.items() if isinstance(cache, Untrusted)}
        for key in untrusted.keys() - self._untrusted:
            log.warning("a container's cache file is ignored", folder=key, reason=str(untrusted[key]))
        self._untrusted = set(untrusted)
