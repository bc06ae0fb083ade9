"""Every write that the API server made, as etcd reports it. Nothing of Tonnage's is on this path.

A watch through the API server would lose writes whenever that restarts. etcd numbers its writes one by one,
so watching every key shows that none is missing.
"""

import json
import time
from base64 import b64decode, b64encode
from collections import defaultdict
from typing import NamedTuple

KINDS = {"pods": "Pod", "minions": "Node", "resourcequotas": "ResourceQuota", "tonnage.io": "Queue"}


class Write(NamedTuple):
    revision: int
    kind: str
    # As namespace/name, a node's name, or queues/name.
    key: str
    # None for a deletion.
    body: dict | None


class History:
    def __init__(self, http, url, tls=None):
        # An empty etcd is at revision 1.
        self.revision = 1
        self.writes = []
        self.current = defaultdict(dict)
        # By a pod's UID: when it was first seen on a node.
        self.bound_at = {}
        self._http, self._url, self._tls = http, url, tls

    async def follow(self):
        everything = b64encode(b"\0").decode()
        request = {"create_request": {"key": everything, "range_end": everything, "start_revision": 1}}
        async with self._http.post(f"{self._url}/v3/watch", json=request, ssl=self._tls) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    for event in json.loads(line)["result"].get("events", ()):
                        self.note(event)
        raise AssertionError("etcd ended the watch")

    def note(self, event):
        revision = int(event["kv"]["mod_revision"])
        assert revision - self.revision in (0, 1), f"the history jumps from {self.revision} to {revision}"
        self.revision = revision
        folder, _, key = b64decode(event["kv"]["key"]).decode().removeprefix("/registry/").partition("/")
        if (kind := KINDS.get(folder)) is None:
            return
        body = None if event.get("type") == "DELETE" else json.loads(b64decode(event["kv"]["value"]))
        self.writes.append(Write(revision, kind, key, body))
        if body is None:
            del self.current[kind][key]
            return
        self.current[kind][key] = body
        if kind == "Pod" and "nodeName" in body["spec"]:
            self.bound_at.setdefault(body["metadata"]["uid"], time.monotonic())

    async def latest(self):
        """etcd's own revision."""
        return int((await self._call("maintenance/status", {}))["header"]["revision"])

    async def compact(self):
        await self._call("kv/compaction", {"revision": self.revision, "physical": True})

    async def _call(self, route, body):
        url = f"{self._url}/v3/{route}"
        async with self._http.post(url, json=body, ssl=self._tls, raise_for_status=True) as response:
            return await response.json()
