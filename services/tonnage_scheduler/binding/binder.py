"""Binds a pod: queue for the node's lock, take it, commit, then post one Binding with every annotation."""

import asyncio
import time
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

import msgspec
import structlog

from tonnage.api.accounting import Refused, Release, Reply
from tonnage.bus.replica import Replica
from tonnage.bus.rpc import Unavailable
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.deviceplugin.node_lock import required_locks
from tonnage.kube.client import Kube, KubeError, Rejected, Unanswered, pod_path
from tonnage.kube.events import Recorder
from tonnage.model import keys
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.objects import Metadata, Pod
from tonnage.model.scopes import scope_annotations
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.annotation_size import check_annotation_size
from tonnage_scheduler.binding.node_locks import LockStuck, NodeLocks
from tonnage_scheduler.binding.pod_labels import PodLabeler, node_label
from tonnage_scheduler.binding.reroute import Rerouter
from tonnage_scheduler.gang.permit import GangFailed, GangPermit
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.queue.pods import PendingPods

log = structlog.get_logger()

_MAX_BINDS = 4096
_ROUNDS = 6


class BindFailed(Exception):
    pass


@dataclass(slots=True)
class _Bind:
    pod: Pod
    node: str
    # Set if this bind moved the pod's hold here from another node, to which failure returns it.
    moved_by: str = ""


