"""HAMi-core's cache files, as a container would leave them. The offsets share nothing with the agent's."""

import struct
from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Offsets:
    """As `offsetof` gives them for HAMi-core's header."""

    version: tuple[int, int] | None
    size: int
    uuids: int
    procs: int
    slot: int
    used: int
    used_stride: int
    sm_util: int
    util_stride: int
    status: int
    proc_num: int


VERSIONS = {
    "0": Offsets(None, 1197896, 56, 1848, 1168, 8, 40, 792, 24, 1160, 1197880),
    "1.1": Offsets((1, 1), 2008952, 64, 1856, 1960, 8, 64, 1176, 48, 1928, 2008896),
    "shifted": Offsets((1, 1), 2008984, 96, 1888, 1960, 16, 64, 1184, 48, 1936, 2008928),
    "1.2": Offsets((1, 2), 2008952, 64, 1856, 1960, 8, 64, 1176, 48, 1928, 2008896),
}


def process(*cards, status=1, host_pid=4242):
    """Each card is (MiB of buffers, percent of cores). It also has 2 MiB of context and 1 of module."""
    return cards, status, host_pid


def cache_bytes(cards, *processes, version="1.2", last_kernel=0, count=None, **tail):
    at = VERSIONS[version]
    data = bytearray(at.size + 1)
    struct.pack_into("=i", data, 0, 19920718)
    if at.version:
        struct.pack_into("=II", data, 4, *at.version)
        struct.pack_into("=Q", data, at.proc_num + 16, int(last_kernel))
    for index, card in enumerate(cards):
        struct.pack_into("96s", data, at.uuids + 96 * index, card.encode())
    for number, (uses, status, host_pid) in enumerate(processes):
        slot = at.procs + number * at.slot
        struct.pack_into("=ii", data, slot, 7 + number, host_pid)
        struct.pack_into("=i", data, slot + at.status, status)
        for index, (mib, cores) in enumerate(uses):
            amounts = (each * MIB for each in (2, 1, mib, 0, mib + 3))
            struct.pack_into("=5Q", data, slot + at.used + index * at.used_stride, *amounts)
            struct.pack_into("=Q", data, slot + at.sm_util + index * at.util_stride, cores)
    fields = {"switch": 1, "recent_kernel": 0, "priority": 1} | tail
    struct.pack_into("=4i", data, at.proc_num, len(processes) if count is None else count, *fields.values())
    return data


def feedback_in(path):
    """`paused`, `limited` or `bursting`."""
    at = next(each for each in VERSIONS.values() if each.size + 1 == path.stat().st_size)
    with path.open("rb") as file:
        file.seek(at.proc_num + 4)
        switch, recent_kernel = struct.unpack("=ii", file.read(8))
    return "paused" if recent_kernel < 0 else "limited" if switch else "bursting"
