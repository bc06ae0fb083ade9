"""`make overload`. It fails if a figure misses its target."""

import argparse
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.overload import lifetimes, waiting
from tests.overload.sites import light_site, real_site


async def _lifetimes(folder, options):
    async with (real_site if options.real else light_site)(folder) as site:
        return await lifetimes.measure(site, options.lifetimes)


PARTS = {"waiting": lambda folder, options: waiting.measure(folder, options.waiting), "lifetimes": _lifetimes}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.overload", description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--waiting", type=int, default=5000, help="how many pods wait")
    parser.add_argument("--lifetimes", type=int, default=100_000, help="how many pods come and go")
    parser.add_argument("--real", action="store_true", help="they do so on a real API server, which is slow")
    options, misses = parser.parse_args(), []
    for name in [options.only] if options.only else PARTS:
        with tempfile.TemporaryDirectory(prefix="tonnage-overload-") as folder:
            misses += uvloop.run(PARTS[name](Path(folder), options))
    sys.exit("\n".join(f"missed: {miss}" for miss in misses) or None)


main()
