"""Named programs that can be stopped, paused and started again."""

import asyncio
import signal
import time

from tests.support.waiting import until
from tonnage_cli.stack.child import READY_SECONDS, Child


class Processes:
    def __init__(self, stack):
        self.stack = stack
        self.programs = {}
        # Those that should be running.
        self.children = {}

    def add(self, *programs):
        self.programs |= {program.name: program for program in programs}
        return [program.name for program in programs]

    def start(self, *names):
        """Those that are running are left alone."""
        for name in names:
            if name not in self.children or self.children[name].ended():
                self.children[name] = Child(self.stack, self.programs[name])

    async def up(self, *names):
        self.start(*names)
        for name in names:
            await until(lambda name=name: self._ready(name), READY_SECONDS)

    def signal(self, name, number):
        self.children[name].process.send_signal(number)

    async def end(self, number, *names):
        ending = [self.children.pop(name).process for name in names]
        try:
            for process in ending:
                process.send_signal(number)
            await until(lambda: all(process.poll() is not None for process in ending), 90)
        finally:
            for process in ending:
                process.kill()

    def log(self, name):
        return self.stack.log(name).read_text(errors="replace")

    def close(self):
        for child in self.children.values():
            child.process.send_signal(signal.SIGKILL)
            child.process.wait()

    async def _ready(self, name):
        child = self.children[name]
        if name.startswith("kube-scheduler") and child.ended():
            return False  # It has lost its lease, and is about to be restarted.
        # One that has run for long gets as much time as one that has just begun.
        child.started = time.monotonic()
        return await asyncio.to_thread(child.ready)
