"""Shows that the simulation can fail: python -m tests.simulation.safeguards [NAME...]

Each safeguard is taken out of the source as it is imported, and seeds are run until one finds the fault.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import SourceFileLoader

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
    """The first broken promise, or else None. A mere exception shows only that the removal was clumsy."""
    options = ["--without", name, "--plot", PLOT_FOR[name], "--seeds", str(seeds), "--jobs", "1", "--stop"]
    done = subprocess.run(
        [sys.executable, "-m", "tests.simulation", *options], capture_output=True, text=True
    )
    first = done.stdout.partition("\n")[0]
    assert not done.stderr, done.stderr
    assert "Traceback" not in first, done.stdout
    return first if done.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REMOVALS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=500, metavar="N", help="the most to try for each")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    options, missed = parser.parse_args(), 0
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda name: hunt(name, options.seeds), options.names)
        for name, found in zip(options.names, results, strict=True):
            print(f"{name:28} {(found or 'NOT FOUND')[:100]}", flush=True)
            missed += found is None
    print(f"{len(options.names) - missed} of {len(options.names)} were found.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
