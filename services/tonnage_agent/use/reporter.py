"""Tells the cluster what the node's slices use: a report to the view, and a mark on each idle pod."""

import asyncio
import random
import time
from collections.abc import Callable, Mapping

import msgspec
import structlog

from tonnage.api.view import view_path
from tonnage.kube.client import METADATA, Kube, KubeError, annotation_patch, pod_path
from tonnage.model import keys
from tonnage.model.objects import Pod
from tonnage.model.use import MAX_REPORTED_SLICES, UseReport
from tonnage.model.use_history import idle_mark
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.use.holders import HolderReader
from tonnage_agent.use.slice_histories import SliceHistories

log = structlog.get_logger()

# The most by which a wait differs from `reportSeconds`, so that nodes which start together drift apart.
_JITTER = 0.2


class UseReporter:
    """Sends background requests, which give way to those of an allocation. A failure only loses one."""

    def __init__(
        self,
        settings: AgentSettings,
        kube: Kube,
        slices: SliceHistories,
        holders: HolderReader,
        pods: Callable[[], Mapping[str, Pod] | None],
    ) -> None:
        self._settings = settings
        self._kube = kube
        self._slices = slices
        self._holders = holders
        self._pods = pods
        self._had_slices = False
        self._failing = False

    async def run(self) -> None:
        """Mark and report about every `reportSeconds`, until cancelled."""
        while True:
            await asyncio.sleep(self._settings.report_seconds * random.uniform(1 - _JITTER, 1 + _JITTER))
            await self._mark_idle_pods()
            await self._report()

    async def _report(self) -> None:
        slices = tuple(self._slices.take_report(time.monotonic())[:MAX_REPORTED_SLICES])
        # A node with nothing to measure says so once.
        if not slices and not self._had_slices:
            return
        self._had_slices = bool(slices)
        report = UseReport(1, self._settings.node_name, self._settings.report_seconds * (1 + _JITTER), slices)
        try:
            await self._kube.post(
                view_path("usereports"), msgspec.to_builtins(report), msgspec.Raw, background=True
            )
        except KubeError as error:
            if not self._failing:
                log.warning("the view does not take reports of use", error=str(error))
            self._failing = True
        else:
            self._failing = False

    async def _mark_idle_pods(self) -> None:
        for pod in list((self._pods() or {}).values()):
            meta = pod.metadata
            idle = self._slices.idle_seconds(time.monotonic()).get(meta.uid, [])
            current = meta.annotations.get(keys.IDLE_SINCE)
            wanted = idle_mark(idle, time.time(), current)
            if wanted and self._holders.has_other_vendors(pod):
                wanted = None
            if wanted == current or pod.ended:
                continue
            path, patch = (
                pod_path(meta.namespace, meta.name),
                annotation_patch(meta.uid, {keys.IDLE_SINCE: wanted}),
            )
            try:
                await self._kube.patch(path, patch, msgspec.Raw, accept=METADATA, background=True)
            except KubeError as error:
                log.warning("cannot mark whether a pod is idle", pod=path, error=str(error))
