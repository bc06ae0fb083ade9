"""The model API server's HTTP, under the production client, watch and lease."""

import asyncio
from functools import partial

import aiohttp
import msgspec

from tests.simulation.ambush import Flight
from tests.simulation.evictions import budget, evict
from tests.simulation.plots import BINDING, EVICTING, MOVING
from tests.simulation.store import Refusal, at_version, bound, has_ended, merged, patched
from tests.simulation.weather import Pipe
from tonnage.kube.client import Kube
from tonnage.kube.limiter import Limiter

_PAGE = 8
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_DECISIVE = {BINDING: bound, MOVING: patched}
# Trouble with these ends every term before it begins, and so tests little.
_GENTLE = 0, 0, 0, 0.02, 0.1


class Response:
    def __init__(self, status, body=None, headers=None):
        self.status, self.ok, self.headers = status, status < 400, headers or {}
        self._body = body

    async def read(self):
        return msgspec.json.encode(self._body)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass


def failure(status, message, headers=None, **details):
    return Response(status, {"code": status, "message": message, "details": details}, headers)


def selected(item, params):
    node = bool(item and item.get("spec", {}).get("nodeName"))
    if (fields := params.get("fieldSelector", "")) == _UNFINISHED:
        wanted = item is not None and not has_ended(item)
    else:
        wanted = {"": True, "spec.nodeName=": not node, "spec.nodeName!=": node}[fields]
    without = params.get("labelSelector", "!").removeprefix("!")
    return item is not None and wanted and without not in item["metadata"].get("labels", {})


class Watch(Response):
    def __init__(self, world, process, kind, params, silence):
        super().__init__(200)
        self.content = self
        self._world, self._kind, self._params, self._silence = world, kind, params, silence
        self._pipe = Pipe(world.loop, world.weather, f"{process.service}'s watch of {kind}")
        self._chunks = asyncio.Queue()
        self._open = True
        store, since = world.store, int(params["resourceVersion"])
        store.listeners.append(self._changed)
        world.loop.later(int(params["timeoutSeconds"]), self._end, b"")
        if since < store.compacted:
            self._expire()
        for write in store.history[since:]:
            self._changed(write)

    async def iter_any(self):
        while True:
            async with asyncio.timeout(self._silence):
                chunk = await self._chunks.get()
            if chunk is None:
                raise aiohttp.ClientPayloadError("the connection was reset")
            if not chunk:
                return
            yield chunk

    async def __aexit__(self, *_):
        self._close()

    def _changed(self, write):
        if write.kind != self._kind or not self._open:
            return
        world = self._world
        if world.weather.strikes(f"the end of a watch of {self._kind}", _GENTLE):
            world.weather.tally["watch ended"] += 1
            if world.random.random() < 0.5:
                world.store.compacted = write.version
            self._end(world.random.choice((b"", None)))
        elif selected(write.new, self._params):
            self._notify("MODIFIED", write.new)
        elif selected(write.old, self._params):
            self._notify("DELETED", at_version(write.old, write.version))

    def _expire(self):
        self._world.weather.tally["watch expired"] += 1
        self._notify("ERROR", {"code": 410, "message": "too old resource version"})
        self._end(b"")

    def _notify(self, kind, item):
        self._pipe.send(self._chunks.put_nowait, msgspec.json.encode({"type": kind, "object": item}) + b"\n")

    def _end(self, how):
        if self._open:
            self._close()
            self._pipe.send(self._chunks.put_nowait, how)

    def _close(self):
        if self._open:
            self._open = False
            self._world.store.listeners.remove(self._changed)


class ModelKube(Kube):
    def __init__(self, world, process, qps, burst, timeout):
        super().__init__(None, Limiter(qps, burst), timeout)
        self._world, self._process = world, process

    async def _send(self, method, path, params, headers, body, limits):
        world, process = self._world, self._process
        if not process.alive:
            raise aiohttp.ClientConnectionError("the process is dead")
        *scope, kind, name, verb = _parts(path)
        request = partial(self._serve, method, kind, (*scope, name), verb, dict(params or {}), body, limits)
        sort = f"{process.service}'s {method} {verb or kind}"
        fate = world.weather.fate(sort, *[_GENTLE] * (kind == "leases" or not name))
        reply = world.loop.create_future()
        if world.loop.now >= process.cut_off_until:
            for delay in fate.arrivals:
                world.loop.later(delay, self._arrive, request, fate, reply)
        if "watch" in (params or {}) and (fate.reply is None or world.loop.now < process.cut_off_until):
            world.weather.stalled_until = max(world.weather.stalled_until, world.loop.now + limits.sock_read)
        if sort in _DECISIVE:
            if fate.trouble in ("late", "lost"):
                world.ambush.flights.append(Flight((*scope, name), partial(_DECISIVE[sort], body), request))
            world.users.meddle((*scope, name))
        if sort == EVICTING:
            world.users.supplant((*scope, name))
        if method != "GET" and kind != "leases":
            world.faults.after_sending(process, sort)
        async with asyncio.timeout(limits and limits.sock_read):
            return await reply

    def _arrive(self, request, fate, reply):
        if fate.trouble == "error":
            slow_down = failure(429, "too many requests", {"Retry-After": "1"})
            response = self._world.random.choice((failure(503, "unavailable"), slow_down))
        else:
            try:
                response = request()
            except Refusal as refusal:
                response = failure(refusal.status, refusal.message, **refusal.details)
        if fate.trouble == "error after":
            response = failure(504, "timeout")
        if fate.reply is not None:
            self._world.loop.later(fate.reply, lambda: reply.done() or reply.set_result(response))

    def _serve(self, method, kind, key, verb, params, body, limits):
        store, actor = self._world.store, self._process.service
        if "watch" in params:
            return Watch(self._world, self._process, kind, params, limits.sock_read)
        if verb == "binding":
            return Response(201, store.bind(key, body, actor))
        if verb == "eviction":
            return Response(201, evict(self._world, key, body["deleteOptions"]) or {})
        if kind == "poddisruptionbudgets" and key[0]:
            return Response(200, {"metadata": {}, "items": [budget(self._world, key[0])]})
        if method == "POST":
            return Response(201, store.create(kind, merged(body, {"metadata": {"namespace": key[0]}}), actor))
        if method == "PATCH":
            return Response(200, store.patch(kind, key, body, actor))
        return Response(200, store.get(kind, key) if key[1] else self._list(kind, key[0], params))

    def _list(self, kind, namespace, params):
        store = self._world.store
        version, start = map(int, params.get("continue", f"{store.version},0").split(","))
        if params.get("resourceVersion") == "0" and not start:
            version = max(version - self._world.random.randrange(40), 1)
        if start and version < store.compacted:
            raise Refusal(410, "the continue token is too old")
        objects = store.objects[kind] if version == store.version else store.as_of(kind, version)
        keys = sorted(key for key in objects if namespace in ("", key[0]))
        items = [objects[key] for key in keys if selected(objects[key], params)]
        more = f"{version},{start + _PAGE}" if len(items) > start + _PAGE else ""
        position = {"resourceVersion": str(version), "continue": more}
        return {"metadata": position, "items": items[start : start + _PAGE]}


def _parts(path):
    """The namespace, kind, name and subresource."""
    parts = path.partition("/v1/")[2].split("/")
    parts = parts[1:] if parts[0] == "namespaces" and parts[1:] else ["", *parts]
    return [*parts, "", ""][:4]
