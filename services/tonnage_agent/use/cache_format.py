"""The layouts of the cache file in which HAMi-core counts one container's use, on 64-bit Linux.

The container can write anything there, so every count is checked and every value is only its own claim.
"""

import struct
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from itertools import compress

# Returns the bytes at an offset, given the offset and a length. It returns fewer past the file's end.
ReadAt = Callable[[int, int], bytes]

_MAGIC = 19920718
_MAX_CARDS, _MAX_PROCESSES, _UUID_BYTES = 16, 1024, 96
_START = struct.Struct("=iII")  # the magic number and, from version 1, the major and minor version
# After the processes: their count, the switch, the recent kernel and the priority. Then the last kernel.
_TAIL, _TIME = struct.Struct("=iiii"), struct.Struct("=Q")
_SWITCH, _RECENT_KERNEL = 4, 8
# HAMi-core records a launch in whole seconds, and at most once a second.
_LAUNCH_SLACK_SECONDS = 2


class Untrusted(Exception):
    """The cache file cannot be read, or is not one that a known HAMi-core would write."""


@dataclass(frozen=True, slots=True)
class Layout:
    """Where one version of HAMi-core keeps its fields, in bytes."""

    major: int
    uuids: int
    processes: int
    # The size of one process's slot, and offsets and strides within it.
    slot: int
    memory: int
    memory_stride: int
    cores: int
    cores_stride: int
    status: int

    @property
    def tail(self) -> int:
        """The offset of the fields that follow the processes."""
        return self.processes + _MAX_PROCESSES * self.slot

    @property
    def switch(self) -> int:
        """The offset of `utilization_switch`. While it is 0, the limit on cores is lifted."""
        return self.tail + _SWITCH

    @property
    def recent_kernel(self) -> int:
        """The offset of `recent_kernel`. A launch sets it to 2, and waits while it is negative."""
        return self.tail + _RECENT_KERNEL


# By the structure's size. The last is that of the builds of March and April 2026, which also say 1.1.
LAYOUTS = {
    1_197_896: Layout(0, 56, 1848, 1168, 8, 40, 792, 24, 1160),
    2_008_952: Layout(1, 64, 1856, 1960, 8, 64, 1176, 48, 1928),
    2_008_984: Layout(1, 96, 1888, 1960, 16, 64, 1184, 48, 1936),
}


@dataclass(frozen=True, slots=True)
class Counts:
    """What a container's live processes have of one card: bytes, and percent of its cores."""

    context: int
    module: int
    buffer: int
    total: int
    cores: int | None  # None unless HAMi-core has found every process in the driver's list


@dataclass(frozen=True, slots=True)
class Cache:
    """What one cache file says."""

    cards: Mapping[str, Counts]
    recent_kernel: int
    last_kernel: int | None  # in Unix seconds; None if this version does not record it

    def launched_since(self, unix_time: float) -> bool:
        """Return whether the last recorded launch may have come after a time."""
        return self.last_kernel is not None and self.last_kernel + _LAUNCH_SLACK_SECONDS > unix_time


def find_layout(size: int, read: ReadAt) -> Layout:
    """Return the layout of a file of `size` bytes, or raise `Untrusted`.

    Only the exact size tells the layouts apart, and a write at a guessed offset could corrupt a container.
    """
    # HAMi-core makes the file one byte longer than the structure.
    if (layout := LAYOUTS.get(size - 1) or LAYOUTS.get(size)) is None:
        raise Untrusted(f"no known version of HAMi-core has a cache of {size} bytes")
    magic, major, minor = _START.unpack(_exactly(read, 0, _START.size))
    if magic != _MAGIC:
        raise Untrusted("it lacks HAMi-core's magic number")
    if layout.major and major != layout.major:
        raise Untrusted(f"its version, {major}.{minor}, is unknown")
    return layout


def read_cache(size: int, read: ReadAt, cards: Collection[str]) -> Cache:
    """Return what a file says of `cards`, which are those that its container was granted.

    Raises `Untrusted`. The library changes the file meanwhile, so the parts may not add up to the total.
    """
    layout = find_layout(size, read)
    count, _, recent_kernel, _ = _TAIL.unpack(_exactly(read, layout.tail, _TAIL.size))
    if not 0 <= count <= _MAX_PROCESSES:
        raise Untrusted(f"it claims {count} processes")
    last_kernel = None
    if layout.major:
        (last_kernel,) = _TIME.unpack(_exactly(read, layout.tail + _TAIL.size, _TIME.size))
    names = _exactly(read, layout.uuids, _MAX_CARDS * _UUID_BYTES)
    listed = [names[at : at + _UUID_BYTES].partition(b"\0")[0] for at in range(0, len(names), _UUID_BYTES)]
    slots = memoryview(_exactly(read, layout.processes, count * layout.slot))
    counts = {
        card: _counts(layout, slots, listed.index(card.encode())) for card in cards if card.encode() in listed
    }
    return Cache(counts, recent_kernel, last_kernel)


def _counts(layout: Layout, slots: memoryview, index: int) -> Counts:
    """Add up one card's fields over the live processes. Strided views keep 1,024 of them cheap."""
    small, large = slots.cast("i"), slots.cast("Q")
    alive = small[layout.status // 4 :: layout.slot // 4].tolist()

    def total(offset: int) -> int:
        return sum(compress(large[offset // 8 :: layout.slot // 8], alive))

    memory = layout.memory + index * layout.memory_stride
    has_host_pids = all(compress(small[1 :: layout.slot // 4], alive))
    return Counts(
        context=total(memory),
        module=total(memory + 8),
        buffer=total(memory + 16),
        total=total(memory + 32),
        cores=min(total(layout.cores + index * layout.cores_stride), 100) if has_host_pids else None,
    )


def _exactly(read: ReadAt, offset: int, length: int) -> bytes:
    if len(data := read(offset, length)) != length:
        raise Untrusted("it was cut short")
    return data
