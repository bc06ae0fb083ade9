"""The faults. Whatever one ends stays down until a pod has been bound without it, unless that cannot be."""

import asyncio
from functools import partial
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM
from time import monotonic

from tests.chaos.cluster import API, NODES, SERVICES, pod_of, replicas
from tests.support.waiting import until

# The target after a clean stop, and the allowance beyond the lease after a kill.
MARGIN = 3


async def end_service(service, number, trial):
    cluster = trial.cluster
    name, began = await cluster.active(service), monotonic()
    await cluster.end(number, *pod_of(name))
    verb, target = ("kill", _lease(service, trial) + MARGIN) if number == SIGKILL else ("stop", MARGIN)
    await trial.next_bind(f"{verb} {service}", began, target)
    if service == "topology":
        await _until_labels_are_kept(cluster)


async def kill_extender(trial):
    """Its kube-scheduler keeps the lease, and a kubelet restarts a container at once the first time."""
    cluster = trial.cluster
    name, began = await cluster.active("scheduler"), monotonic()
    await cluster.end(SIGKILL, name)
    cluster.start(name)
    await trial.next_bind("kill the scheduler but not its kube-scheduler", began, trial.lease + MARGIN)


async def pause(service, trial):
    """Its connections stay open, as when its node loses power."""
    cluster = trial.cluster
    name, began = await cluster.active(service), monotonic()
    for program in pod_of(name):
        cluster.signal(program, SIGSTOP)
    await trial.next_bind(f"pause {service} past its lease", began, _lease(service, trial) + MARGIN)
    assert await cluster.active(service) != name
    await _churn(trial, 10)
    seen, began = len(cluster.log(name)), monotonic()
    for program in pod_of(name):
        cluster.signal(program, SIGCONT)
    await trial.next_bind(f"resume {service}", began, MARGIN)
    if service == "accounting":
        await until(lambda: "starting again" in cluster.log(name)[seen:])


async def end_stream_leader(verb, number, trial):
    cluster = trial.cluster
    name, began = await cluster.bus.leader(), monotonic()
    await cluster.end(number, name)
    await trial.next_bind(f"{verb} the stream's leader", began, MARGIN + trial.lease * (number == SIGKILL))
    # As the chart's pods come back by default.
    cluster.bus.wipe(name)


async def pause_stream_leader(trial):
    cluster = trial.cluster
    name, began = await cluster.bus.leader(), monotonic()
    cluster.signal(name, SIGSTOP)
    await trial.next_bind("pause the stream's leader", began, trial.lease + MARGIN)
    cluster.signal(name, SIGCONT)


async def wipe_nats(trial):
    cluster, began = trial.cluster, monotonic()
    await cluster.end(SIGKILL, *cluster.bus.names)
    cluster.bus.wipe(*cluster.bus.names)
    cluster.start(*cluster.bus.names)
    await trial.next_bind("kill and wipe all of NATS", began, trial.lease + MARGIN)


async def stall_api(trial):
    """For longer than any lease of the bind path, and than a request's timeout."""
    cluster = trial.cluster
    cluster.signal(API, SIGSTOP)
    await asyncio.sleep(max(trial.lease, cluster.settings.kube_client.timeout_seconds) + 2)
    cluster.signal(API, SIGCONT)
    await trial.next_bind("stall the API server (from its return)", monotonic(), trial.lease + MARGIN)


async def restart_api(trial, watch_cache=True):
    cluster = trial.cluster
    await cluster.end(SIGKILL, API)
    cluster.configure_api(watch_cache=watch_cache)
    await cluster.up(API)
    await trial.next_bind("kill the API server (from its return)", monotonic(), trial.lease + MARGIN)


async def force_410(trial):
    """Pods go while the watches are cut, and etcd forgets that. The API server's cache would not."""
    cluster = trial.cluster
    if cluster.watch_cache:
        await restart_api(trial, watch_cache=False)
        await trial.recover()
    watchers = [await cluster.active("accounting"), *replicas("scheduler")]
    seen = {name: len(cluster.log(name)) for name in watchers}
    with cluster.path.cut():
        await _churn(trial, 2)
        await cluster.history.compact()
    await trial.next_bind("force a 410 (from the compaction)", monotonic(), trial.lease + MARGIN)
    await until(lambda: all("(HTTP 410)" in cluster.log(name)[start:] for name, start in seen.items()))


async def roll(trial):
    """Each server and replica in turn, the active one first, so that each has to hand over."""
    cluster = trial.cluster
    for group in ("nats", *SERVICES):
        names = cluster.bus.names if group == "nats" else replicas(group)
        first = await (cluster.bus.leader() if group == "nats" else cluster.active(group))
        for name in sorted(names, key=lambda name: name != first):
            began = monotonic()
            await cluster.end(SIGTERM, *pod_of(name))
            await trial.next_bind(f"rolling restart: {group}", began, MARGIN)
            await trial.recover()


def _lease(service, trial):
    """The schedulers are all active. It is their kube-schedulers that elect one."""
    return trial.cluster.scheduler_lease if service == "scheduler" else trial.lease


async def _churn(trial, deletions):
    """Until that many pods have gone."""
    start = len(trial.history.writes)
    await until(
        lambda: (
            sum(w.body is None and not w.key.startswith("probes/") for w in trial.history.writes[start:])
            >= deletions
        )
    )


async def _until_labels_are_kept(cluster):
    def labels():
        return cluster.history.current["Node"][NODES[0]]["metadata"]["labels"]

    key = await until(lambda: next((key for key, value in labels().items() if value == "leaf-0"), None))
    node = await cluster.kube.patch(f"/api/v1/nodes/{NODES[0]}", {"metadata": {"labels": {key: None}}}, dict)
    await until(lambda: cluster.history.revision >= int(node["metadata"]["resourceVersion"]))
    await until(lambda: key in labels())


FAULTS = {
    **{f"stop-{service}": partial(end_service, service, SIGTERM) for service in SERVICES},
    **{f"kill-{service}": partial(end_service, service, SIGKILL) for service in SERVICES},
    "kill-extender": kill_extender,
    "pause-accounting": partial(pause, "accounting"),
    "pause-scheduler": partial(pause, "scheduler"),
    "stop-nats": partial(end_stream_leader, "stop", SIGTERM),
    "kill-nats": partial(end_stream_leader, "kill", SIGKILL),
    "pause-nats": pause_stream_leader,
    "wipe-nats": wipe_nats,
    "roll": roll,
    "stall-api": stall_api,
    "410": force_410,
    "restart-api": restart_api,
}
