"""What happens to processes and to the journal, and the supervisor that starts them again."""

import asyncio

from tests.simulation.loop import OUTSIDE
from tests.simulation.processes import SERVICES, Process

_PROCESS_FAULTS = "kill", "kill", "stop", "pause", "pause", "cut_off"


class Faults:
    def __init__(self, world):
        self.running = {}
        self._world, random = world, world.random
        # A stream that forgets a writer unnoticed and a lease that lies are each survived, but not together.
        lying_lease = random.random() < 0.5
        kinds = [*_PROCESS_FAULTS, *(("freeze", "freeze") if lying_lease else ())]
        self._kinds = random.sample(kinds, random.randint(1, 4))
        others = ["restart_nats", "wipe_stream", "delete_lease" if lying_lease else "lose_tail"]
        self._others = random.sample(others, random.randint(0, 2))
        self._per_step = random.choice((0, 0, 1 / 4000, 1 / 1500))
        self._period = random.choice((3, 8, 30))
        if world.plot.hits is not None:
            self._kinds, self._others, self._per_step = world.plot.hits, world.plot.blows, 0
            self._period = 3 if self._others else 8

    async def run(self):
        random, weather = self._world.random, self._world.weather
        async with asyncio.TaskGroup() as group:
            for service in SERVICES:
                for replica in range(1 if service == "refit" else 2):
                    group.create_task(self._supervise(service, replica))
            while await asyncio.sleep(random.expovariate(1 / self._period), True) and weather.stormy:
                if self._others == ("relapse",):
                    await self._relapse()
                elif self._others and (random.random() < 0.4 or not self._kinds):
                    self._do(random.choice(self._others))
                else:
                    self._hit(random.choice([self._writer(), random.choice([*self.running.values()])]))

    def after_step(self):
        """So that a process can fail at any await."""
        world = self._world
        if world.loop.host is not OUTSIDE and world.weather.stormy and world.random.random() < self._per_step:
            self._hit(world.loop.host.process)

    def after_sending(self, process, kind):
        """The worst moments are those when a write is on its way."""
        world = self._world
        if world.weather.strikes(f"a fault after {kind}", (0, 0, 0, 0, 0, 0.03, 0.15)):
            victim = world.random.choice((process, self._writer()))
            world.loop.later(world.random.choice((0, 2 * world.weather.moment())), self._hit, victim)

    async def _supervise(self, service, replica):
        world = self._world
        while True:
            process = self.running[service, replica] = Process(world, service, replica)
            await asyncio.wait([process.task])
            if not process.task.cancelled():
                process.task.result()
            await asyncio.sleep(world.weather.while_(4))

    async def _relapse(self):
        """A writer sleeps through another's term, and wakes to a stream that may have forgotten that one."""
        world, bus = self._world, self._world.bus
        twist = world.random.choice(("none", "tail lost", "NATS restarted", "regrown"))
        if twist == "regrown":
            self._do("wipe_stream")
            await asyncio.sleep(1.5)
        old, seconds = bus.newest, world.settings.accounting.lease_seconds + world.random.uniform(2, 4)
        if old is None or bus.journal is None:
            return
        world.note("fault: relapse of", old.process, twist)
        world.weather.tally["relapse"] += 1
        world.weather.horizon = max(world.weather.horizon, world.loop.now + seconds + 1)
        old.process.host.paused_until = world.loop.now + seconds
        old.process.host.lost += 0 if twist == "tail lost" else seconds
        length, bus.behind = len(bus.journal.ids), old
        if twist == "regrown":
            self._wipe_stream()
        await asyncio.sleep(seconds - 0.001)
        if twist != "none" and bus.journal:
            del bus.journal.ids[length:]
        for connection in bus.connections if twist == "NATS restarted" else ():
            connection.interrupt(0)
        bus.behind = bus.newest
        world.users.crowd()
        await asyncio.sleep(1)
        bus.behind = None

    def _writer(self):
        newest = self._world.bus.newest
        return newest.process if newest else self.running["accounting", 0]

    def _hit(self, process):
        if (
            self._kinds
            and not process.task.cancelling()
            and process.host.paused_until <= self._world.loop.now
        ):
            self._do(self._world.random.choice(self._kinds), process)

    def _do(self, fault, *victim):
        self._world.weather.tally[fault.replace("_", " ")] += 1
        self._world.note("fault", fault, *victim)
        getattr(self, f"_{fault}")(*victim)

    def _kill(self, process):
        process.kill()

    def _stop(self, process):
        process.task.cancel()

    def _stop_writer(self, _):
        if not (task := self._writer().task).cancelling():
            task.cancel()

    def _pause(self, process):
        process.host.paused_until = self._world.loop.now + self._world.weather.while_()

    def _freeze(self, process):
        """As a suspended machine, whose clock stands still too."""
        self._pause(process)
        process.host.lost += process.host.paused_until - self._world.loop.now

    def _cut_off(self, process):
        process.cut_off_until = self._world.loop.now + self._world.weather.while_()

    def _delete_lease(self):
        for key in list(self._world.store.objects["leases"]):
            self._world.store.delete("leases", key, "someone")

    def _wipe_stream(self):
        self._world.bus.journal = None

    def _lose_tail(self):
        if journal := self._world.bus.journal:
            random = self._world.random
            del journal.ids[random.choice((journal.marker_at, random.randint(0, len(journal.ids)))) :]

    def _restart_nats(self):
        self._world.random.choice((self._lose_tail, self._lose_tail, self._wipe_stream))()
        seconds = self._world.weather.while_(2)
        for connection in self._world.bus.connections:
            connection.interrupt(seconds)
