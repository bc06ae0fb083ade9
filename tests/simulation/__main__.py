"""Runs accounting, the scheduler and refit through seeded storms: python -m tests.simulation"""

import argparse
import asyncio
import gc
import os
import sys
from collections import Counter
from itertools import count, islice
from multiprocessing import get_context

import stamina
import structlog

from tests.simulation.plots import PLOTS, plot_of
from tests.simulation.queues.world import QueueWorld
from tests.simulation.safeguards import REMOVALS
from tests.simulation.world import World

_SEEDS_A_PROCESS = 200


def configure_logs(shown):
    def as_note(logger, method, entry):
        if process := getattr(asyncio.get_running_loop().host, "process", None):
            process.world.note(f"{process} logs", entry)
        raise structlog.DropEvent

    level = structlog.make_filtering_bound_logger("info" if shown else "critical")
    structlog.configure(processors=[as_note], wrapper_class=level, cache_logger_on_first_use=True)
    stamina.instrumentation.set_on_retry_hooks([])


def run(seed, verbose=False):
    has_queues = "queues" in (PLOTS[plot_of(seed)].features or ())
    return (QueueWorld if has_queues else World)(seed, verbose).run()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1, metavar="SEED")
    parser.add_argument("--seeds", type=int, default=100, metavar="N")
    parser.add_argument("--plot", choices=PLOTS, metavar="NAME", help="skip the seeds that have another")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one, and print all that happens")
    parser.add_argument("--stop", action="store_true", help="at the first failure")
    parser.add_argument("--without", choices=REMOVALS, metavar="SAFEGUARD")
    options = parser.parse_args()
    if options.without:
        REMOVALS[options.without].apply()
    configure_logs(shown=options.replay is not None)
    if options.replay is not None:
        outcome = run(options.replay, verbose=True)
        print(outcome.failure or "The promises held.", f"(digest {outcome.digest:08x})")
        return bool(outcome.failure)
    # As in a real service. By default, collections take a tenth of the time.
    gc.freeze()
    gc.set_threshold(50_000)
    tally = Counter()
    seeds = (seed for seed in count(options.first) if options.plot in (None, plot_of(seed)))
    # A process keeps some 2 MiB of each world that it has run.
    with get_context("fork").Pool(options.jobs, maxtasksperchild=_SEEDS_A_PROCESS) as pool:
        for outcome in pool.imap(run, islice(seeds, options.seeds)):
            tally += outcome.tally + Counter({"seed": 1, "failure": bool(outcome.failure)})
            if outcome.failure:
                print(f"seed {outcome.seed}: {outcome.failure}", flush=True)
                if options.stop:
                    break
    for name, number in sorted(tally.items()):
        print(f"{number:12,} {name}")
    return bool(tally["failure"])


if __name__ == "__main__":
    sys.exit(main())
