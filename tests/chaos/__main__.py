"""`make chaos`: every fault under load, with the time to the next bind after each."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import structlog
import uvloop

from tests.chaos.faults import FAULTS
from tests.chaos.trial import trial_in

# With queues every pod goes through the cycle, so they get a cluster of their own, and these faults.
_WITH_QUEUES = "kill-accounting", "pause-accounting", "kill-scheduler", "kill-extender", "wipe-nats", "410"


async def run(folder, names, seed, *, queues):
    async with trial_in(folder, seed, queues=queues) as trial:
        print("\nWith queues" if queues else "\nWithout queues")
        print(f"{'Seconds after':50} next bind  longest gap  target  load")
        for name in names:
            shown = len(trial.outages)
            await FAULTS[name](trial)
            await trial.recover()
            for each in trial.outages[shown:]:
                figures = f"{each.next_bind:9.1f} {each.longest_gap:12.1f} {each.target:7}"
                note = f"{os.getloadavg()[0]:5.1f}{'  MISSED' * missed(each)}"
                print(f"{each.fault:50} {figures} {note}", flush=True)
        judge = await trial.verdict()
    print(f"\nAll {trial.history.revision} of etcd's revisions were seen: {_counts(judge.tally)}.")
    print(f"No limit was exceeded. Times exactly full: {_counts(judge.reached)}.")
    print(
        "Every container got its own slice. The ledger equals a recount, and no lock or fitting pod is left."
    )
    reasons = "a higher priority" + ", or from a queue that had borrowed" * queues
    print(f"Every gang started whole, and nobody was evicted except for {reasons}.")
    return not any(map(missed, trial.outages))


def missed(outage):
    return max(outage.next_bind, outage.longest_gap) >= outage.target


def _counts(counter):
    return ", ".join(f"{name} {count}" for name, count in sorted(counter.items()))


def main():
    parser = argparse.ArgumentParser("make chaos ARGS=", description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, metavar="|".join(FAULTS))
    parser.add_argument("--only", choices=("plain", "queues"), help="of the two clusters")
    parser.add_argument("--seed", type=int, default=0, help="of the pods' shapes")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="tonnage-chaos-"))
    print(f"Logs are in {folder}/*/logs, and are kept if anything fails.", flush=True)
    with (folder / "kubelets.log").open("w") as log:
        structlog.configure(logger_factory=structlog.PrintLoggerFactory(log))
        runs = {"plain": options.faults or list(FAULTS), "queues": options.faults or _WITH_QUEUES}
        met = [
            uvloop.run(run(folder / name, faults, options.seed, queues=name == "queues"))
            for name, faults in runs.items()
            if options.only in (None, name)
        ]
        if not all(met):
            sys.exit("A target was missed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
