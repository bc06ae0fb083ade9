"""Compares Tonnage with a HAMi scheduler that runs on the same local stack, which must have no nodes.

The peer needs HAMi's default device configuration, with Ascend and Iluvatar enabled, and the scheduler name
hami-scheduler. Exits 1 if a difference is unexplained, and 2 if the run was cut short.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.comparison.cases.manifests import manifest_cases
from tests.comparison.cases.seeded import random_case
from tests.comparison.live.http import Trouble
from tests.comparison.live.rig import connected
from tests.comparison.live.switch_over import switch_over
from tests.comparison.live.trial import trial
from tests.comparison.report import Report
from tests.comparison.vendors import BACKENDS


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.comparison", description=__doc__)
    add = parser.add_argument
    add("--peer", required=True, metavar="URL", help="the peer's webhook and extender")
    add("--peer-metrics", metavar="URL", help="by default, port 9395 of the peer's host")
    add("--dir", required=True, type=Path, metavar="STACK", help="the stack's folder")
    add("--manifests", type=Path, metavar="FOLDER", help="compare every pod and pod template in it")
    add("--cases", type=int, default=0, metavar="N", help="compare N random clusters, of 2 to 5 pods each")
    add("--seed", type=int, default=1, metavar="N", help="the first case's seed; the others count up from it")
    add("--vendor", action="append", choices=BACKENDS, help="skip the cases of other backends")
    add("--switch-over", action="store_true", help="hand running pods over, in both directions")
    add("-o", "--output", choices=("text", "json"), default="text")
    options = parser.parse_args()
    if not (options.manifests or options.cases > 0 or options.switch_over):
        parser.error("give --manifests, --cases or --switch-over")
    if options.manifests and not options.manifests.is_dir():
        parser.error(f"{options.manifests} is not a folder")
    if not (options.dir / "stack.json").is_file():
        parser.error(f"no stack is running in {options.dir}")
    return options


async def _compare(options: argparse.Namespace, report: Report) -> None:
    backends, peer = options.vendor or list(BACKENDS), options.peer.rstrip("/")
    metrics = options.peer_metrics or f"http://{urlsplit(peer).hostname}:9395"
    cases = list(manifest_cases(options.manifests)) if options.manifests else []
    cases += map(random_case, range(options.seed, options.seed + options.cases))
    async with connected(options.dir, peer, metrics.removesuffix("/metrics"), report) as rig:
        await rig.run([case for case in cases if case.backend in backends], trial)
        if options.switch_over:
            await switch_over(rig, options.seed, backends)


def main() -> int:
    options, report, stopped = _options(), Report(), False
    try:
        asyncio.run(_compare(options, report))
    except (Trouble, TimeoutError, KeyboardInterrupt) as error:
        print(f"The comparison stopped early, so the counts are partial: {error!r}", file=sys.stderr)
        stopped = True
    print(json.dumps(report.as_json(), indent=1) if options.output == "json" else "\n".join(report.lines()))
    return 2 if stopped else 1 if report.unexplained else 0


if __name__ == "__main__":
    sys.exit(main())
