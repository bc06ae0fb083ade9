"""Keeps a sample of the newest device pods, placed or not, from which `tight` learns the workload."""

from zlib import crc32

from msgspec.structs import replace

from tonnage.accounts.changes import SAMPLE_SIZE, SampleChange
from tonnage.ledger.state import WriterState
from tonnage.model.devices import ANY_CARD, Ask, PodShape, Role, Selector
from tonnage.model.objects import Pod
from tonnage.model.pod_info import PodInfo

_MOST_TYPES = 8
_LONGEST_TYPE = 64


class WorkloadSampler:
    """Fills `Accounts.sample` with the shapes of pods.

    A pod's UID picks its slot, and the newest pod keeps the slot, so a takeover's list may come in any order.
    """

    def __init__(self, state: WriterState) -> None:
        self._state = state
        self._versions = [0] * SAMPLE_SIZE  # of the pod in each slot
        # By slot: the newest pod so far of a takeover's list.
        self._deferred: dict[int, tuple[Pod, PodInfo]] = {}

    def offer(self, pod: Pod, view: PodInfo) -> None:
        """Put a pod that is seen for the first time in its slot, unless a newer pod is there."""
        slot = crc32(view.uid.encode()) % SAMPLE_SIZE
        if not view.asks or view.version <= self._versions[slot]:
            return
        self._versions[slot] = view.version
        if self._state.outcome.loading:
            self._deferred[slot] = pod, view
        else:
            self._deferred.pop(slot, None)
            self._write(slot, pod, view)

    def flush(self) -> None:
        """Write the last pod that a takeover's list put in each slot. The others are not worth the work."""
        for slot, (pod, view) in self._deferred.items():
            self._write(slot, pod, view)
        self._deferred.clear()

    def _write(self, slot: int, pod: Pod, view: PodInfo) -> None:
        ask = max(view.asks, key=_size)
        ask = replace(
            ask, container=0, name="", role=Role.APP, selector=self._type_selector(pod, ask), tags=()
        )
        self._state.write(SampleChange(slot, PodShape(ask, view.host)))

    def _type_selector(self, pod: Pod, ask: Ask) -> Selector:
        """Return the part of the pod's selector that chooses card types, cut to a bounded size."""
        selector = self._state.adapter.read_selector(pod, ask.vendor)
        return (
            selector
            if selector is ANY_CARD
            else Selector(_shortened(selector.types), _shortened(selector.not_types))
        )


def _size(ask: Ask) -> tuple[bool, int, int]:
    return ask.role is not Role.INIT, ask.count, ask.memory


def _shortened(types: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(card_type[:_LONGEST_TYPE] for card_type in types[:_MOST_TYPES])
