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
from tonnage_agent.allocation.caller_check import STATUS_SECONDS, CallerCheck
from tonnage_agent.allocation.competing_pods import CompetingPods
from tonnage_agent.allocation.container_allocation import AllocationReader, ContainerAllocation, check_pod
from tonnage_agent.allocation.refit_client import request_move
from tonnage_agent.cards.scan import VENDOR
from tonnage_agent.container.hami_core import HamiCore
from tonnage_agent.container.setup import ContainerSetup
from tonnage_agent.errors import NotMoved, Refused, Unservable
from tonnage_agent.kubelet import device_ids
from tonnage_agent.node.client import NodeClient, is_retryable

log = structlog.get_logger()

# The kubelet admits no other pod while it waits, and sets no deadline of its own.
_CALL_SECONDS = 25
_UNLOCK_SECONDS = 5
_PATCH_ATTEMPTS = 12


class Allocator:
    """Answers the kubelet's calls for a container, one call at a time."""

    def __init__(
        self,
        settings: AgentSettings,
        client: NodeClient,
        caller_check: CallerCheck,
        competitors: CompetingPods,
        reader: AllocationReader,
        hami_core: HamiCore,
        recorder: Recorder,
        cards: Callable[[], device_ids.Cards],
    ) -> None:
        self._settings = settings
        self._client = client
        self._caller_check = caller_check
        self._competitors = competitors
        self._reader = reader
        self._hami_core = hami_core
        self._recorder = recorder
        self._cards = cards
        self._one_at_a_time = asyncio.Lock()

    async def prefer(self, available: Sequence[str], required: Sequence[str], size: int) -> list[str]:
        """Answer GetPreferredAllocation: return `size` device ids, on the container's cards if possible.

        The list is empty, which means no preference, if the caller cannot be told yet. Raises `Unservable` if
        the pod cannot run.
        """
        try:
            async with self._calling_pod(size, wait_seconds=0) as (lock, pod):
                candidates = device_ids.cards_of([*available, *required], self._cards())
                allocation = await self._align(lock, self._reader.next_container(pod, size), candidates)
        except Unservable:
            raise
        except Refused as error:
            # An error here would fail the pod, and Allocate checks everything again.
            log.info("no preference", reason=str(error))
            return []
        return device_ids.preferred_device_ids(allocation.cards, available, required, size, self._cards())

    async def allocate(self, picked: Sequence[str]) -> ContainerSetup:
        """Answer Allocate: return the setup of the locked pod's next container, and mark it as served.

        `picked` are the device ids that the kubelet chose. They do not decide the cards: the pod's
        annotations do. The node is unlocked after the pod's last container. Raises `Refused` if the call
        cannot be served.
        """
        try:
            async with self._calling_pod(len(picked), wait_seconds=STATUS_SECONDS) as (lock, pod):
                # The kubelet may reuse an init container's devices, so its choice shows only the NUMA nodes.
                candidates = device_ids.cards_on_same_numa_nodes(picked, self._cards())
                allocation = await self._align(
                    lock, self._reader.next_container(pod, len(picked)), candidates
                )
                allocation, setup = await self._mark_served(lock, allocation, candidates)
        except Unservable:
            raise
        except Refused:
            self._competitors.on_refusal(len(picked), asyncio.get_running_loop().time())
            raise
        log.info(
            "allocated",
            pod=f"{lock.namespace}/{lock.name}",
            container=allocation.ask.name,
            cards=allocation.cards,
        )
        if _wants_alignment(allocation) and not self._settings.enable_numa_topology:
            problem = (
                f"agent.enableNumaTopology is off, so the cards of {allocation.ask.name} were not aligned"
            )
            self._recorder.record("Pod", pod.metadata, "NumaMisaligned", problem, warning=True)
        if allocation.last:
            self._competitors.mark_answered(pod)
            await self._release(lock)
        return setup

    @asynccontextmanager
    async def _calling_pod(self, count: int, *, wait_seconds: float) -> AsyncIterator[tuple[Lock, Pod]]:
        """Yield the node's lock and its pod, once only that pod can be calling for `count` devices.

        If the block raises `Unservable`, the pod is marked as failed and the node is unlocked.
        """
        called_at = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(_CALL_SECONDS), self._one_at_a_time:
                lock = await self._client.get_lock()
                pod = await self._client.get_locked_pod(lock)
                check_pod(pod, lock, self._client.node)
                await self._caller_check.confirm(pod, count, called_at, wait_seconds)
                yield lock, pod
        except Unservable as error:
            self._competitors.mark_answered(pod)
            self._recorder.record("Pod", pod.metadata, "AllocationFailed", str(error), warning=True)
            await self._release(lock, failed=pod)
            raise
        except KubeError as error:
            raise Refused("a call to the Kubernetes API failed; see the agent's log", str(error)) from error
        except TimeoutError as error:
            raise Refused(f"the allocation did not finish in {_CALL_SECONDS} s") from error

    async def _reread(self, lock: Lock, allocation: ContainerAllocation) -> ContainerAllocation:
        """Return the same container's allocation in the newest version of its pod."""
        pod = await self._client.get_locked_pod(lock)
        # HAMi's lock has no UID, but by now we know it.
        check_pod(pod, replace(lock, uid=allocation.pod.metadata.uid), self._client.node)
        return self._reader.for_container(pod, allocation.ask)

    def _misaligned(self, allocation: ContainerAllocation, candidates: Sequence[Card]) -> bool:
        return (
            self._settings.enable_numa_topology
            and _wants_alignment(allocation)
            and not device_ids.is_numa_aligned(allocation.cards, candidates, self._cards())
        )

    async def _align(
        self, lock: Lock, allocation: ContainerAllocation, candidates: Sequence[Card]
    ) -> ContainerAllocation:
        """Return the allocation, after a move to the candidates' NUMA nodes if the pod wants one.

        If the slices cannot be moved, a `strict` pod fails and a `best-effort` pod gets a warning.
        """
        if not self._misaligned(allocation, candidates):
            return allocation
        why = "the refit service left them where they were"
        try:
            await request_move(self._settings, self._move_request(allocation, candidates))
        except NotMoved as error:
            why = str(error)
        # Whatever the answer, only the pod shows whether it moved.
        allocation = await self._reread(lock, allocation)
        if self._misaligned(allocation, candidates):
            problem = f"{_describe_misalignment(allocation)}, and could not be moved: {why}"
            if _alignment(allocation) == "strict":
                raise Unservable(problem)
            log.warning("not aligned", pod=f"{lock.namespace}/{lock.name}", reason=problem)
            self._recorder.record("Pod", allocation.pod.metadata, "NumaMisaligned", problem, warning=True)
        return allocation

    def _move_request(self, allocation: ContainerAllocation, candidates: Sequence[Card]) -> RefitRequest:
        allowed = tuple(card.id for card in candidates if card.healthy)
        if not allowed:
            raise NotMoved("the kubelet offers no healthy card")
        return RefitRequest(
            pod_uid=allocation.pod.metadata.uid,
            pod_namespace=allocation.pod.metadata.namespace,
            pod_name=allocation.pod.metadata.name,
            node_name=self._client.node,
            container_index=allocation.ask.container,
            container_name=allocation.ask.name,
            device_type=VENDOR,
            allowed=allowed,
            keeps_cards=True,
        )

    async def _mark_served(
        self, lock: Lock, allocation: ContainerAllocation, candidates: Sequence[Card]
    ) -> tuple[ContainerAllocation, ContainerSetup]:
        """Prepare the container's setup, and mark it as served in the very version of the pod that was used.

        A refit may change the slices at any moment, so after a conflict the setup is prepared afresh.
        """
        in_doubt, attempts = False, 0
        while True:
            if allocation.served and not in_doubt:
                raise Refused(f"another plugin has served container {allocation.ask.name}")
            setup = await self._prepare(allocation, candidates)
            if allocation.served:
                return allocation, setup
            try:
                await self._client.annotate_pod(
                    allocation.pod.metadata, self._reader.served_annotations(allocation)
                )
            except KubeError as error:
                attempts += 1
                if not is_retryable(error) or attempts == _PATCH_ATTEMPTS:
                    raise
                # All attempts are for one container and each names a version, so one at most can land.
                in_doubt |= isinstance(error, Unanswered)
                await asyncio.sleep(min(0.01 * 2**attempts, 1))
                allocation = await self._reread(lock, allocation)
            else:
                return allocation, setup

    async def _prepare(self, allocation: ContainerAllocation, candidates: Sequence[Card]) -> ContainerSetup:
        cards = self._cards()
        for card in allocation.cards:
            if card not in cards or not cards[card].healthy:
                state = "unhealthy" if card in cards else "not on this node"
                raise Unservable(f"card {card} of container {allocation.ask.name} is {state}")
        # An earlier move may have landed since the pod was aligned.
        if _alignment(allocation) == "strict" and self._misaligned(allocation, candidates):
            raise Unservable(_describe_misalignment(allocation))
        return await asyncio.to_thread(self._hami_core.prepare, allocation, cards)

    async def _release(self, lock: Lock, failed: Pod | None = None) -> None:
        """Unlock the node, after marking the pod as failed if `failed` is given. A failure is only logged."""
        try:
            async with asyncio.timeout(_UNLOCK_SECONDS):
                if failed is not None:
                    await self._client.mark_failed(failed.metadata)
                await self._client.unlock(lock)
        except (KubeError, TimeoutError) as error:
            # The kubelet's answer does not depend on it, and accounting clears a lock that is left.
            log.warning("cannot unlock the node", lock=lock.value, error=repr(error))


def _alignment(allocation: ContainerAllocation) -> str:
    return allocation.pod.metadata.annotations.get(keys.NUMA_ALIGNMENT, "").strip().lower()


def _wants_alignment(allocation: ContainerAllocation) -> bool:
    return _alignment(allocation) in ("strict", "best-effort")


def _describe_misalignment(allocation: ContainerAllocation) -> str:
    return f"the cards of container {allocation.ask.name} are not on the NUMA node that the kubelet chose"
