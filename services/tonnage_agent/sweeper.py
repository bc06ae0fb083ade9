"""Removes the files of pods that are gone."""

import asyncio
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

import structlog

from tonnage.kube.client import KubeError
from tonnage_agent.cgroups import Unreadable, running_pods
from tonnage_agent.cluster import Cluster
from tonnage_agent.hami_core import Hook
from tonnage_agent.pod_watch import PodWatch

log = structlog.get_logger()


async def keep_sweeping(
    hook: Hook, cluster: Cluster, watch: PodWatch, cgroup_dir: Path, period: float
) -> None:
    while True:
        try:
            await sweep(hook, cluster, watch, cgroup_dir)
        except (KubeError, OSError, TimeoutExpired) as error:
            log.warning("cannot look for old cache folders", error=str(error))
        await asyncio.sleep(period)


async def sweep(hook: Hook, cluster: Cluster, watch: PodWatch, cgroup_dir: Path) -> None:
    # Files first: one that is made after the pods were listed would look abandoned.
    files = await asyncio.to_thread(hook.files)
    if watch.pods is None:
        return
    gone = set(files.values()) - watch.pods.keys()
    if gone:
        # A pod that was deleted by force may still run, and its cache is HAMi-core's count of what it uses.
        with suppress(Unreadable):
            gone -= await asyncio.to_thread(running_pods, cgroup_dir)
    # A pod that the watch never saw may be newer than the watch. Only that is worth the cost of a list.
    if gone - watch.deleted.keys():
        gone -= await cluster.pod_uids()
    for error in await asyncio.to_thread(hook.remove, [path for path, uid in files.items() if uid in gone]):
        log.warning("cannot remove a cache folder", error=str(error))
