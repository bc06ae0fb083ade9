"""The production services, each in a process that can be killed, stopped, paused or cut off."""

import asyncio
import json
from contextlib import ExitStack, asynccontextmanager, contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import patch

from aiohttp import web
from msgspec.structs import replace

from tests.simulation.api import ModelKube
from tests.simulation.broken import Broken
from tests.simulation.bus import Connection
from tests.simulation.loop import Host
from tonnage.bus.replica import Replica
from tonnage.network import Network
from tonnage_accounting import main as accounting
from tonnage_accounting.writer import Writer
from tonnage_refit import main as refit
from tonnage_scheduler import main as scheduler

SERVICES = {"accounting": accounting, "scheduler": scheduler, "refit": refit}
_EPOCH = 1_800_000_000


class Process:
    def __init__(self, world, service, replica):
        self.service, self.number = service, replica
        self.world = world
        self.host = Host()
        self.host.process = self
        self.alive = True
        self.cut_off_until = 0.0
        self.routes = {}
        self.handlers = set()
        self.writers = {}  # by the connection of their term
        self.replica = None
        own = replace(world.settings.accounting, listen=f"127.0.0.1:{replica + 1}")
        serving = SERVICES[service].serve(replace(world.settings, accounting=own), _NETWORK)
        self.task = world.loop.spawn(serving, self.host)

    def __str__(self):
        return f"{self.service}-{self.number}"

    def kill(self):
        """It unwinds, but nothing that it sends from now on leaves it."""
        self.alive = False
        for connection in [each for each in self.world.bus.connections if each.process is self]:
            connection.close()
        self.hang_up()
        self.task.cancel()

    def hang_up(self):
        self.routes = {}
        for handler in self.handlers:
            handler.cancel()

    async def post(self, path, body, seconds):
        """The reply, or None if there is none in time."""
        if path not in self.routes:
            return None
        handler = self.world.loop.spawn(self.routes[path](_Request(body)), self.host)
        self.handlers.add(handler)
        try:
            await asyncio.wait([handler], timeout=seconds)
        finally:
            self.handlers.discard(handler)
            handler.cancel()
        if not handler.done() or handler.cancelled() or not self.alive:
            return None
        response = handler.result()
        return json.loads(response.body) if response.status == web.HTTPOk.status_code else None


class _Request:
    content_length, client_max_size = 0, 1 << 20
    content = SimpleNamespace(is_eof=lambda: True)

    def __init__(self, body):
        self.headers = {"Authorization": body.get("nodeName", "")}
        self._body = body

    async def read(self):
        return json.dumps(self._body).encode()


def _process():
    return asyncio.get_running_loop().host.process


@asynccontextmanager
async def _kube(settings, *, qps, burst):
    yield ModelKube(_process().world, _process(), qps, burst, settings.timeout_seconds)


@asynccontextmanager
async def _nats(settings, service):
    connection = Connection(_process().world, _process())
    try:
        yield connection
    finally:
        connection.close()


@asynccontextmanager
async def _listen(address, telemetry, waiting_for, routes=(), **_):
    (process := _process()).routes = {route.path: route.handler for route in routes}
    try:
        yield
    finally:
        process.hang_up()


_NETWORK = Network(_kube, _nats, _listen)


def check_lifecycle(result):
    """Fail the run if a command changed a claim in a way that the lifecycle's table does not list."""
    for transition in result.unlisted:
        asyncio.get_running_loop().errors.append(Broken("lifecycle", f"the table lacks {transition}"))


class _Writer(Writer):
    def _apply(self, *arguments):
        check_lifecycle(result := super()._apply(*arguments))
        return result

    def open(self):
        super().open()
        _process().writers[self._journal._client] = self


def _replica(*arguments):
    _process().replica = Replica(*arguments)
    return _process().replica


async def _callers_node(self, header):
    return header


def wall_clock(loop):
    return datetime.fromtimestamp(_EPOCH + loop.now, UTC)


class _Time(datetime):
    @classmethod
    def now(cls, tz=UTC):
        return wall_clock(asyncio.get_running_loop())


@contextmanager
def wired(random):
    """Replaces the edges that are not in `Network`: certificates, the clock, randomness and telemetry."""
    edges = {
        "tonnage_accounting.leader.Writer": _Writer,
        "tonnage_scheduler.cycle.freed_room.Replica": _replica,
        "tonnage_refit.main.Certificate": lambda *_: SimpleNamespace(context=None, run=asyncio.Event().wait),
        "tonnage_refit.authentication.Authenticator.node_of": _callers_node,
        "tonnage.kube.events.Recorder.record": lambda *_, **__: None,
        "tonnage.runtime.metrics.gauge": lambda *_, **__: None,
        "tonnage.bus.rpc.version": lambda _: "0.0.0",
        "tonnage.runtime.clock.datetime": _Time,
        # On the real clock, a replica would see an outage only when the machine is busy.
        "tonnage.bus.replica.time": SimpleNamespace(monotonic=lambda: 0.0),
        "time.time_ns": lambda: int(_Time.now().timestamp() * 1e9),
        "os.urandom": random.randbytes,
        "random.uniform": random.uniform,
    }
    with ExitStack() as stack:
        for name, stand_in in edges.items():
            stack.enter_context(patch(name, stand_in))
        yield
