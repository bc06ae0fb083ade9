"""HAMi-core's cache file, which a container can write. An input is a list of edits to a sound one."""

import msgspec

from tests.fuzz.target import lines_of, pairs_in, target
from tests.support.cache_files import MIB, VERSIONS, cache_bytes, process
from tests.unit.agent.builders import HOLDERS, UID, cards, holding
from tonnage.model.use import SliceUse
from tonnage_agent.use.cache_format import Untrusted, read_cache
from tonnage_agent.use.measuring import measure
from tonnage_agent.use.metrics import use_metrics
from tonnage_agent.use.slice_histories import SliceHistories

[HOLDER] = HOLDERS.read(holding(UID, {"GPU-a": (1000, 30), "GPU-b": (1000, 30)}), cards())


def seed(version):
    """Each line but the first two has an offset, and the 64 bits to put there."""
    at = VERSIONS[version]
    fields = {at.proc_num: 3, at.proc_num + 8: 2, at.proc_num + 16: 1700000000, at.uuids + 200: 65}
    fields |= {at.procs + offset: 1 for offset in (0, at.used, at.used + 32, at.sm_util, at.slot + at.status)}
    return lines_of({"version": version, "size": at.size + 1} | fields)


def edited(data):
    edits = pairs_in(data)
    version = edits.pop("version", "")
    sound = cache_bytes(
        HOLDER.cards, process((10, 5), (20, 6)), version=version if version in VERSIONS else "0"
    )
    for where, value in edits.items():
        try:
            number = int(value) % 2**64
            if where == "size":
                sound = sound[:number].ljust(min(number, 3 * MIB), b"\0")
            else:
                at = int(where) % max(len(sound) - 8, 1)
                sound[at : at + 8] = number.to_bytes(8, "little")
        except ValueError:
            continue
    return sound


@target(
    *map(seed, VERSIONS), words="1024 1025 1197896 1197897 2008952 2008953 2008985 4 8", refusal=Untrusted
)
def cache_file(data):
    content = edited(data)
    cache = read_cache(len(content), lambda at, length: bytes(content[at : at + length]), HOLDER.cards)
    samples = measure([HOLDER], {HOLDER.key: cache}, {}, 1700000000, counting_down=True)
    histories = SliceHistories(idle_after=1)
    for now in (0, 5, 10):
        histories.add(samples, {}, now)

    report = msgspec.json.decode(msgspec.json.encode(histories.take_report(10)), type=list[SliceUse])
    assert all(use.card in HOLDER.cards and use.memory <= 1000 and not use.idle_seconds for use in report)
    for line in "".join(use_metrics("n", [], samples, old_names=True)).splitlines():
        assert line.startswith("#") or 0 <= float(line.rpartition(" ")[2]) < 2**40
