"""The view's own handlers over a large fleet, at the API server's paths, in a process of their own.

It prints its port. `POST /restart` forgets every survey, and `/costs` gives the CPU time and the longest
pause of the event loop since it was last asked.
"""

import asyncio
import sys
import time
from itertools import cycle

from aiohttp import web

from tests.benchmarks.console.large_fleet import REPORT_SECONDS, LargeFleet
from tonnage.api.queue import QueuePage
from tonnage.api.view import ROOT
from tonnage.bus.replica import Replica
from tonnage.runtime.http import json_response
from tonnage.runtime.process import run_service
from tonnage.runtime.settings import LogSettings, Settings
from tonnage.vendors.registry import Vendors
from tonnage.views.audience import Audience
from tonnage_console.site import listening
from tonnage_view import fleet
from tonnage_view.sources import Sources

PODS_A_SECOND = 20
_TICK_SECONDS = 0.005


class View:
    def __init__(self, settings, nodes, pods):
        replica = Replica(None, Vendors(settings), lambda *_: None)
        replica.synced.set()
        self.fleet = LargeFleet(replica.accounts, nodes, pods)
        self.sources = Sources(settings, None, None, replica, self.fleet.use, self.fleet.labels)
        self.routes = fleet.routes(self.sources)
        self.cpu, self.pause, self.busy = time.process_time(), 0, 0

    async def answer(self, request):
        namespace, resource = request.match_info.get("namespace", ""), request.match_info["resource"]
        if resource == "waiting":
            return json_response(QueuePage(0, [], ""))
        (route,) = (route for route in self.routes if route.resource == resource)
        return await route.handler(request, Audience(namespace, sees_all=not namespace))

    async def restart(self, _):
        self.routes = fleet.routes(self.sources)
        return web.Response()

    async def costs(self, _):
        costs = {"cpu": time.process_time() - self.cpu, "pause": self.pause, "busy": self.busy}
        self.cpu, self.pause, self.busy = time.process_time(), 0, 0
        return web.json_response(costs)

    async def change(self):
        """Replace pods and take reports at a steady rate, and note how late each turn comes."""
        names, began, reports, pods = cycle(self.fleet.names), time.monotonic(), 0, 0
        while True:
            before, cpu_before = time.monotonic(), time.process_time()
            await asyncio.sleep(_TICK_SECONDS)
            self.pause = max(self.pause, time.monotonic() - before - _TICK_SECONDS)
            # Unlike the pause, this leaves out the time that other programs took.
            self.busy = max(self.busy, time.process_time() - cpu_before)
            while reports < (before - began) * len(self.fleet.names) / REPORT_SECONDS:
                self.fleet.report_use(next(names))
                reports += 1
            while pods < (before - began) * PODS_A_SECOND:
                self.fleet.replace_a_pod()
                pods += 1


async def serve(settings):
    view, app = View(settings, *map(int, sys.argv[1:])), web.Application()
    app.add_routes([web.post("/restart", view.restart), web.get("/costs", view.costs)])
    for scope in ROOT, ROOT + "/namespaces/{namespace}":
        app.add_routes(web.get(scope + end, view.answer) for end in ("/{resource}", "/{resource}/{name}"))
    async with listening(app, "127.0.0.1", 0) as port:
        print(port, flush=True)
        await view.change()


if __name__ == "__main__":
    sys.exit(run_service("view", Settings(log=LogSettings("warning")), serve))
