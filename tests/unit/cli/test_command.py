import subprocess
import sys
from importlib.metadata import version

import pytest


def tonnage(*arguments):
    command = [sys.executable, "-m", "tonnage_cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def error_line(done):
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_version():
    assert tonnage("--version").stdout == f"tonnage {version('tonnage')}\n"


def test_an_unknown_service_is_named_as_typed():
    line = error_line(tonnage("run", "[bold]x"))
    assert "[bold]x" in line
    assert "accounting" in line


@pytest.mark.parametrize("command", ["up", "run"])
def test_a_bad_setting_is_named_and_nothing_starts(tmp_path, command):
    config = tmp_path / "settings.yaml"
    config.write_text("scheduler: {nmae: x}")
    rest = ["--detach", "--dir", tmp_path / "stack"] if command == "up" else ["scheduler"]
    assert "nmae" in error_line(tonnage(command, *rest, "--config", config))
    assert list(tmp_path.iterdir()) == [config]


@pytest.mark.parametrize(
    ("entry", "flags", "said"),
    [("{model: H100, cards: many}", [], "entry 1: `cards`"), ("{model: H100}", ["--nodes", "2"], "not both")],
)
def test_a_bad_fleet_is_named_and_nothing_starts(tmp_path, entry, flags, said):
    fleet = tmp_path / "fleet.yaml"
    fleet.write_text(f"- {entry}")
    assert said in error_line(tonnage("up", "--dir", tmp_path / "stack", "--fleet", fleet, *flags))
    assert list(tmp_path.iterdir()) == [fleet]


def test_up_will_not_clear_a_folder_that_is_not_a_stacks(tmp_path):
    diary = tmp_path / "logs" / "diary"
    diary.parent.mkdir()
    diary.touch()
    assert "already holds logs" in error_line(tonnage("up", "--detach", "--dir", tmp_path))
    assert diary.exists()


def test_down_without_a_stack_changes_nothing(tmp_path):
    done = tonnage("down", "--dir", tmp_path)
    assert (done.returncode, done.stdout) == (0, f"No stack is running in {tmp_path}.\n")
    assert not list(tmp_path.iterdir())
