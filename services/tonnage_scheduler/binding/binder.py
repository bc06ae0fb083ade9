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
from tonnage.deviceplugin.gang_annotations import write_gang, write_owners
from tonnage.deviceplugin.node_lock import required_locks
from tonnage.kube.client import Kube, KubeError, Rejected, Unanswered, pod_path
from tonnage.kube.events import Recorder
from tonnage.model import keys
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Demand
from tonnage.model.errors import Invalid
from tonnage.model.full_objects import FullPod
from tonnage.model.gang import MAX_GANG
from tonnage.model.objects import Metadata, Pod
from tonnage.model.scopes import scope_annotations
from tonnage.vendors.registry import Vendors
from tonnage_scheduler.binding.annotation_size import check_annotation_size
from tonnage_scheduler.binding.node_locks import LockStuck, NodeLocks
from tonnage_scheduler.binding.pod_labels import PodLabeler, node_label
from tonnage_scheduler.binding.reroute import Rerouter
from tonnage_scheduler.gang.permit import GangFailed, GangPermit
from tonnage_scheduler.ledger_client import LedgerClient
from tonnage_scheduler.preemption.backoff import after_rejected_binding, is_policy_rejection
from tonnage_scheduler.queue.pods import PendingPods

log = structlog.get_logger()

_MAX_BINDS = 2 * MAX_GANG
_MAX_TRIES = 6


class BindFailed(Exception):
    """The pod was not bound, for the reason that kube-scheduler is to be told."""


@dataclass(slots=True)
class _Bind:
    """One bind in progress, with the newest version of its pod."""

    pod: FullPod
    node: str
    # What the Binding records of the pod's gang.
    gang_record: dict[str, str] = field(default_factory=dict)
    # The attempt by which this bind moved the pod's hold here from another node, to which failure returns it.
    moved_by: str = ""


