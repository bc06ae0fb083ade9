"""Shows that the simulation can fail: python -m tests.simulation.safeguards [NAME...]

Each safeguard is taken out of the source as it is imported, and seeds are run until one finds the fault.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader
from pathlib import Path

from tests.simulation.removals import PLOT_FOR, REMOVALS


def without(name, path, source):
    for file, old, new in REMOVALS[name]:
        if path.endswith(f"/{file}"):
            assert source.count(old) == 1, f"{name}: {file} must have {old!r} once"
            source = source.replace(old, new)
    return source


def remove(name):
    """Call it before any of the product is imported."""
    compiled = SourceFileLoader.get_code

    def get_code(loader, module):
        if not any(loader.path.endswith(f"/{file}") for file, _, _ in REMOVALS[name]):
            return compiled(loader, module)
        return loader.source_to_code(without(name, loader.path, loader.get_source(module)), loader.path)

    SourceFileLoader.get_code = get_code


def hunt(name, seeds):
    """The first failure. Only one that names a promise counts: an exception shows a clumsy removal."""
    options = ["--without", name, "--plot", PLOT_FOR[name], "--seeds", str(seeds), "--jobs", "1", "--stop"]
    command = [sys.executable, "-m", "tests.simulation", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])
    return done.stdout.partition("\n")[0] if done.returncode else "no seed failed"


def is_found(failure):
    return bool(re.match(r"seed \d+: at \S+ s, (promise \d|lock|gang|preemption): ", failure))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REMOVALS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=500, metavar="N", help="the most to try for each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    options, missed = parser.parse_args(), 0
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda name: hunt(name, options.seeds), options.names)
        for name, failure in zip(options.names, results, strict=True):
            print(f"{name:26} {'' if is_found(failure) else 'MISSED: '}{failure[:90]}", flush=True)
            missed += not is_found(failure)
    print(f"{len(options.names) - missed} of {len(options.names)} were found.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
