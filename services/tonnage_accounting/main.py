"""The accounting service: stands by until it has the lease, then is the ledger's only writer."""

import asyncio
from functools import partial

from tonnage.election import Candidate
from tonnage.kube.events import Recorder
from tonnage.network import REAL_NETWORK, Network
from tonnage.runtime.card_metrics import card_metrics_of
from tonnage.runtime.settings import Settings
from tonnage_accounting import failover
from tonnage_accounting.gauges import Gauges
from tonnage_accounting.leader import Leader
from tonnage_accounting.queue_metrics import queue_metrics


async def serve(settings: Settings, network: Network = REAL_NETWORK) -> None:
    """Run the accounting service: stand for election, and lead one term after another while elected."""
    async with network.connect_kube(settings.kube_client, qps=200, burst=400) as kube:
        candidate = Candidate("accounting", settings.accounting, settings.nats, kube, network.connect_nats)
        recorder = Recorder(kube, "tonnage-accounting")
        gauges = Gauges()
        async with (
            network.listen(
                settings.accounting.listen,
                settings.telemetry,
                candidate.waiting_for,
                card_metrics=card_metrics_of(gauges.accounts),
                own_metrics=partial(queue_metrics, gauges.accounts),
            ),
            asyncio.TaskGroup() as group,
        ):
            group.create_task(recorder.run(), name="events")
            if settings.accounting.failover:
                group.create_task(failover.run(kube, settings.accounting.lease_namespace), name="failover")
            await candidate.run(
                lambda client, on_serving: Leader(
                    settings,
                    kube,
                    client,
                    recorder,
                    gauges,
                    candidate.holds_lease,
                    candidate.lease_annotations,
                ).run(on_serving)
            )
