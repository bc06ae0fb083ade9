"""Removes HAMi-core's files for the pods that are gone."""

import asyncio
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired

import structlog

from tonnage.kube.client import KubeError
from tonnage_agent.container.hami_core import HamiCore
from tonnage_agent.deleted_pods.cgroups import CgroupsUnreadable, running_pods
from tonnage_agent.node.client import NodeClient
from tonnage_agent.node.pod_watch import PodWatch

log = structlog.get_logger()


async def keep_removing_stale_files(
    hami_core: HamiCore, client: NodeClient, pod_watch: PodWatch, cgroup_dir: Path, period: float
) -> None:
    """Call `remove_stale_files` every `period` seconds until cancelled."""
    while True:
        try:
            await remove_stale_files(hami_core, client, pod_watch, cgroup_dir)
        except (KubeError, OSError, TimeoutExpired) as error:
            log.warning("cannot look for old cache folders", error=str(error))
        await asyncio.sleep(period)


async def remove_stale_files(
    hami_core: HamiCore, client: NodeClient, pod_watch: PodWatch, cgroup_dir: Path
) -> None:
    """Remove the cache folders and variable files of pods that are neither in Kubernetes nor running."""
    # Files first: one that is made after the pods were listed would look abandoned.
    files = await asyncio.to_thread(hami_core.files)
    if pod_watch.pods is None:
        return
    gone = set(files.values()) - pod_watch.pods.keys()
    if gone:
        # A pod that was deleted by force may still run, and its cache is HAMi-core's count of what it uses.
        with suppress(CgroupsUnreadable):
            gone -= await asyncio.to_thread(running_pods, cgroup_dir)
    # A pod that the watch never saw may be newer than the watch. Only that is worth the cost of a list.
    if gone - pod_watch.deleted.keys():
        gone -= await client.list_pod_uids()
    for error in await asyncio.to_thread(
        hami_core.remove, [path for path, uid in files.items() if uid in gone]
    ):
        log.warning("cannot remove a cache folder", error=str(error))
