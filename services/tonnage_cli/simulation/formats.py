"""HAMi's annotations, read as its device plugin reads them.

This shares no code with the scheduler on purpose: it is the check on what the scheduler writes.
"""

import re
from dataclasses import dataclass

LOCK = "hami.io/mutex.lock"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
ALLOCATED = "hami.io/vgpu-devices-allocated"
BIND_PHASE = "hami.io/bind-phase"
BIND_TIME = "hami.io/bind-time"
ASSIGNED_NODE = "hami.io/vgpu-node"

_TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)"
_LOCK = re.compile(rf"{_TIME}(?:,([a-z0-9-]+),([a-z0-9.-]+))?", re.ASCII)
_DEVICE = re.compile(r"([^,]+),([^,]+),(\d{1,19}),(\d{1,19})", re.ASCII)


class AllocationError(Exception):
    """The device plugin cannot serve the container."""


@dataclass(frozen=True)
class Slice:
    """One container's share of one card, as an allocation annotation lists it."""

    uuid: str
    kind: str
    memory: int
    cores: int


def lock_holder(value: str | None) -> tuple[str, str] | None:
    """Return the namespace and name of the pod that holds a node lock.

    Returns None if there is no lock, or if it has the older form, which is only a time.
    """
    if value is None:
        return None
    if not (match := _LOCK.fullmatch(value)):
        raise AllocationError(f"unreadable node lock {value[:400]!r}")
    return (match[1], match[2]) if match[1] else None


def read_segments(text: str) -> list[list[Slice]]:
    """Parse an allocation annotation into segments: a list of slices for each container, in order.

    A `;` at the end of the text gives one more, empty, segment.
    """
    return [[_read_slice(item) for item in segment.split(":") if item] for segment in text.split(";")]


def write_segments(segments: list[list[Slice]]) -> str:
    """Return the allocation annotation that lists each container's slices."""
    return "".join(
        "".join(f"{part.uuid},{part.kind},{part.memory},{part.cores}:" for part in segment) + ";"
        for segment in segments
    )


def environment(segment: list[Slice], vendor: str = "NVIDIA") -> dict[str, str]:
    """Return the environment variables that give a container its slices.

    NVIDIA's also carry the limits that HAMi-core enforces. Other vendors' only name the cards.
    """
    if vendor != "NVIDIA":
        return {f"{vendor}_VISIBLE_DEVICES": ",".join(part.uuid for part in segment)}
    if any(vendor not in part.kind for part in segment):
        raise AllocationError(f"a device's type lacks the word {vendor}")
    return {
        "NVIDIA_VISIBLE_DEVICES": ",".join(part.uuid for part in segment),
        **{f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{part.memory}m" for index, part in enumerate(segment)},
        "CUDA_DEVICE_SM_LIMIT": str(segment[0].cores),
    }


def _read_slice(text: str) -> Slice:
    if not (match := _DEVICE.fullmatch(text)):
        raise AllocationError(f"unreadable device {text[:400]!r}")
    return Slice(match[1], match[2], int(match[3]), int(match[4]))
