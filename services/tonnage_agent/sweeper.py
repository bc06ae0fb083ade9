"""Removes the files of pods that are gone."""

import asyncio
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

import structlog

from tonnage.kube.client import KubeError
from tonnage_agent.cgroups import Unreadable, running_pods
from tonnage_agent.cluster import Cluster
from tonnage_agent.hook import Hook

log = structlog.get_logger()


async def keep_sweeping(hook: Hook, cluster: Cluster, cgroup_dir: Path, period: float) -> None:
    while True:
        try:
            await sweep(hook, cluster, cgroup_dir)
        except (KubeError, OSError, TimeoutExpired) as error:
            log.warning("cannot look for old cache folders", error=str(error))
        await asyncio.sleep(period)


async def sweep(hook: Hook, cluster: Cluster, cgroup_dir: Path) -> None:
    # Files first: one that is made after the pods were listed would look abandoned.
    files = await asyncio.to_thread(hook.files)
    if not files:
        return
    gone = set(files.values()) - await cluster.pod_uids()
    if gone:
        # A pod that was deleted by force may still run, and its cache is HAMi-core's count of what it uses.
        with suppress(Unreadable):
            gone -= await asyncio.to_thread(running_pods, cgroup_dir)
    for error in await asyncio.to_thread(hook.remove, [path for path, uid in files.items() if uid in gone]):
        log.warning("cannot remove a cache folder", error=str(error))
