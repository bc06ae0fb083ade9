"""One seed's run: a storm, then calm until the accounts are right."""

import asyncio
import traceback
import zlib
from collections import Counter
from dataclasses import dataclass
from random import Random

import msgspec

from tests.simulation.ambush import Ambush
from tests.simulation.broken import Broken
from tests.simulation.bus import Bus
from tests.simulation.checker import ACME, Checker
from tests.simulation.faults import Faults
from tests.simulation.gang_checker import LONG_BIND_SECONDS
from tests.simulation.kube_scheduler import KubeScheduler
from tests.simulation.kubelet import Kubelet
from tests.simulation.loop import Loop
from tests.simulation.plots import FEATURES, PLOTS, POD_WATCH, plot_of
from tests.simulation.preemption_checker import LONG_WAIT_SECONDS
from tests.simulation.processes import wall_clock, wired
from tests.simulation.starvation_checker import StarvationChecker
from tests.simulation.store import Store, key_of, uid_of
from tests.simulation.turn_checker import TurnChecker
from tests.simulation.users import Users
from tests.simulation.weather import Weather
from tonnage.runtime.errors import leaf_errors
from tonnage.runtime.settings import Settings

_STORM_SECONDS = 20
# A watch whose request was lost is given up after 55 s. The periodic recount is further off than this.
_CALM_SECONDS = 150
_REACTION_SECONDS = 3
_BEHIND_SECONDS = 0.4
_MAX_STEPS = 1_000_000


@dataclass
class Outcome:
    seed: int
    failure: str
    digest: int  # of all that was written, and when
    tally: Counter


def features_for(seed, plot):
    if plot.features is not None:
        return plot.features
    random = Random(f"features of {seed}")
    return random.sample(FEATURES, random.choice((0, 0, 1, 2, 3, 3)))


def settings_for(random, plot, features):
    acme = {"name": ACME.word, "resourceCountName": ACME.count, "lock": False}
    acme |= {"resourceMemoryName": ACME.memory, "resourceCoreName": ACME.cores}
    chosen = {
        "devices": {"custom": [acme]},
        "kubeClient": {"timeoutSeconds": random.choice((0.5, 2))},
        "accounting": {
            "leaseSeconds": random.choice((2, 2, 4)),
            "settleAfterSeconds": random.choice((0.5, 3)),
            "auditSeconds": random.choice((4, 300, 300)),
        },
        "reservations": {
            "enabled": random.random() < 0.6,
            "afterSeconds": random.choice((1, 5, 30)),
            "lapseSeconds": 3,
        },
        "scheduler": {
            "holdSeconds": random.choice((1, 5)),
            "lockWaitSeconds": random.choice((2, 10)),
            "bindTimeoutSeconds": random.choice((3, 12)),
            "nodePolicy": random.choice(("binpack", "spread", "tight")),
            "gpuPolicy": random.choice(("binpack", "spread")),
        },
    }
    if "gangs" in features and random.random() < 0.5:
        chosen["scheduler"]["bindTimeoutSeconds"] = LONG_BIND_SECONDS
    for section in chosen.values():
        section |= {name: value for name, value in plot.settings.items() if name in section}
    if "gangs" in features:
        seconds = random.choice((2, 8))
        # kube-scheduler may take 2 s to bring a member, and a gang that times out rightly loses its room.
        chosen["gangs"] = {"timeoutSeconds": 8 if plot.checks_starvation else seconds}
    if "preemption" in features:
        chosen["preemption"] = {
            "enabled": True,
            "waitSeconds": random.choice((3, LONG_WAIT_SECONDS, LONG_WAIT_SECONDS)),
            "minRuntimeSeconds": random.choice((0, 0, 0, 4)),
        }
    if "queues" in features:
        chosen["queues"] = {"enabled": True, "halfLifeSeconds": random.choice((20, 86_400))}
    return msgspec.convert(chosen, Settings)


