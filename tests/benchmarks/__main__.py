"""Measures Tonnage against a floor and any other extender, on a cluster of its own. Exits 1 on a miss."""

import argparse
import asyncio
import gc
import sys
import tempfile
from pathlib import Path

import stamina
import uvloop

from tests.benchmarks import history, packing, topology
from tests.benchmarks.console import screens
from tests.benchmarks.speed.cluster import cluster_in
from tests.benchmarks.speed.report import Report
from tests.benchmarks.speed.rows import ROWS, Rows

_ALL = (*ROWS, "topology", "packing", "history", "console")


def parse(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=_ALL, default=_ALL, metavar="ROW", help=f"of {', '.join(_ALL)}")
    add("--peer", type=lambda url: url.rstrip("/"), metavar="URL", help="an extender with /filter and /bind")
    add("--peer-command", metavar="COMMAND", help="runs the peer, with KUBECONFIG set, only for its turns")
    add("--dir", type=Path, metavar="FOLDER", help="for the kubeconfig and the logs; by default, temporary")
    for name, default, meaning in (
        ("nodes", 1000, "nodes of 8 cards"),
        ("pods", 10_000, "bound pods"),
        ("large-nodes", 5000, "nodes for large, takeover and console"),
        ("large-pods", 50_000, "bound pods for large, takeover and console"),
        ("calls", 2000, "filter calls"),
        ("burst", 500, "pods to bind"),
        ("waiting", 1000, "unschedulable pods for crowd"),
        ("gang", 4096, "members for gang"),
        ("seconds", 30, "after which a series of calls or a burst is cut short"),
    ):
        add(f"--{name}", type=_positive, default=default, metavar="N", help=f"{meaning} ({default})")
    options = parser.parse_args(arguments)
    if options.peer_command and not options.peer:
        parser.error("--peer-command needs --peer")
    if {"large", "takeover"} & set(options.rows) and (
        options.large_nodes < options.nodes or options.large_pods < options.pods
    ):
        parser.error("the cluster only grows, so the large sizes cannot be the smaller")
    return options


def _positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


async def measure(folder, options, report):
    async with cluster_in(folder) as cluster:
        await Rows(cluster, options, report).run()


def main():
    options, report = parse(), Report()
    # The caller's own collections would show in every contender's times.
    gc.freeze()
    gc.set_threshold(50_000)
    stamina.instrumentation.set_on_retry_hooks([])
    if set(options.rows) & set(ROWS):
        with tempfile.TemporaryDirectory() as folder:
            uvloop.run(measure(options.dir or Path(folder), options, report))
    if "topology" in options.rows:
        report.row("Topology")
        report.missed += topology.main()
    if "packing" in options.rows:
        report.row("Packing")
        report.missed += packing.main([])
    if "history" in options.rows:
        report.row("History")
        report.missed += history.main([])
    if "console" in options.rows:
        asyncio.run(screens.measure(options.large_nodes, options.large_pods, report))
    report.row(f"Targets missed: {report.missed}")
    return 1 if report.missed else 0


if __name__ == "__main__":
    sys.exit(main())
