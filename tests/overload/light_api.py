"""As much of an API server as two services use, in memory, for runs too long for a real one."""

import asyncio
from collections import deque
from contextlib import asynccontextmanager
from uuid import uuid4

import msgspec
from aiohttp import web

from tonnage.kube.client import Rejected

_HISTORY = 20_000
_LOST_REPLY_EVERY = 97


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            new.pop(key, None)
        else:
            new[key] = _merged(new.get(key), value)
    return new


def _selects(query, item):
    """By whether it has a node, and by the lack of one label."""
    if item is None or query.get("labelSelector", "!")[1:] in item["metadata"].get("labels", {}):
        return False
    fields = query.get("fieldSelector")
    return not fields or bool(item["spec"].get("nodeName")) == (fields == "spec.nodeName!=")


def _split(path):
    """Kind, namespace, name and subresource."""
    parts = path.partition("/v1/")[2].split("/")
    namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" and len(parts) > 2 else ("", parts)
    kind, name, part, *_ = *parts, "", ""
    return kind, namespace, name, part


class LightApi:
    """`post`, `patch` and `delete` are as the client's, so a test can use either."""

    def __init__(self):
        self._objects = {}
        self._version = 1
        self._history = deque(maxlen=_HISTORY)
        self._watches = {}
        self._bindings = 0

    async def post(self, path, body, _kind=dict):
        kind, namespace, name, part = _split(path)
        if kind in ("events", "namespaces", "serviceaccounts"):
            return {}
        if part == "binding":
            if self._find((kind, namespace, name))["spec"].get("nodeName"):
                raise Rejected(409, "the pod is already bound")
            meta = body["metadata"] | {"labels": {}}
            return await self.patch(path, {"metadata": meta, "spec": {"nodeName": body["target"]["name"]}})
        key = kind, namespace, body["metadata"]["name"]
        if key in self._objects:
            raise Rejected(409, "it already exists")
        return self._write(key, _merged(body, {"metadata": {"uid": str(uuid4()), "namespace": namespace}}))

    async def patch(self, path, body, _kind=dict):
        old = self._find(key := _split(path)[:3])
        meta = body.get("metadata", {})
        if any(meta.get(name) not in (None, old["metadata"][name]) for name in ("uid", "resourceVersion")):
            raise Rejected(409, "the object has been modified")
        return self._write(key, _merged(old, body))

    async def delete(self, path, _body=None):
        if (key := _split(path)[:3])[0] != "namespaces":
            self._find(key)
            self._write(key, None)

    def find(self, path):
        return self._find(_split(path)[:3])

    @asynccontextmanager
    async def serving(self, port):
        runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True, access_log=None), shutdown_timeout=0.1
        )
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        try:
            yield
        finally:
            await runner.cleanup()

    def _find(self, key):
        if key not in self._objects:
            raise Rejected(404, "not found")
        return self._objects[key]

    def _write(self, key, new):
        self._version += 1
        old = self._objects.pop(key, None)
        stamped = _merged(new or old, {"metadata": {"resourceVersion": str(self._version)}})
        if new:
            self._objects[key] = stamped
        self._history.append(change := (self._version, key[0], old, new, stamped))
        for queue, wanted in self._watches.items():
            self._tell(queue, *wanted, change)
        return stamped

    def _tell(self, queue, wanted, selector, change):
        _, kind, old, new, stamped = change
        if kind == wanted and ((present := _selects(selector, new)) or _selects(selector, old)):
            notice = {"type": "MODIFIED" if present else "DELETED", "object": stamped}
            queue.put_nowait(msgspec.json.encode(notice) + b"\n")

    async def _handle(self, request):
        kind, namespace, name, part = _split(request.path)
        selector, status = request.query, 200
        try:
            if request.query.get("watch"):
                return await self._watch(request, kind, selector)
            if request.method != "GET":
                write = self.post if request.method == "POST" else self.patch
                answer = await write(request.path, msgspec.json.decode(await request.read()))
                self._bindings += part == "binding"
                if part == "binding" and self._bindings % _LOST_REPLY_EVERY == 0:
                    raise Rejected(504, "it was applied, but nobody is told")
            elif name:
                answer = self._find((kind, namespace, name))
            else:
                items = [it for key, it in self._objects.items() if key[0] == kind and _selects(selector, it)]
                answer = {"metadata": {"resourceVersion": str(self._version)}, "items": items}
        except Rejected as error:
            status = error.status
            answer = {"message": error.message, "details": {"kind": kind, "name": name}}
        return web.Response(status=status, body=msgspec.json.encode(answer))

    async def _watch(self, request, kind, selector):
        since, queue = int(request.query["resourceVersion"]), asyncio.Queue()
        if since < self._version - _HISTORY:
            raise Rejected(410, "too old")
        for change in self._history:
            if change[0] > since:
                self._tell(queue, kind, selector, change)
        self._watches[queue] = kind, selector
        # Unlike a real watch it never ends, so no relist can tidy up after a leak.
        response = web.StreamResponse()
        try:
            await response.prepare(request)
            while True:
                try:
                    async with asyncio.timeout(10):
                        lines = [await queue.get()]
                except TimeoutError:
                    position = {"metadata": {"resourceVersion": str(self._version)}}
                    lines = [msgspec.json.encode({"type": "BOOKMARK", "object": position}) + b"\n"]
                    if not queue.empty():
                        continue
                await response.write(b"".join(lines + [queue.get_nowait() for _ in range(queue.qsize())]))
        except ConnectionError:
            return response
        finally:
            del self._watches[queue]
