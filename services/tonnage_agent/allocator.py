"""Serves the container that the kubelet is admitting, once it is sure that the node's lock names its pod."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

import structlog

from tonnage.api.refit import RefitRequest
from tonnage.deviceplugin.node_lock import Lock
from tonnage.kube.client import KubeError, Unanswered
from tonnage.kube.events import Recorder
from tonnage.model import keys
from tonnage.model.devices import Card
from tonnage.model.objects import Pod
from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent import device_ids
from tonnage_agent.caller import STATUS_SECONDS, Caller
from tonnage_agent.cards import VENDOR
from tonnage_agent.cluster import Cluster, passing
from tonnage_agent.container_allocation import Turn, Turns, check_pod
from tonnage_agent.container_setup import Setup
from tonnage_agent.errors import NotMoved, Refused, Unservable
from tonnage_agent.hami_core import Hook
from tonnage_agent.refit import request_move
from tonnage_agent.rivals import Rivals

log = structlog.get_logger()

# The kubelet admits no other pod while it waits, and sets no deadline of its own.
_CALL_SECONDS = 25
_TIDY_SECONDS = 5
_PATCH_ATTEMPTS = 12


class Allocator:
    def __init__(
        self,
        settings: AgentSettings,
        cluster: Cluster,
        caller: Caller,
        rivals: Rivals,
        turns: Turns,
        hook: Hook,
        recorder: Recorder,
        cards: Callable[[], device_ids.Cards],
    ) -> None:
        self._settings = settings
        self._cluster = cluster
        self._caller = caller
        self._rivals = rivals
        self._turns = turns
        self._hook = hook
        self._recorder = recorder
        self._cards = cards
        self._one_at_a_time = asyncio.Lock()

    async def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]:
        try:
            async with self._calling_pod(size, patience=0) as (lock, pod):
                candidates = device_ids.behind([*available, *required], self._cards())
                turn = await self._align(lock, self._turns.next(pod, size), candidates)
        except Unservable:
            raise
        except Refused as error:
            # An error here would fail the pod, and Allocate checks everything again.
            log.info("no preference", reason=str(error))
            return []
        return device_ids.prefer(turn.cards, available, required, size, self._cards())

    async def allocate(self, picked: Sequence[str]) -> Setup:
        try:
            async with self._calling_pod(len(picked), patience=STATUS_SECONDS) as (lock, pod):
                # The picks may be an init container's, used again, so they show only the NUMA nodes.
                candidates = device_ids.beside(picked, self._cards())
                turn = await self._align(lock, self._turns.next(pod, len(picked)), candidates)
                turn, setup = await self._consume(lock, turn, candidates)
        except Unservable:
            raise
        except Refused:
            self._rivals.refused(len(picked), asyncio.get_running_loop().time())
            raise
        log.info("allocated", pod=f"{lock.namespace}/{lock.name}", container=turn.ask.name, cards=turn.cards)
        if _wants_alignment(turn) and not self._settings.enable_numa_topology:
            problem = f"agent.enableNumaTopology is off, so the cards of {turn.ask.name} were not aligned"
            self._recorder.record("Pod", pod.metadata, "NumaMisaligned", problem, warning=True)
        if turn.last:
            self._rivals.answered(pod)
            await self._release(lock)
        return setup

    @asynccontextmanager
    async def _calling_pod(self, count: int, *, patience: float) -> AsyncIterator[tuple[Lock, Pod]]:
        called_at = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(_CALL_SECONDS), self._one_at_a_time:
                lock = await self._cluster.lock()
                pod = await self._cluster.pod(lock)
                check_pod(pod, lock, self._cluster.node)
                await self._caller.confirm(pod, count, called_at, patience)
                yield lock, pod
        except Unservable as error:
            self._rivals.answered(pod)
            self._recorder.record("Pod", pod.metadata, "AllocationFailed", str(error), warning=True)
            await self._release(lock, failed=pod)
            raise
        except KubeError as error:
            raise Refused(f"a call to the Kubernetes API failed: {error}") from error
        except TimeoutError as error:
            raise Refused(f"the allocation did not finish in {_CALL_SECONDS} s") from error

    async def _reread(self, lock: Lock, turn: Turn) -> Turn:
        pod = await self._cluster.pod(lock)
        # HAMi's lock has no UID, but by now we know it.
        check_pod(pod, replace(lock, uid=turn.pod.metadata.uid), self._cluster.node)
        return self._turns.of(pod, turn.ask)

    def _misaligned(self, turn: Turn, candidates: Sequence[Card]) -> bool:
        return (
            self._settings.enable_numa_topology
            and _wants_alignment(turn)
            and not device_ids.aligned(turn.cards, candidates, self._cards())
        )

    async def _align(self, lock: Lock, turn: Turn, candidates: Sequence[Card]) -> Turn:
        if not self._misaligned(turn, candidates):
            return turn
        why = "the refit service left them where they were"
        try:
            await request_move(self._settings, self._move(turn, candidates))
        except NotMoved as error:
            why = str(error)
        # Whatever the answer, only the pod shows whether it moved.
        turn = await self._reread(lock, turn)
        if self._misaligned(turn, candidates):
            problem = f"{_astray(turn)}, and could not be moved: {why}"
            if _alignment(turn) == "strict":
                raise Unservable(problem)
            log.warning("not aligned", pod=f"{lock.namespace}/{lock.name}", reason=problem)
            self._recorder.record("Pod", turn.pod.metadata, "NumaMisaligned", problem, warning=True)
        return turn

    def _move(self, turn: Turn, candidates: Sequence[Card]) -> RefitRequest:
        allowed = tuple(card.id for card in candidates if card.healthy)
        if not allowed:
            raise NotMoved("the kubelet offers no healthy card")
        return RefitRequest(
            pod_uid=turn.pod.metadata.uid,
            pod_namespace=turn.pod.metadata.namespace,
            pod_name=turn.pod.metadata.name,
            node_name=self._cluster.node,
            container_index=turn.ask.container,
            container_name=turn.ask.name,
            device_type=VENDOR,
            allowed=allowed,
            keeps_cards=True,
        )

    async def _consume(self, lock: Lock, turn: Turn, candidates: Sequence[Card]) -> tuple[Turn, Setup]:
        """Marks the turn as served in the very version of the pod that its setup was made from."""
        in_doubt, attempts = False, 0
        while True:
            if turn.served and not in_doubt:
                raise Refused(f"another plugin has served container {turn.ask.name}")
            setup = await self._prepare(turn, candidates)
            if turn.served:
                return turn, setup
            try:
                await self._cluster.annotate_pod(turn.pod.metadata, self._turns.consumed(turn))
            except KubeError as error:
                attempts += 1
                if not passing(error) or attempts == _PATCH_ATTEMPTS:
                    raise
                # All attempts are for one container and each names a version, so one at most can land.
                in_doubt |= isinstance(error, Unanswered)
                await asyncio.sleep(min(0.01 * 2**attempts, 1))
                turn = await self._reread(lock, turn)
            else:
                return turn, setup

    async def _prepare(self, turn: Turn, candidates: Sequence[Card]) -> Setup:
        cards = self._cards()
        for card in turn.cards:
            if card not in cards or not cards[card].healthy:
                state = "unhealthy" if card in cards else "not on this node"
                raise Unservable(f"card {card} of container {turn.ask.name} is {state}")
        # An earlier move may have landed since the pod was aligned.
        if _alignment(turn) == "strict" and self._misaligned(turn, candidates):
            raise Unservable(_astray(turn))
        return await asyncio.to_thread(self._hook.prepare, turn, cards)

    async def _release(self, lock: Lock, failed: Pod | None = None) -> None:
        try:
            async with asyncio.timeout(_TIDY_SECONDS):
                if failed is not None:
                    await self._cluster.mark_failed(failed.metadata)
                await self._cluster.unlock(lock)
        except (KubeError, TimeoutError) as error:
            # The kubelet's answer does not depend on it, and accounting clears a spent lock.
            log.warning("cannot unlock the node", lock=lock.value, error=repr(error))


def _alignment(turn: Turn) -> str:
    return turn.pod.metadata.annotations.get(keys.NUMA_ALIGNMENT, "").strip().lower()


def _wants_alignment(turn: Turn) -> bool:
    return _alignment(turn) in ("strict", "best-effort")


def _astray(turn: Turn) -> str:
    return f"the cards of container {turn.ask.name} are not on the NUMA node that the kubelet chose"