@dataclass(frozen=True)
class Binder:
    kube: Kube
    vendors: Vendors
    replica: Replica
    ledger_client: LedgerClient
    locks: NodeLocks
    pending: PendingPods
    labels: PodLabeler
    rounds: GangPermit
    detours: Rerouter
    recorder: Recorder
    timeout: float
    _active: set[str] = field(default_factory=set, init=False)

    async def bind(self, pod: Metadata, node: str) -> None:
        if pod.uid in self._active:
            raise BindFailed("another bind of this pod is in progress")
        if len(self._active) >= _MAX_BINDS:
            raise BindFailed("too many binds are in progress")
        job = _Bind(self.pending.view(pod.uid) or Pod(pod), node)
        self._active.add(pod.uid)
        try:
            async with asyncio.timeout(self.timeout):
                await self._bind(job, pod)
        except asyncio.CancelledError:
            self.ledger_client.release_later(Release(pod.uid, node, job.moved_by))
            raise
        except (BindFailed, GangFailed, Invalid, KubeError, LockStuck, TimeoutError, Unavailable) as error:
            message = str(error) or f"the pod was not bound in {self.timeout:g} s"
            await self.ledger_client.release(Release(pod.uid, node, job.moved_by))
            log.warning("bind failed", namespace=pod.namespace, pod=pod.name, node=node, error=message)
            self.recorder.record("Pod", pod, "BindingFailed", message, warning=True)
            raise BindFailed(message) from error
        finally:
            self._active.discard(pod.uid)
        self.pending.forget(pod.uid)
        message = f"Successfully binding node [{node}] to {pod.namespace}/{pod.name}"
        self.recorder.record("Pod", pod, "BindingSucceed", message)

    async def _bind(self, job: _Bind, named: Metadata) -> None:
        meta = job.pod.metadata
        if not meta.version or (meta.namespace, meta.name) != (named.namespace, named.name):
            job.pod = Pod(named)
            if await self._reread(job):
                return
        demand = self.pending.demand(job.pod)
        if demand is None:
            await self._post(job, {"uid": named.uid})
            return
        async with self.rounds.together(named, demand.gang.name, job.node) if demand.gang else nullcontext():
            await self._bind_with_cards(job, demand)
        self.labels.add(named, job.node)

    async def _bind_with_cards(self, job: _Bind, demand: Demand) -> None:
        held, locks = self._claim(job), required_locks(self.vendors, demand.asks)
        # The hold must outlast the queue, and a pod that does not fit should not join it.
        if held is None or (locks and held.node == job.node and not self.locks.is_free(job.node)):
            await self._reserve(job, demand)
        leave = partial(self.detours.leave_if_slow, job.pod, demand, job.node)
        async with self.locks.turn(job.node, leave) if locks else nullcontext():
            await self._bind_in_turn(job, demand)

    async def _bind_in_turn(self, job: _Bind, demand: Demand) -> None:
        """Each round has its own commit, so the ledger knows the version of every Binding that may land."""
        trouble = "it kept changing"
        for round_ in range(_ROUNDS):
            if round_ and await self._reread(job):
                return
            job.pod = max(job.pod, self.pending.view(job.pod.metadata.uid) or job.pod, key=_version)
            # Its annotations may have grown since filter.
            check_annotation_size(job.pod, demand, self.replica.planner.accounts.nodes.values())
            try:
                await self.locks.take(job.node, job.pod.metadata, demand)
                if (reply := await self._commit(job, demand)) is not None and reply.claim is not None:
                    await self._post(job, self._binding_metadata(job, reply.claim, reply))
                    return
            except (Unanswered, Unavailable) as error:
                trouble = str(error)
                await asyncio.sleep(0.05 * 2**round_)
            except Rejected as error:
                if error.status != 409:
                    raise
                trouble = str(error)
        if not await self._reread(job):
            raise BindFailed(f"the pod was not bound in {_ROUNDS} tries: {trouble}")

    async def _commit(self, job: _Bind, demand: Demand) -> Reply | None:
        """None if the ledger has seen a newer view of the pod."""
        meta = job.pod.metadata
        reply = await self.ledger_client.commit(meta.uid, job.node, meta.version)
        if reply.refused in (Refused.NO_HOLD, Refused.NO_FIT):
            await self._reserve(job, demand)
            reply = await self.ledger_client.commit(meta.uid, job.node, meta.version)
        if reply.refused in (Refused.STALE, Refused.BOUND, Refused.NO_HOLD):
            return None
        if reply.refused is not None:
            raise BindFailed(reply.message)
        return reply

    async def _reserve(self, job: _Bind, demand: Demand) -> None:
        held, attempt = self._claim(job), self.ledger_client.new_attempt()
        reply = await self.ledger_client.reserve(job.pod.metadata, job.node, demand, self.timeout, attempt)
        if reply.refused in (Refused.NO_FIT, Refused.GONE) or (reply.refused and reply.claim is None):
            raise BindFailed(f"cannot place the pod on node {job.node}: {reply.message}")
        if reply.refused is None:
            job.moved_by = attempt if held is not None and held.node != job.node else ""

    def _claim(self, job: _Bind) -> Claim | None:
        claim = self.replica.planner.accounts.claims.get(job.pod.metadata.uid)
        return claim if claim is not None and claim.state in (State.HELD, State.BINDING) else None

    async def _reread(self, job: _Bind) -> bool:
        """Whether the pod turns out to be on its node already."""
        meta = job.pod.metadata
        pod = await self.kube.get(pod_path(meta.namespace, meta.name), Pod)
        if pod.metadata.uid != meta.uid:
            raise BindFailed("the pod was deleted, and another has its name")
        if pod.spec.node_name not in ("", job.node):
            raise BindFailed(f"the pod is already on node {pod.spec.node_name}")
        if pod.ended and not pod.spec.node_name:
            raise BindFailed("the pod has ended or is being deleted")
        job.pod = pod
        return bool(pod.spec.node_name)

    def _binding_metadata(self, job: _Bind, claim: Claim, reply: Reply) -> dict[str, object]:
        time_ns = time.time_ns()
        now = str(time_ns // 10**9)
        return {
            # As preconditions, these stop a Binding that arrives after its pod was settled.
            "uid": job.pod.metadata.uid,
            "resourceVersion": job.pod.metadata.resource_version,
            "labels": node_label(job.node),
            "annotations": {
                keys.ASSIGNED_NODE: job.node,
                keys.ASSIGNED_TIME: now,
                keys.BIND_PHASE: "allocating",
                keys.BIND_TIME: now,
                **scope_annotations(reply.traits),
                **encode_allocation(self.vendors, job.pod, job.node, claim.grants, reply.cards, time_ns),
            },
        }

    async def _post(self, job: _Bind, metadata: dict[str, object]) -> None:
        meta = job.pod.metadata
        binding = {"metadata": {"name": meta.name, **metadata}, "target": {"kind": "Node", "name": job.node}}
        await self.kube.post(f"{pod_path(meta.namespace, meta.name)}/binding", binding, msgspec.Raw)


def _version(pod: Pod) -> int:
    return pod.metadata.version
