"""Each test runs the simulation as a command, since it replaces clocks and sources for its whole process."""

import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.plots import PLOTS, plot_of
from tests.simulation.safeguards import REMOVALS, hunt, is_found

ROOT = Path(__file__).parents[2]
SEEDS = 156  # about a minute of one core


def simulate(*options, **environ):
    command = [sys.executable, "-m", "tests.simulation", *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=os.environ | environ)


@pytest.mark.timeout(600)
def test_the_promises_hold_through_every_plot():
    done = simulate("--seeds", SEEDS, "--jobs", 1)

    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert {plot_of(seed) for seed in range(1, SEEDS + 1)} == PLOTS.keys()
    happened = {line.split(maxsplit=1)[1] for line in done.stdout.splitlines()}
    assert happened >= {"Binding", "move", "kill", "pause", "lose tail", "watch expired", "message repeated"}
    assert happened >= {"gang begun", "eviction", "deletion by force", "init containers run again"}
    assert happened >= {"node deleted", "request to two writers", "reclaim", "pod left gated"}


def test_a_seed_replays_its_failure_exactly():
    seed = hunt("binding-outlasts-time", 30).split()[1].rstrip(":")
    options = "--without", "binding-outlasts-time", "--replay", seed

    first, second = (simulate(*options, PYTHONHASHSEED=hashes) for hashes in ("1", "2"))

    assert first.returncode == 1
    assert "promise 2" in first.stdout.splitlines()[-1]
    assert first.stdout == second.stdout


@pytest.mark.parametrize(
    "name",
    [
        "writer-checks-quota",
        "settle-by-writing",
        "fence",
        "epoch-reloads-replica",
        "earmark-grows",
        "earmark-noted",
        "share-protects",
    ],
)
def test_it_finds_the_fault_when_a_safeguard_is_removed(name):
    assert is_found(failure := hunt(name, 60)), failure


@pytest.mark.parametrize("name", REMOVALS)
def test_every_removal_replaces_functions_that_exist(name):
    assert REMOVALS[name].plot in PLOTS
    assert REMOVALS[name].replacements
    for dotted in REMOVALS[name].replacements:
        replaced = pkgutil.resolve_name(dotted)
        assert callable(replaced) or isinstance(replaced, property)
