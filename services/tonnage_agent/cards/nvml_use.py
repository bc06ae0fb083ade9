"""Reads from NVML what each card, and each process on it, uses."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import pynvml
import structlog

from tonnage_agent.cards.blocking_calls import BlockingCalls
from tonnage_agent.cards.card_use import CardUse, ProcessUse
from tonnage_agent.cards.nvml import optional
from tonnage_agent.cards.process_pods import pod_of_process, sees_host_processes

log = structlog.get_logger()

# Far less than a scan has, because paused containers wait for the round to end.
_SECONDS = 3


class NvmlUse:
    """The `UseSource` for real cards. NVML must have been started, as the first scan does."""

    def __init__(self, proc: Path = Path("/proc"), seconds: float = _SECONDS) -> None:
        self._proc = proc
        self._calls = BlockingCalls(seconds)
        # By card: when it was last read, in the driver's microseconds, and its processes' pods then.
        self._read_at: dict[str, int] = {}
        self._pods: dict[str, dict[int, str | None]] = {}
        self._failing: set[str] = set()

    async def use(self, cards: Collection[str]) -> Mapping[str, CardUse]:
        """Return the use of those of `cards` that answer in time."""
        answers = await asyncio.gather(*map(self._attempt, cards))
        return {card: answer for card, answer in zip(cards, answers, strict=True) if answer is not None}

    async def _attempt(self, card: str) -> CardUse | None:
        try:
            answer = await self._calls.call(card, partial(self._read, card))
        except (pynvml.NVMLError, OSError) as error:
            if card not in self._failing:
                log.warning("a card's use cannot be read", card=card, error=str(error))
            self._failing.add(card)
            return None
        self._failing.discard(card)
        return answer

    def _read(self, card: str) -> CardUse:
        handle, now = pynvml.nvmlDeviceGetHandleByUUID(card), time.time_ns() // 1000
        since = min(self._read_at.get(card, now - 1_000_000), now)
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        detailed = optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
        # The rates cover at most a second. The samples, where there are any, cover the whole time.
        rates = optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        history = _recent(_card_samples, handle, since)
        samples = _recent(pynvml.nvmlDeviceGetProcessUtilization, handle, since)
        listed = _memory_by_process(handle)
        processes = self._processes(card, listed or {}, samples)
        signs = [*history, *_video_rates(handle), *(process.busy for process in processes)]
        self._read_at[card] = now
        return CardUse(
            memory=memory.used if memory else None,
            reserved=detailed.reserved if detailed else 0,
            cores=min(fmean(history or [rates.gpu]), 100) if rates else None,
            memory_bus=rates.memory if rates else None,
            busy=any(signs) or (bool(rates.gpu or rates.memory) if rates else None),
            processes=processes,
            lists_all=listed is not None and sees_host_processes(self._proc),
        )

    def _processes(
        self, card: str, memory: Mapping[int, int | None], samples: list[Any]
    ) -> tuple[ProcessUse, ...]:
        by_pid: defaultdict[int, list[Any]] = defaultdict(list)
        for sample in samples:
            # Some drivers fill the rest of the buffer with zeros.
            if sample.pid:
                by_pid[sample.pid].append(sample)
        self._pods[card] = pods = {pid: self._pod_of(card, pid) for pid in (*memory, *by_pid)}
        return tuple(
            ProcessUse(
                pod,
                memory.get(pid, 0),
                cores=min(fmean([each.smUtil for each in by_pid[pid]] or [0]), 100),
                busy=any(each.smUtil or each.memUtil or each.encUtil or each.decUtil for each in by_pid[pid]),
            )
            for pid, pod in pods.items()
        )

    def _pod_of(self, card: str, pid: int) -> str | None:
        try:
            return pod_of_process(self._proc, pid)
        except OSError:  # A process that has just ended still has samples.
            return self._pods.get(card, {}).get(pid)


def _recent(read: Callable[[Any, int], list[Any]], handle: Any, since: int) -> list[Any]:
    """Return the samples since a time. A driver with none fails in one of several ways.

    No slice is taken for idle for lack of samples alone: the card must be idle, or explained by others'.
    """
    try:
        return read(handle, since)
    except pynvml.NVMLError:
        return []


def _card_samples(handle: Any, since: int) -> list[int]:
    _, samples = pynvml.nvmlDeviceGetSamples(handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES, since)
    return [sample.sampleValue.uiVal for sample in samples]


def _video_rates(handle: Any) -> list[int]:
    engines = pynvml.nvmlDeviceGetEncoderUtilization, pynvml.nvmlDeviceGetDecoderUtilization
    return [answer[0] for engine in engines if (answer := optional(engine, handle))]


def _memory_by_process(handle: Any) -> dict[int, int | None] | None:
    """Return each process's bytes, or None if the driver lists none. One may both compute and draw."""
    # Under the plain names, pynvml raises an error of another kind for a driver that lacks them.
    if (computing := optional(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)) is None:
        return None
    drawing = optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
    return {process.pid: process.usedGpuMemory for process in (*drawing, *computing)}