@dataclass(frozen=True)
class Binder:
    """Answers kube-scheduler's bind calls."""

    kube: Kube
    vendors: Vendors
    replica: Replica
    ledger_client: LedgerClient
    locks: NodeLocks
    pending: PendingPods
    labeler: PodLabeler
    permit: GangPermit
    rerouter: Rerouter
    recorder: Recorder
    timeout: float
    _active: set[str] = field(default_factory=set, init=False)

    async def bind(self, pod: Metadata, node: str) -> None:
        """Bind the pod to the node, or else ask the ledger to release its cards and raise `BindFailed`."""
        if pod.uid in self._active:
            raise BindFailed("another bind of this pod is in progress")
        if len(self._active) >= _MAX_BINDS:
            raise BindFailed("too many binds are in progress")
        bind = _Bind(self.pending.newest(pod.uid) or FullPod(pod), node)
        self._active.add(pod.uid)
        try:
            async with asyncio.timeout(self.timeout):
                await self._bind(bind, pod)
        except asyncio.CancelledError:
            self.ledger_client.release_later(Release(pod.uid, node, bind.moved_by))
            raise
        except (BindFailed, GangFailed, Invalid, KubeError, LockStuck, TimeoutError, Unavailable) as error:
            message = str(error) or f"the pod was not bound in {self.timeout:g} s"
            await self.ledger_client.release(Release(pod.uid, node, bind.moved_by))
            log.warning("bind failed", namespace=pod.namespace, pod=pod.name, node=node, error=message)
            # A gang's attempt knows which nodes were at fault.
            self.pending.record_bind_failed(pod.uid, () if isinstance(error, GangFailed) else (node,))
            if is_policy_rejection(error) and (entry := self.pending.all.get(pod.uid)):
                await after_rejected_binding(self.kube, entry)
            self.recorder.record("Pod", pod, "BindingFailed", message, warning=True)
            raise BindFailed(message) from error
        finally:
            self._active.discard(pod.uid)
        self.pending.forget(pod.uid)
        self.recorder.record("Pod", pod, "BindingSucceed", f"bound {pod.namespace}/{pod.name} to node {node}")

    async def _bind(self, bind: _Bind, named: Metadata) -> None:
        """Bind the pod that kube-scheduler has `named`. A member of a gang first waits for the others."""
        meta = bind.pod.metadata
        if not meta.version or (meta.namespace, meta.name) != (named.namespace, named.name):
            bind.pod = FullPod(named)
            if await self._reread_finds_bound(bind):
                return
        entry = self.pending.entry_for(bind.pod)
        if entry.reading is not None:
            await self.pending.gangs.settle([entry], self.timeout)
        if (demand := self.pending.demand_of(entry)) is None:
            await self._post_binding(bind, {"uid": named.uid})
            return
        gang = demand.gang
        bind.gang_record = write_gang(
            bind.pod.metadata, gang, entry.membership.segments if entry.membership else ()
        )
        async with self.permit.wait_on_permit(named, gang, bind.node) if gang else nullcontext():
            await self._bind_with_cards(bind, demand)
        self.labeler.label_later(named, bind.node)

    async def _bind_with_cards(self, bind: _Bind, demand: Demand) -> None:
        """Queue for the node, if the pod's vendors use locks, and bind when the pod's turn comes."""
        held, lock_keys = self._unbound_claim(bind), required_locks(self.vendors, demand.asks)
        # The hold must outlast the queue, and a pod that does not fit should not join the queue.
        if held is None or (lock_keys and held.node == bind.node and not self.locks.is_free(bind.node)):
            await self._reserve(bind, demand)
        reroute = partial(self.rerouter.reroute_if_slow, bind.pod, demand, bind.node)
        async with self.locks.turn(bind.node, reroute) if lock_keys else nullcontext():
            await self._bind_in_turn(bind, demand)

    async def _bind_in_turn(self, bind: _Bind, demand: Demand) -> None:
        """Lock, commit and post the Binding, and start again if the pod changes or a call goes unanswered."""
        trouble = "it kept changing"
        for tries in range(_MAX_TRIES):
            if tries and await self._reread_finds_bound(bind):
                return
            bind.pod = max(bind.pod, self.pending.newest(bind.pod.metadata.uid) or bind.pod, key=_version)
            # The pod's annotations may have grown since filter.
            check_annotation_size(bind.pod, demand, self.replica.accounts.nodes.values())
            try:
                reply = await self._lock_then_commit(bind, demand)
                if reply is not None and reply.claim is not None:
                    await self._post_binding(bind, self._binding_metadata(bind, reply.claim, reply))
                    return
            except (Unanswered, Unavailable) as error:
                trouble = str(error)
                await asyncio.sleep(0.05 * 2**tries)
            except Rejected as error:
                if error.status != 409:
                    raise
                trouble = str(error)
        if not await self._reread_finds_bound(bind):
            raise BindFailed(f"the pod was not bound in {_MAX_TRIES} tries: {trouble}")

    async def _lock_then_commit(self, bind: _Bind, demand: Demand) -> Reply | None:
        """Take the node's lock, and only then commit.

        A new leader finds the Bindings that its predecessor allowed through the locks on the nodes, so the
        lock must be there before the Binding is allowed.
        """
        await self.locks.take(bind.node, bind.pod.metadata, demand)
        return await self._commit(bind, demand)

    async def _commit(self, bind: _Bind, demand: Demand) -> Reply | None:
        """Have the ledger allow a Binding at the pod's version. Return None if it has seen a newer version.

        Each Binding has a commit of its own, so the ledger knows the version of every Binding that may land.
        """
        meta = bind.pod.metadata
        reply = await self.ledger_client.commit(meta.uid, bind.node, meta.version)
        if reply.refused in (Refused.NO_HOLD, Refused.NO_FIT):
            await self._reserve(bind, demand)
            reply = await self.ledger_client.commit(meta.uid, bind.node, meta.version)
        if reply.refused in (Refused.STALE, Refused.BOUND, Refused.NO_HOLD):
            return None
        if reply.refused is not None:
            raise BindFailed(reply.message)
        return reply

    async def _reserve(self, bind: _Bind, demand: Demand) -> None:
        """Have the ledger hold cards on the bind's node for as long as the bind may take."""
        held, attempt = self._unbound_claim(bind), self.ledger_client.new_attempt()
        reply = await self.ledger_client.reserve(bind.pod.metadata, bind.node, demand, self.timeout, attempt)
        if reply.refused in (Refused.NO_FIT, Refused.GONE) or (reply.refused and reply.claim is None):
            raise BindFailed(f"cannot place the pod on node {bind.node}: {reply.message}")
        if reply.refused is None:
            bind.moved_by = attempt if held is not None and held.node != bind.node else ""

    def _unbound_claim(self, bind: _Bind) -> Claim | None:
        claim = self.replica.accounts.claims.get(bind.pod.metadata.uid)
        return claim if claim is not None and claim.state in (State.HELD, State.BINDING) else None

    async def _reread_finds_bound(self, bind: _Bind) -> bool:
        """Read the pod again, and return whether it turns out to be on its node already."""
        meta = bind.pod.metadata
        pod = await self.kube.get(pod_path(meta.namespace, meta.name), FullPod)
        if pod.metadata.uid != meta.uid:
            raise BindFailed("the pod was deleted, and another has its name")
        if pod.spec.node_name not in ("", bind.node):
            raise BindFailed(f"the pod is already on node {pod.spec.node_name}")
        if pod.ended and not pod.spec.node_name:
            raise BindFailed("the pod has ended or is being deleted")
        bind.pod = pod
        return bool(pod.spec.node_name)

    def _binding_metadata(self, bind: _Bind, claim: Claim, reply: Reply) -> dict[str, object]:
        """Return the Binding's metadata, whose annotations tell the device plugin which cards to give."""
        time_ns = time.time_ns()
        now = str(time_ns // 10**9)
        return {
            **_preconditions(bind.pod.metadata),
            "labels": node_label(bind.node),
            "annotations": {
                keys.ASSIGNED_NODE: bind.node,
                keys.ASSIGNED_TIME: now,
                keys.BIND_PHASE: "allocating",
                keys.BIND_TIME: now,
                **scope_annotations(reply.traits),
                **write_owners(claim),
                **bind.gang_record,
                **encode_allocation(self.vendors, bind.pod, bind.node, claim.grants, reply.cards, time_ns),
            },
        }

    async def _post_binding(self, bind: _Bind, metadata: dict[str, object]) -> None:
        meta = bind.pod.metadata
        binding = {"metadata": {"name": meta.name, **metadata}, "target": {"kind": "Node", "name": bind.node}}
        await self.kube.post(f"{pod_path(meta.namespace, meta.name)}/binding", binding, msgspec.Raw)


def _preconditions(pod: Metadata) -> dict[str, str]:
    """Return the fields that make the API server reject a Binding that arrives after its pod was settled."""
    return {"uid": pod.uid, "resourceVersion": pod.resource_version}


def _version(pod: Pod) -> int:
    return pod.metadata.version
