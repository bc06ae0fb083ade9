"""What each scheduler believes: the peer by its metrics, and Tonnage by its ledger."""

import asyncio
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import nats.errors
from nats.aio.client import Client

from tests.comparison.live.http import Endpoint, Trouble, until
from tests.comparison.model import Json

_SERIES = re.compile(
    r"^hami_(gpu_memory_limit_bytes|vgpu_memory_allocated_bytes|vgpu_core_allocated_ratio|resource_quota_limit)"
    r"\{(.*)\} (\S+)$",
    re.MULTILINE,
)
_LABEL = re.compile(r'(\w+)="([^"]*)"')
# A scrape covers every case in progress, so they share one, and no more often than this.
_SCRAPE_SECONDS = 0.3


@dataclass
class Reading:
    cards: dict[str, set[str]] = field(default_factory=dict)
    # By pod name and card: MiB and cores.
    pods: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    limits: dict[tuple[str, str], float] = field(default_factory=dict)


def parse_metrics(text: str) -> Reading:
    reading = Reading()
    for name, label_text, value in _SERIES.findall(text):
        labels = dict(_LABEL.findall(label_text))
        if name == "gpu_memory_limit_bytes":
            reading.cards.setdefault(labels["node"], set()).add(labels["device_uuid"])
        elif name == "resource_quota_limit":
            reading.limits[labels["namespace"], labels["quota_name"]] = float(value)
        else:
            use = reading.pods.setdefault(labels["pod"], {}).setdefault(labels["device_uuid"], [0, 0])
            use["core" in name] = float(value) / (1 if "core" in name else 1 << 20)
    return reading


class PeerAccounts:
    def __init__(self, metrics: Endpoint) -> None:
        self._metrics = metrics
        self._turn = asyncio.Lock()
        self._latest: Reading | None = None
        self._begun = 0.0

    async def when(self, what: str, holds: Callable[[Reading], bool]) -> Reading:
        async def check() -> Reading | None:
            return reading if (reading := await self._fresh()) and holds(reading) else None

        return await until(f"the peer to {what}", check, pause=0)

    async def _fresh(self) -> Reading | None:
        """None while the peer cannot list its own series, as when two vendors have one card."""
        now = asyncio.get_running_loop().time
        asked = now()
        async with self._turn:
            if self._begun < asked:
                await asyncio.sleep(self._begun + _SCRAPE_SECONDS - now())
                begun = now()
                text = (await self._metrics.raw("GET", "/metrics", accept=(500,))).decode()
                self._latest = None if text.startswith("An error") else parse_metrics(text)
                self._begun = begun
            return self._latest


@dataclass(frozen=True)
class Ledger:
    client: Client

    async def query(self, **scope: str) -> Json:
        found: Json = {"nodes": [], "quotas": [], "claims": []}
        while True:
            try:
                reply = await self.client.request("tonnage.accounting.query", json.dumps(scope).encode(), 30)
            except nats.errors.Error as error:
                raise Trouble(f"the ledger did not answer: {error!r}") from error
            if "error" in (page := json.loads(reply.data)):
                raise Trouble(f"the ledger said: {page['error']}")
            for key, entries in found.items():
                entries += page.get(key, ())
            if not page.get("cursor"):
                return found
            scope = {"cursor": page["cursor"]}

    async def when(self, what: str, holds: Callable[[Json], bool], **scope: str) -> Json:
        async def check() -> Json | None:
            return found if holds(found := await self.query(**scope)) else None

        return await until(f"the ledger to {what}", check)
