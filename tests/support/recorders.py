"""Usage recorders on a virtual clock, over ConfigMaps whose writes can be refused, lost or late."""

import asyncio
import base64
import copy
from collections import Counter
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import msgspec

from tests.builders import card, inventory
from tonnage.accounts.accounts import Accounts
from tonnage.accounts.changes import ClaimChange, NodeChange
from tonnage.kube.client import Absent, KubeError, Rejected, Unanswered
from tonnage.model.claims import Claim, State
from tonnage.model.devices import Grant, Role
from tonnage.model.use import LatestUse
from tonnage.runtime.settings import Settings
from tonnage.views.card_hours import DIMENSIONS
from tonnage_view.sources import Sources
from tonnage_view.usage.card_hours import read_card_hours
from tonnage_view.usage.clock import Clock
from tonnage_view.usage.core.amounts import DAY
from tonnage_view.usage.recorder import Recorder
from tonnage_view.usage.store import Store

MIDNIGHT = int(datetime(2026, 4, 1, tzinfo=UTC).timestamp())
MEMORY = 16000


class ConfigMaps:
    """The part of the API that the recorder uses. `fault` is what happens to the next write."""

    def __init__(self, clock):
        self.objects, self.late, self.fault, self.reads = {}, [], None, 0
        self._clock, self._versions = clock, count(1)

    async def server_time(self):
        return int(self._clock())

    async def get(self, path, kind, params=None, *, accept=""):
        if path.endswith("/configmaps"):
            items = [{"metadata": each["metadata"]} for each in self.objects.values()]
            return msgspec.convert({"metadata": {}, "items": items}, kind)
        self.reads += 1
        return msgspec.convert(self._existing(path), kind)

    async def post(self, path, body, kind):
        return self._write(body, kind, None)

    async def patch(self, path, body, kind, *, accept=""):
        return self._write(body, kind, body["metadata"].get("resourceVersion", "any"))

    async def delete(self, path):
        del self.objects[self._existing(path)["metadata"]["name"]]

    def put(self, body):
        stored = self.objects[body["metadata"]["name"]] = copy.deepcopy(body)
        stored["metadata"]["resourceVersion"] = str(next(self._versions))
        return stored

    def edit(self, name, *, content=None, **annotations):
        edited = self.objects[name]
        edited["metadata"]["annotations"] |= {f"tonnage.io/usage-{k}": v for k, v in annotations.items()}
        if content is not None:
            edited["binaryData"] = {"usage.json.gz": base64.b64encode(content).decode()}
        return copy.deepcopy(self.put(edited))

    def deliver_late_writes(self):
        while self.late:
            body, version = self.late.pop()
            if self._accepts(body, version):
                self.put(body)

    def _existing(self, path):
        if (found := self.objects.get(path.rpartition("/")[2])) is None:
            raise Absent(path)
        return found

    def _accepts(self, body, version):
        present = self.objects.get(body["metadata"]["name"])
        return version in ((present["metadata"]["resourceVersion"], "any") if present else (None,))

    def _write(self, body, kind, version):
        fault, self.fault = self.fault, None
        if fault == "late":
            self.late.append((body, version))
            raise Unanswered("injected")
        if fault == "refused" or not self._accepts(body, version):
            raise Rejected(409, "conflict")
        stored = self.put(body)
        if fault == "unanswered":
            raise Unanswered("injected")
        return msgspec.convert(stored, kind)


class _VirtualClock(Clock):
    def __init__(self, cluster, skew):
        self._cluster, self._origin = cluster, cluster.now - 1234.5
        self.is_set, self.offset = False, round(1000 * (self._origin + skew))

    def now(self):
        return round(1000 * (self._cluster.now - self._origin))


class View:
    """One replica. Its node's clock is ahead by `skew` seconds."""

    def __init__(self, cluster, skew):
        self.cluster, self.paused = cluster, False
        self.replica = SimpleNamespace(accounts=None, synced=asyncio.Event(), lag=0, listeners=[])
        sources = Sources(Settings(), cluster.kube, None, self.replica, cluster.use, {})
        self.recorder = Recorder(sources, Store(cluster.kube, "tonnage"), _VirtualClock(cluster, skew))
        self.load()

    def load(self):
        self.replica.accounts = self.cluster.accounts.copy(lambda node: None)
        self.replica.synced.set()

    def hear(self, change):
        if self.replica.synced.is_set() and not self.paused:
            self.replica.accounts.apply(change)
            self.replica.listeners[0](change)

    async def tick(self):
        if not self.paused:
            await self.recorder.follower.read_every_pod()

    async def catch_up(self, *, write=True):
        """Whether it succeeded."""
        try:
            await self.recorder.catch_up(write=write)
        except KubeError:
            return False
        return True


class Cluster:
    """Node n1 has an A100 and a T4. `now` is the true time, and `step` how wrong the server's clock is."""

    def __init__(self, now=MIDNIGHT + 36_000):
        self.now, self.step, self.views, self.lives = now, 0, [], {}
        self.kube, self.use, self.accounts = ConfigMaps(lambda: self.now + self.step), LatestUse(), Accounts()
        self.apply(NodeChange("n1", inventory(card("A100", type="A100"), card("T4", type="T4"))))

    async def start_view(self, skew=0):
        self.views.append(view := View(self, skew))
        await view.catch_up(write=False)
        await view.tick()
        return view

    def kill(self, view):
        self.views.remove(view)

    def apply(self, change):
        self.accounts.apply(change)
        for view in self.views:
            view.hear(change)

    def run(self, namespace="ml", share=1, model="A100", state=State.BOUND):
        """Start a pod, and return its UID."""
        uid, grant = f"p{len(self.lives)}", Grant(0, Role.APP, "NVIDIA", model, int(share * MEMORY), 0)
        self.lives[uid] = [namespace, model, share, self.now, None]
        claim = Claim(uid, namespace, uid, "n1", state, (grant,), {model: grant.load}, {})
        self.apply(ClaimChange(uid, msgspec.structs.replace(claim, started=int(self.now + self.step))))
        return uid

    def end(self, uid):
        self.lives[uid][4] = self.now
        self.apply(ClaimChange(uid, None))

    async def wait(self, seconds, *, writer=None):
        """Let time pass. With a `writer`, every replica has a round each 15 s."""
        for passed in range(0, int(seconds), 5):
            self.now += min(5, seconds - passed)
            for view in self.views:
                await view.tick()
                if writer and passed % 15 == 10 and not view.paused:
                    await view.catch_up(write=view is writer)

    async def report(self, by=DIMENSIONS, namespace="", days=range(100_000)):
        now = int(1000 * (self.now + self.step))
        return await read_card_hours(Store(self.kube, "tonnage"), days, list(by), namespace, now)

    async def stored(self):
        """Granted card-seconds by day, namespace and model."""
        rows = (await self.report()).rows
        return {(row.day, row.namespace, row.model): 3600 * row.granted for row in rows}

    async def total(self):
        return 3600 * (await self.report()).total.granted

    def recount(self):
        """What `stored` should be, from each pod's start and end."""
        seconds, day_length = Counter(), DAY // 1000
        for namespace, model, share, start, end in self.lives.values():
            for day in range(int(start // day_length), int((end or self.now) // day_length) + 1):
                length = min(end or self.now, (day + 1) * day_length) - max(start, day * day_length)
                if length:
                    date = datetime.fromtimestamp(day * day_length, UTC).date()
                    seconds[str(date), namespace, model] += share * length
        return dict(seconds)
