"""Reports the use that simulated pods state, and marks the idle ones, as each node's agent would."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from tonnage.api.view import view_path
from tonnage.kube.client import METADATA, Kube, KubeError, annotation_patch
from tonnage.model import keys
from tonnage.model.errors import Invalid
from tonnage.model.use import MAX_REPORTED_SLICES, SliceUse, UseReport
from tonnage.model.use_history import UseHistory, idle_mark
from tonnage_cli.simulation import formats
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.script import USE, StatedUse, read_use

_ROUND_SECONDS = 3
# A larger fleet has longer rounds.
_REPORTS_PER_SECOND = 5


@dataclass(slots=True)
class _Measured:
    stated: StatedUse
    history: UseHistory


class SimulatedUse:
    """The history of each running pod that states its use. All of a pod's slices have the same one."""

    def __init__(self, allocated_keys: Sequence[str], idle_after: float) -> None:
        self._allocated_keys = allocated_keys
        self._idle_after = idle_after
        self._pods: dict[str, _Measured] = {}

    def measure(self, pods: Iterable[Pod], now: float) -> dict[str, list[SliceUse]]:
        """Sample the pods, and return the slices of those that are measured, by UID."""
        before, self._pods, slices = self._pods, {}, {}
        for pod in pods:
            uid = pod.metadata.uid
            if (stated := _stated(pod)) is None:
                continue
            history = _continued(before.get(uid), stated, now)
            history.add(now, stated.memory, stated.cores, quiet=stated.cores == 0)
            self._pods[uid] = _Measured(stated, history)
            use = history.take_report(uid, "", "", now, self._idle_after)
            slices[uid] = [
                msgspec.structs.replace(use, container=container, card=card)
                for container, card in self._slices(pod)
            ]
        return slices

    def _slices(self, pod: Pod) -> Iterator[tuple[str, str]]:
        """Yield the container and the card of each slice that an app container or a sidecar has."""
        inits = [each.name if each.restart_policy == "Always" else "" for each in pod.spec.init_containers]
        names = [*inits, *(each.name for each in pod.spec.containers)]
        for key in self._allocated_keys:
            with suppress(formats.AllocationError):
                segments = formats.read_segments(pod.metadata.annotations.get(key, ""))
                for name, segment in zip(names, segments, strict=False):
                    yield from ((name, part.uuid) for part in segment if name)


def _stated(pod: Pod) -> StatedUse | None:
    if pod.status.phase != "Running" or USE not in pod.metadata.annotations:
        return None
    try:
        return read_use(pod.metadata.annotations[USE])
    except Invalid:  # The pod's runner has recorded an Event.
        return None


def _continued(before: _Measured | None, stated: StatedUse, now: float) -> UseHistory:
    """Return the pod's history, with the past that its annotation states if that is new or has changed."""
    history = before.history if before else UseHistory(now)
    if before is None or before.stated != stated:
        if stated.idle:
            history.quiet_since = now - stated.idle
        history.observed_since = min(history.observed_since, now - max(stated.observed, stated.idle))
        history.peak_memory = max(history.peak_memory, stated.peak_memory)
        if stated.peak_cores is not None:
            history.peak_cores = max(history.peak_cores or 0, stated.peak_cores)
    return history


class UseReporter:
    """Posts a report for each node that has a measured pod, and keeps the pods' idle marks."""

    def __init__(self, kube: Kube, use: SimulatedUse) -> None:
        self._kube = kube
        self._use = use
        self._reporting: set[str] = set()

    async def report(self, pods: Sequence[Pod]) -> None:
        """Make one round of marks and reports for the simulated nodes' pods, and wait for the next."""
        slices = self._use.measure(pods, time.monotonic())
        by_node: defaultdict[str, list[SliceUse]] = defaultdict(list)
        for pod in pods:
            if own := slices.get(pod.metadata.uid, []):
                by_node[pod.spec.node_name] += own
            await self._mark(pod, own)
        # A node whose last such pod has gone reports once more, to say so.
        nodes, self._reporting = sorted(self._reporting | by_node.keys()), set(by_node)
        seconds = max(_ROUND_SECONDS, len(nodes) / _REPORTS_PER_SECOND)
        for node in nodes:
            # The stated interval has room for a round that a busy machine makes late.
            report = UseReport(1, node, min(3 * seconds, 300), tuple(by_node[node][:MAX_REPORTED_SLICES]))
            with suppress(KubeError):  # The view may be absent, and the next round reports again.
                await self._kube.post(view_path("usereports"), msgspec.to_builtins(report), msgspec.Raw)
        await asyncio.sleep(seconds)

    async def _mark(self, pod: Pod, slices: Sequence[SliceUse]) -> None:
        current = pod.metadata.annotations.get(keys.IDLE_SINCE)
        if (wanted := idle_mark([each.idle_seconds for each in slices], time.time(), current)) != current:
            patch = annotation_patch(pod.metadata.uid, {keys.IDLE_SINCE: wanted})
            with suppress(KubeError):  # The next round finds the same difference.
                await self._kube.patch(pod.path, patch, msgspec.Raw, accept=METADATA)
