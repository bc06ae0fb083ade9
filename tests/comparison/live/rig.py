"""Connections to the stack and the peer, and the running of cases in batches."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import nats
import yaml

from tests.comparison.live.accounts import Ledger, PeerAccounts
from tests.comparison.live.cluster import Cluster
from tests.comparison.live.http import Endpoint, Trouble
from tests.comparison.live.scheduler import Scheduler
from tests.comparison.model import Case
from tests.comparison.report import Report
from tests.comparison.vendors import VENDORS
from tonnage_cli.stack.credentials import admission_token
from tonnage_cli.stack.layout import Stack

# The peer copies every node at each filter, so a larger batch is slower.
_BATCH = 32


@dataclass(frozen=True)
class Rig:
    cluster: Cluster
    peer: Scheduler
    ours: Scheduler
    peer_books: PeerAccounts
    ledger: Ledger
    report: Report

    async def run(self, cases: Sequence[Case], play: "Callable[[Rig, Case, str], Awaitable[None]]") -> None:
        # Namespaces are reused, because deleting one costs more than a case does.
        namespaces = [f"comparison-{slot}" for slot in range(_BATCH)]
        await asyncio.gather(*map(self.cluster.open_namespace, namespaces))
        await self._clear(namespaces)
        for start in range(0, len(cases), _BATCH):
            batch = list(zip(cases[start : start + _BATCH], namespaces, strict=False))
            try:
                async with asyncio.TaskGroup() as group:
                    for case, namespace in batch:
                        group.create_task(self._play(case, namespace, play))
            finally:
                await self._clear(namespaces[: len(batch)])

    async def _play(
        self, case: Case, namespace: str, play: "Callable[[Rig, Case, str], Awaitable[None]]"
    ) -> None:
        self.report.count(case, "cases")
        try:
            await self.cluster.build(case, namespace)
            await self._wait_for_cluster(case, namespace)
            await play(self, case, namespace)
        except Trouble as trouble:
            self.report.trouble(case, str(trouble))

    async def _wait_for_cluster(self, case: Case, namespace: str) -> None:
        cards = {node.name: {card.id for card in node.cards} for node in case.nodes}
        known = {name for vendor in VENDORS.values() for name in (vendor.memory, vendor.cores)}
        limits = {(namespace, name): limit for name, limit in case.quota.items() if name in known}
        await self.peer_books.when(
            "list the cards and the quota",
            lambda seen: (
                all(seen.cards.get(node) == ids for node, ids in cards.items())
                and all(seen.limits.get(key) for key in limits)
            ),
        )
        for node, ids in cards.items():
            found = await self.ledger.when(f"list {node}", lambda page: bool(page["nodes"]), node=node)
            if (listed := {card["id"] for card in found["nodes"][0]["inventory"]["cards"]}) != ids:
                raise Trouble(f"the ledger has the cards {sorted(listed)} for {sorted(ids)}")
        if case.quota:
            await self.ledger.when(
                "list the quota",
                lambda page: any(quota["limits"] for quota in page["quotas"]),
                namespace=namespace,
            )

    async def _clear(self, namespaces: Sequence[str]) -> None:
        await asyncio.gather(*map(self.cluster.empty, namespaces))
        await self.cluster.remove_nodes()
        await self.ledger.when(
            "be empty, as it is on a stack with no nodes of its own",
            lambda page: not (page["nodes"] or page["claims"] or page["quotas"]),
        )
        # The peer can keep a deleted node for good, which is harmless: no filter offers it.
        await self.peer_books.when(
            "forget the last batch", lambda seen: not (seen.pods or any(seen.limits.values()))
        )


@asynccontextmanager
async def connected(stack: Path, peer: str, peer_metrics: str, report: Report) -> AsyncIterator[Rig]:
    urls = json.loads((stack / "stack.json").read_text())["urls"]
    kubeconfig = yaml.safe_load((stack / "kubeconfig").read_text())
    tls = ssl.create_default_context(cafile=stack / "ca.crt")
    bearer = {"Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}"}
    async with asyncio.timeout(10):
        client = await nats.connect(urls["nats"])
    async with client, aiohttp.ClientSession() as session:
        yield Rig(
            Cluster(Endpoint(session, kubeconfig["clusters"][0]["cluster"]["server"], tls, bearer)),
            Scheduler("peer", Endpoint(session, peer), Endpoint(session, peer)),
            Scheduler(
                "ours",
                Endpoint(session, urls["admission"], tls),
                Endpoint(session, urls["scheduler"]),
                f"/validate/{admission_token(Stack(stack))}",
            ),
            PeerAccounts(Endpoint(session, peer_metrics)),
            Ledger(client),
            report,
        )
