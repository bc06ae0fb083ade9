"""Shows that the simulation can fail: python -m tests.simulation.safeguards [NAME...]

Each safeguard's functions are replaced by careless ones, and seeds are run until one finds the fault.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.simulation.removal import all_removals

REMOVALS = all_removals()


def hunt(name, seeds):
    """The first failure. Only one that names a promise counts: an exception shows a clumsy removal."""
    options = [
        "--without",
        name,
        "--plot",
        REMOVALS[name].plot,
        "--seeds",
        str(seeds),
        "--jobs",
        "1",
        "--stop",
    ]
    command = [sys.executable, "-m", "tests.simulation", *options]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2])
    return done.stdout.partition("\n")[0] if done.returncode else "no seed failed"


def is_found(failure):
    return bool(re.match(r"seed \d+: at \S+ s, (promise \d|lock|gang|preemption|queue): ", failure))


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