class World:
    _users, _checker = Users, Checker

    def __init__(self, seed, verbose=False):
        self._seed, self._verbose = seed, verbose
        self.random = Random(seed)
        self.plot = PLOTS[plot_of(seed)]
        self.features = features_for(seed, self.plot)
        self.settings = settings_for(self.random, self.plot, self.features)
        self.loop = Loop()
        self.weather = Weather(self.loop, self.random, self.plot.odds)
        self.store = Store(lambda: wall_clock(self.loop).strftime("%Y-%m-%dT%H:%M:%SZ"))
        self._digest = 0
        self.store.listeners.append(self._written)
        self.ambush = Ambush(self)
        self.bus = Bus(self)
        self.faults = Faults(self)
        self.users = self._users(self)
        self.checker = self._checker(self)

    def run(self):
        loop, failure = self.loop, ""
        with wired(Random(self._seed)):
            story = loop.spawn(self._story())
            try:
                loop.run(lambda: story.done() or loop.errors, self._after_step)
                if loop.errors:
                    raise loop.errors[0]
                story.result()
            except Exception as errors:
                error = next(leaf_errors(errors))
                failure = (
                    str(error) if isinstance(error, Broken) else "".join(traceback.format_exception(error))
                )
                failure = f"at {loop.now:.3f} s, {failure}"
            tally = self.weather.tally + Counter({"step": loop.steps, "second": int(loop.now)})
            outcome = Outcome(self._seed, failure, self._digest, tally)
            self._unwind()
        return outcome

    def note(self, *words):
        if self._verbose:
            print(f"{self.loop.now:8.3f}", *words)

    async def _story(self):
        actors = [KubeScheduler(self), *(Kubelet(self, name) for name in self.users.nodes)]
        self.users.build()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(actor.run()) for actor in (self.faults, self.users, *actors)]
            await asyncio.sleep(_STORM_SECONDS)
            self.weather.stormy = False
            self.note("the storm ends")
            await tasks[1]
            await self._rest()
            # With nothing else going on, only Tonnage can tell kube-scheduler of this.
            self.users.lift_quotas()
            await self._rest()
            if self.plot.checks_starvation:
                self.users.withdraw_waiting_pods()
                await asyncio.sleep(_REACTION_SECONDS)
                await self._rest()
                await StarvationChecker(self).check()
                await self._rest()
            if self.plot.checks_turns:
                # A stalled watch is a failure that is not over, even if the accounts are right.
                if (stalled := self.weather.stalled_until + _REACTION_SECONDS - self.loop.now) > 0:
                    await asyncio.sleep(stalled)
                    await self._rest()
                await self._check_turns()
            await self._epilogue()
            for task in tasks:
                task.cancel()

    async def _check_turns(self):
        users = self.users
        # The scheduler learns of a pod's end from its watch and from the ledger, and either may be first.
        for behind, change in (
            ("", users.finish_a_pod),
            ("scheduler's watch of pods", users.finish_a_pod),
            (POD_WATCH, users.replace_a_pod_by_a_small_one),
            ("", users.add_urgent_pod),
        ):
            turns, self.weather.behind = TurnChecker(self), {behind: _BEHIND_SECONDS}
            change()
            self.weather.behind = {}
            await asyncio.sleep(_REACTION_SECONDS)
            await self._rest()
            turns.check()

    async def _epilogue(self):
        """For a kind of world that has more to test in the calm."""

    async def _rest(self):
        deadline = self.loop.now + _CALM_SECONDS
        while why := "writes are late" if self.loop.now < self.weather.horizon else self.checker.unrest():
            if self.loop.now > deadline:
                raise Broken("promise 3", why)
            if self.plot.checks_starvation:
                # Reservations hardly lapse here, so a pod could rightly wait beside the room that one keeps.
                self.users.withdraw_waiting_pods()
            await asyncio.sleep(1)

    def _after_step(self):
        self.checker.after_step()
        self.faults.after_step()
        if self.loop.steps > _MAX_STEPS:
            raise Broken("promise 3", "something spins")

    def _written(self, write):
        self._digest = zlib.crc32(msgspec.json.encode((self.loop.now, write.new)), self._digest)
        if self._verbose and write.kind != "leases":
            item = write.new or write.old
            change = _difference(write.old or {}, write.new) if write.new else "deleted"
            self.note(f"{write.actor} writes {'/'.join(key_of(item))} ({uid_of(item)})", change)

    def _unwind(self):
        self._verbose = self.weather.stormy = False
        self.store.listeners.remove(self.checker._written)
        for process in self.faults.running.values():
            process.kill()
        for task in self.loop.tasks:
            task.cancel()
        self.loop.run(lambda: not self.loop.tasks)


def _difference(old, new):
    changed = (key for key in old | new if old.get(key) != new.get(key))
    return {
        k: _difference(old.get(k, {}), new[k]) if isinstance(new.get(k), dict) else new.get(k)
        for k in changed
    }
