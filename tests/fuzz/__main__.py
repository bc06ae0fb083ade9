"""Searches for inputs that break a target, and prints each kind of finding once: python -m tests.fuzz"""

import argparse
import io
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from contextlib import nullcontext, redirect_stderr
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutated, shrunk, stretched

OURS = ["tonnage", "tonnage_accounting", "tonnage_admission", "tonnage_agent", "tonnage_cli", "tonnage_refit"]
OURS += ["tonnage_scheduler", "tonnage_topology"]
# The most that a pod's annotations, or a settings file, may hold.
LONG = 250 << 10
PATIENCE = 5  # seconds of CPU, for one input
MAX_MEMORY = 3 << 30


class TooSlow(BaseException):
    """Not an `Exception`, so that no parser takes it for its own."""


def too_slow(*_):
    raise TooSlow


class Search:
    def __init__(self, target, seconds):
        self.target = target
        self.end = time.monotonic() + seconds
        self.runs = self.accepted = 0
        self.kinds = set()

    def fault(self, data):
        """The error and the line of ours that led to it, if `data` breaks the target."""
        signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
        try:
            self.last = self.target.accepts(data)
        except (Exception, TooSlow) as error:
            self.last, self.error = False, error
            frames = [f for f in traceback.extract_tb(error.__traceback__) if "/lib/" not in f.filename]
            frame = frames[-2 if isinstance(error, TooSlow) else -1]
            return f"{type(error).__name__} at {os.path.relpath(frame.filename)}:{frame.lineno}"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return None

    def run(self, data):
        kind = self.fault(data)
        self.runs, self.accepted = self.runs + 1, self.accepted + self.last
        if kind and kind not in self.kinds:
            self.kinds.add(kind)
            said, stop = ascii(str(self.error)[:200]), time.monotonic() + 2
            data = shrunk(data, lambda less: time.monotonic() < stop and self.fault(less) == kind)
            shown = data if len(data) < 1500 else data[:1000] + b" ... " + data[-200:]
            print(f"  {self.target.name}: {kind}: {said}\n    {shown!r}", flush=True)
        if time.monotonic() > self.end:
            self.finish()

    def finish(self):
        print(f"{self.target.name:24}{self.runs:9}{self.accepted:10}{len(self.kinds):10}", flush=True)
        os._exit(bool(self.kinds))


def guided(target, options, folder):
    search = Search(target, options.seconds)

    def mutate(data, most, seed):
        chance = random.Random(seed)
        if chance.random() < 0.25:
            return atheris.Mutate(data, most)
        return mutated(data, target.words, chance)[:most]

    for number, seed in enumerate(target.seeds):
        (folder / str(number)).write_bytes(seed)
    flags = [f"-seed={options.seed}", "-max_len=16384", "-len_control=0"]
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    atheris.Setup(["fuzz", str(folder), *flags], search.run, custom_mutator=mutate)
    atheris.Fuzz()


def long(target, options, _folder):
    search, chance = Search(target, options.seconds), random.Random(options.seed)
    while True:
        search.run(stretched(chance.choice(target.seeds), LONG, chance))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TARGET", help="by default, all")
    parser.add_argument("--seconds", type=float, default=20, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--long", action="store_true", help="try 250 KiB inputs, unguided")
    options = parser.parse_args()
    instrumented = nullcontext() if options.long else atheris.instrument_imports(include=OURS)
    with instrumented, redirect_stderr(io.StringIO()):  # It names each module.
        from tests.fuzz.target import all_targets

        targets = all_targets()
    if unknown := set(options.names) - targets.keys():
        parser.error(f"no target is named {min(unknown)}; the targets are {', '.join(targets)}")
    print(f"{'target':24}{'inputs':>9}{'accepted':>10}{'findings':>10}", flush=True)
    failed = []
    for name in options.names or targets:
        with tempfile.TemporaryDirectory() as folder:
            # libFuzzer runs once in a process, and never returns.
            if (child := os.fork()) == 0:
                try:
                    resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
                    signal.signal(signal.SIGVTALRM, too_slow)
                    (long if options.long else guided)(targets[name], options, Path(folder))
                finally:
                    os._exit(2)
            if os.waitpid(child, 0)[1]:
                failed.append(name)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
