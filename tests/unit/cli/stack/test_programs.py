from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tonnage_cli.errors import CommandError
from tonnage_cli.stack import programs


class Source:
    label = "tool-1"

    def __init__(self, during=lambda: None):
        self.installs = 0
        self.during = during

    def install(self, prefix):
        self.installs += 1
        (prefix / "bin").mkdir()
        self.during()
        (prefix / "bin" / "tool").touch()


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "tonnage"


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def test_a_program_on_path_is_used_and_nothing_is_installed(tmp_path, monkeypatch, cache):
    etcd = script(tmp_path / "etcd", "")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert programs.find("etcd") == etcd
    assert not cache.exists()


def test_a_missing_program_is_installed_once(monkeypatch, cache):
    source = Source()
    monkeypatch.setitem(programs.SOURCES, "tool", source)
    assert programs.find("tool") == programs.find("tool") == cache / "tool-1" / "bin" / "tool"
    assert source.installs == 1


def test_an_interrupted_install_is_done_again_from_nothing():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        programs.installed(Source(interrupt))
    assert (programs.installed(Source()) / "bin" / "tool").exists()


def test_a_second_caller_waits_for_the_install_under_way(monkeypatch):
    begun, contended = Event(), Event()
    first, second = Source(lambda: (begun.set(), contended.wait())), Source()
    with ThreadPoolExecutor() as pool:
        pool.submit(programs.installed, first)
        begun.wait()
        # The notice is printed after the caller has found the install incomplete.
        monkeypatch.setattr(programs.err, "print", lambda text: contended.set())
        assert (programs.installed(second) / "bin" / "tool").exists()
    assert (first.installs, second.installs) == (1, 0)


def test_a_failed_build_says_why_in_one_line(tmp_path, monkeypatch):
    script(tmp_path / "go", "echo downloading >&2; echo 'no space left' >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(CommandError, match=r"^cannot build nats-server-.*go: no space left$"):
        programs.find("nats-server")
