"""Reads cards from NVIDIA's driver, through its management library, NVML."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, TypeVar

import pynvml
import structlog

from tonnage.runtime.agent_settings import AgentSettings
from tonnage_agent.cards.blocking_calls import BlockingCalls
from tonnage_agent.cards.scan import NO_NUMA, Gpu, Links, Scan
from tonnage_agent.cards.xid_faults import XidFaults
from tonnage_agent.errors import NvmlMissing, ScanFailed

T = TypeVar("T")
log = structlog.get_logger()

_FAILURES = (pynvml.NVMLError, OSError)  # TimeoutError is one.
_ABSENT = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
)
_MISSING = (
    "the container runtime did not add NVIDIA's driver to the agent; install the container toolkit, and if "
    "`nvidia` is not the node's default runtime, set the chart's agent.runtimeClassName to its RuntimeClass"
)
_EVENTS_PER_SCAN = 1024
_NUMA_WORDS = 16
_NVLINK_SCORE = 100
_PATH_SCORES = {
    pynvml.NVML_TOPOLOGY_SYSTEM: 10,
    pynvml.NVML_TOPOLOGY_NODE: 20,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: 30,
    pynvml.NVML_TOPOLOGY_MULTIPLE: 40,
    pynvml.NVML_TOPOLOGY_SINGLE: 50,
    pynvml.NVML_TOPOLOGY_INTERNAL: 60,
}


@dataclass(frozen=True, slots=True)
class _Wiring:
    bus: str
    peers: list[str]  # the bus at the far end of each NVLink
    switch_links: int


class Nvml:
    """The `CardSource` for real cards. A card is unhealthy once it has reported an Xid error."""

    def __init__(self, settings: AgentSettings, seconds: float = 20) -> None:
        """Give each call `seconds`, which allows for a driver without persistence mode to wake each card."""
        self._calls = BlockingCalls(seconds)
        self._events: Any = None
        self._started = False
        self._watched: set[str] = set()
        self._unwatchable: set[str] = set()
        self._ignored_xids = settings.ignored_xids
        self._faults = XidFaults(settings.plugin_dir, settings.ignored_xids)
        self._faulty: dict[str, str] = {}
        self._faults_without_uuid: deque[tuple[Any, int]] = deque(maxlen=_EVENTS_PER_SCAN)
        self._links: Links = {}

    async def scan(self) -> Scan:
        """Return the cards that answer, and their links. Raises `ScanFailed` if the driver does not."""
        try:
            count = await self._calls.call("the driver", self._count)
        except pynvml.NVMLError_LibraryNotFound as error:
            raise NvmlMissing(f"NVML cannot list the cards: {error}: {_MISSING}") from error
        except _FAILURES as error:
            raise ScanFailed(f"NVML cannot list the cards: {error}") from error
        answers = await asyncio.gather(
            *(self._attempt(f"card {index}", partial(self._read, index)) for index in range(count))
        )
        answered = [answer for answer in answers if answer is not None]
        await self._attempt("the event queue", self._drain_events)
        await self._attempt("the faulty cards", self._record_faults)
        handles = {gpu.id: handle for gpu, handle in answered}
        # Wiring does not change, so a lost card keeps its scores.
        if handles.keys() - self._links.keys():
            self._links = await self._attempt("the topology", partial(_links, handles)) or self._links
        return Scan(
            [
                replace(gpu, healthy=gpu.id not in self._faulty, problem=self._faulty.get(gpu.id, ""))
                for gpu, _ in answered
            ],
            self._links,
            unresponsive=frozenset(index for index, answer in enumerate(answers) if answer is None),
        )

    async def _attempt(self, name: str, function: Callable[[], T]) -> T | None:
        """Return the result of a blocking NVML call, or None if it fails or hangs."""
        try:
            return await self._calls.call(name, function)
        except _FAILURES as error:
            log.warning("an NVML call failed", about=name, error=str(error))
            return None

    def _count(self) -> int:
        if not self._started:
            pynvml.nvmlInit()
            self._events = optional(pynvml.nvmlEventSetCreate)
            self._started = True
        return int(pynvml.nvmlDeviceGetCount())

    def _read(self, index: int) -> tuple[Gpu, Any]:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        mig = optional(pynvml.nvmlDeviceGetMigMode, handle)
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        gpu = Gpu(
            id=pynvml.nvmlDeviceGetUUID(handle),
            index=index,
            memory=0 if memory is None else memory.total >> 20,
            type=pynvml.nvmlDeviceGetName(handle),
            numa=_numa(handle),
            mig=mig is not None and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE,
            minor=optional(pynvml.nvmlDeviceGetMinorNumber, handle),
        )
        if self._events is not None and gpu.id not in self._watched:
            self._watch(gpu.id, handle)
        return gpu, handle

    def _watch(self, card: str, handle: Any) -> None:
        """Subscribe to the card's Xid errors. After a failure, the next scan tries again."""
        try:
            optional(
                pynvml.nvmlDeviceRegisterEvents, handle, pynvml.nvmlEventTypeXidCriticalError, self._events
            )
        except pynvml.NVMLError as error:
            if card not in self._unwatchable:
                log.warning("a card's faults cannot be watched yet", card=card, error=str(error))
            self._unwatchable.add(card)
        else:
            self._watched.add(card)

    def _drain_events(self) -> None:
        for _ in range(_EVENTS_PER_SCAN if self._events is not None else 0):
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, 1)
            except pynvml.NVMLError as error:
                if error.value == pynvml.NVML_ERROR_TIMEOUT:
                    return
                raise
            if event.eventData not in self._ignored_xids:
                self._faults_without_uuid.append((event.device, event.eventData))

    def _record_faults(self) -> None:
        """Record each new Xid error under its card's UUID.

        A card that has just failed may not tell its UUID, so its fault is kept until it does.
        """
        for fault in list(self._faults_without_uuid):
            with suppress(pynvml.NVMLError):
                card = pynvml.nvmlDeviceGetUUID(fault[0])
                self._faults.add(card, fault[1])
                self._faults_without_uuid = deque(
                    (other for other in self._faults_without_uuid if other is not fault), _EVENTS_PER_SCAN
                )
                log.error("a card reported a fault", card=card, xid=fault[1])
        self._faulty = self._faults.problems()


