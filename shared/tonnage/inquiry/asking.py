"""Puts questions to the scheduler replica that kube-scheduler calls."""

from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api import queue, subjects
from tonnage.api.defrag import Defragment
from tonnage.api.explain import TIMEOUT_SECONDS, Explain, Explanation, JudgedPod
from tonnage.api.queue import ListQueue, QueuePage
from tonnage.bus import rpc

T = TypeVar("T")

# NATS picks a replica at random, and one of them knows which nodes kube-scheduler offered.
_TRIES = 20


async def ask_scheduler(
    client: Client, subject: str, request: Explain | ListQueue | Defragment, reply: type[T], timeout: float
) -> T:
    """Return the reply of the replica that knows kube-scheduler's offers, or of any if none does."""
    for _ in range(_TRIES):
        with suppress(rpc.WrongReplica):
            return await rpc.call(client, subject, replace(request, need_offer=True), reply, timeout)
    return await rpc.call(client, subject, request, reply, timeout)


async def read_queue_page(client: Client, namespace: str, cursor: str, tenant: str = "") -> QueuePage:
    """Return one page of the waiting work."""
    request = ListQueue(namespace, cursor, tenant=tenant)
    return await ask_scheduler(client, subjects.QUEUE, request, QueuePage, queue.TIMEOUT_SECONDS + 5)


async def explain_pod(client: Client, pod: JudgedPod, tenant: str = "") -> Explanation:
    """Return why a pod waits."""
    request = Explain(_without_secrets(pod), tenant=tenant)
    return await ask_scheduler(client, subjects.EXPLAIN, request, Explanation, TIMEOUT_SECONDS + 5)


def _without_secrets(pod: JudgedPod) -> JudgedPod:
    """Return the pod without its containers' variables, which may be secret and have no bearing."""
    inits, apps = (
        tuple(replace(container, env=()) for container in containers or ())
        for containers in (pod.spec.init_containers, pod.spec.containers)
    )
    annotations = {
        key: value for key, value in pod.metadata.annotations.items() if not key.startswith("kubectl.")
    }
    spec = replace(pod.spec, init_containers=inits, containers=apps)
    return replace(pod, spec=spec, metadata=replace(pod.metadata, annotations=annotations))
