"""Each version of HAMi-core's file, and whatever else a container may leave in its folder."""

import fcntl
import os
import signal
import struct
import threading
from pathlib import Path

import pytest

from tests.support.cache_files import MIB, VERSIONS, cache_bytes, feedback_in, process
from tests.support.waiting import until
from tonnage_agent.use.cache_folder import CacheFolder
from tonnage_agent.use.cache_format import Cache, Counts, Untrusted, read_cache
from tonnage_agent.use.caches import Caches
from tonnage_agent.use.feedback import Feedback

PAUSE = Feedback(paused=True, limited=True)


def read(data, cards="ab"):
    return read_cache(len(data), lambda at, length: bytes(data[at : at + length]), cards)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "own").mkdir()
    return CacheFolder(tmp_path / "own", tmp_path / "variables")


@pytest.mark.parametrize("version", VERSIONS)
def test_the_live_processes_are_added_up_for_each_granted_card(version):
    processes = process((1, 1), (10, 20), (5, 5)), process((9, 9), (9, 9), status=0), process((0, 0), (30, 7))
    data = cache_bytes("xab", *processes, process((9, 9), (9, 9)), count=3, version=version, last_kernel=77)

    assert read(data, "abc") == Cache(
        {
            "a": Counts(4 * MIB, 2 * MIB, 40 * MIB, 46 * MIB, 27),
            "b": Counts(2 * MIB, MIB, 5 * MIB, 8 * MIB, 5),
        },
        recent_kernel=0,
        last_kernel=None if version == "0" else 77,
    )


def test_cores_are_unknown_while_the_library_has_not_found_a_process():
    assert read(cache_bytes("a", process((1, 0), host_pid=0))).cards["a"].cores is None


@pytest.mark.parametrize("version", VERSIONS)
def test_feedback_changes_only_its_two_fields(folder, tmp_path, version):
    (file := tmp_path / "own/1.cache").write_bytes(
        cache_bytes("a", process((1, 1)), version=version, switch=0)
    )

    folder.tell(PAUSE)

    assert file.read_bytes() == cache_bytes("a", process((1, 1)), version=version, switch=1, recent_kernel=-1)


SOUND = bytes(cache_bytes("a", process((1, 1))))


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "cache of 0 bytes"),
        (SOUND[:1_500_000], "cache of 1500000 bytes"),
        (SOUND + bytes(64), "no known version"),
        (bytes(len(SOUND)), "magic number"),
        (SOUND[:4] + struct.pack("=I", 2) + SOUND[8:], "version, 2.2, is unknown"),
    ],
    ids=["empty", "cut", "longer", "zeros", "version"],
)
def test_a_file_of_no_known_layout_is_neither_read_nor_written(folder, tmp_path, content, reason):
    (file := tmp_path / "own/1.cache").write_bytes(content)

    with pytest.raises(Untrusted, match=reason):
        folder.read("a")
    folder.tell(PAUSE)

    assert file.read_bytes() == content


@pytest.mark.parametrize("count", [-1, 1025, 2**31 - 1])
def test_an_impossible_count_of_processes_is_refused(count):
    with pytest.raises(Untrusted, match=f"claims {count} processes"):
        read(cache_bytes("a", count=count))


def test_a_file_that_shrinks_while_it_is_read_is_refused():
    with pytest.raises(Untrusted, match="cut short"):
        read_cache(len(SOUND), lambda at, length: SOUND[:4096][at : at + length], "a")


@pytest.mark.parametrize(
    "make",
    [os.symlink, os.link, lambda _, path: os.mkfifo(path), lambda _, path: path.mkdir()],
    ids=["symlink", "hard link", "fifo", "folder"],
)
def test_nothing_but_a_plain_file_is_opened(folder, tmp_path, make):
    (neighbours := tmp_path / "other.cache").write_bytes(SOUND)
    make(neighbours, tmp_path / "own/1.cache")

    with pytest.raises(Untrusted, match="not a plain file"):
        folder.read("a")
    folder.tell(PAUSE)

    assert neighbours.read_bytes() == SOUND


def test_a_lease_on_the_file_is_not_waited_for(folder, tmp_path):
    (file := tmp_path / "own/1.cache").write_bytes(SOUND)
    with file.open("rb") as held:
        # The holder is told of each attempt to open the file, here with a signal that does nothing.
        fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        except OSError as error:
            pytest.skip(f"this file system has no leases: {error}")

        with pytest.raises(Untrusted, match="temporarily unavailable"):
            folder.read("a")


def test_the_file_that_the_container_was_given_is_found_in_a_flood(folder, tmp_path):
    for number in range(1000):
        (tmp_path / f"own/{number}").touch()
    with pytest.raises(Untrusted, match="over 64 files"):
        folder.read("a")

    (tmp_path / "own/given.cache").write_bytes(SOUND)
    (tmp_path / "own/newer.cache").touch()
    (tmp_path / "variables").write_text("A=b\nCUDA_DEVICE_MEMORY_SHARED_CACHE=/usr/local/vgpu/given.cache\n")
    assert folder.read("a").cards["a"].buffer == MIB


def test_under_hamis_plugin_the_newest_file_is_read_and_all_are_released(folder, tmp_path):
    assert folder.read("a") is None
    files = [tmp_path / f"own/{name}.cache" for name in "bac"]
    for age, file in enumerate(files):
        file.write_bytes(cache_bytes("a", process((age, 0)), recent_kernel=-1, switch=0))
        os.utime(file, (0, 1000 - age))

    assert folder.read("a").cards["a"].buffer == 0
    folder.release()
    assert set(map(feedback_in, files)) == {"limited"}


def test_a_write_that_comes_after_the_last_release_does_nothing(folder, tmp_path):
    (file := tmp_path / "own/1.cache").write_bytes(SOUND)

    folder.release(close=True)
    folder.tell(PAUSE)

    assert feedback_in(file) == "limited"


async def test_a_file_that_never_answers_holds_up_no_other(node, monkeypatch):
    stuck, sound, answer, pread = node.add(), node.add(recent_kernel=-1), threading.Event(), os.pread

    def slow_pread(file, *rest):
        if stuck in str(Path(f"/proc/self/fd/{file}").readlink()):
            answer.wait()
        return pread(file, *rest)

    async def released():
        await Caches(node.hook, seconds=0.2).release_all()
        return feedback_in(node.file(sound)) == "limited"

    monkeypatch.setattr(os, "pread", slow_pread)
    try:
        assert await until(released)
    finally:
        answer.set()