def optional(function: Callable[..., Any], *arguments: object) -> Any:
    """Return the result of an NVML function, or None if this card or driver has no such feature."""
    try:
        return function(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _ABSENT:
            return None
        raise


def _numa(handle: Any) -> int:
    # nvmlDeviceGetNumaNodeId is something else: the node that a card's own memory forms on some machines.
    try:
        words = pynvml.nvmlDeviceGetMemoryAffinity(handle, _NUMA_WORDS, pynvml.NVML_AFFINITY_SCOPE_NODE)
    except pynvml.NVMLError:
        # A card works without this, whatever the reason.
        return NO_NUMA
    nodes = [64 * i + bit for i, word in enumerate(words) for bit in range(64) if word >> bit & 1]
    return nodes[0] if nodes else NO_NUMA


def _wiring(handle: Any) -> _Wiring:
    peers, switch_links = [], 0
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if optional(pynvml.nvmlDeviceGetNvLinkState, handle, link) != pynvml.NVML_FEATURE_ENABLED:
            continue
        kind = optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            switch_links += 1
        elif (remote := optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link)) is not None:
            peers.append(remote.busId)
    return _Wiring(pynvml.nvmlDeviceGetPciInfo(handle).busId, peers, switch_links)


def _links(handles: dict[str, Any]) -> Links:
    """Return the score of each pair of cards: for their PCIe path, plus much more for each NVLink."""
    wiring = {card: _wiring(handle) for card, handle in handles.items()}
    links: Links = {card: {} for card in handles}
    for one, other in combinations(handles, 2):
        a, b = wiring[one], wiring[other]
        path = optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, handles[one], handles[other])
        direct = a.peers.count(b.bus)
        score = _PATH_SCORES.get(path, 0) + _NVLINK_SCORE * (direct or min(a.switch_links, b.switch_links))
        # Two cards that disagree about their links cannot be relied on as a pair.
        links[one][other] = links[other][one] = score if direct == b.peers.count(a.bus) else 0
    return links
