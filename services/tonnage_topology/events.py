"""Tells people what each pass did."""

import msgspec
import structlog
from msgspec.structs import replace
from nats.aio.client import Client
from nats.errors import Error as NatsError

from tonnage.api import subjects
from tonnage.api.topology import Payload, Report
from tonnage.runtime import metrics
from tonnage.runtime.clock import timestamp

log = structlog.get_logger()


async def announce(client: Client, trigger: str, request: Payload, report: Report) -> None:
    """Count and log a pass, and publish its event on NATS."""
    engine, done = request.engine.name[:63], report.status == 200 or report.failed > 0
    name = "topology." + ("failed" if not done else "labelled" if engine == "k8s" else "generated")
    metrics.TOPOLOGY_PASSES.add(1, {"outcome": "ok" if report.status == 200 else "failed"})
    context = {"trigger": trigger, "provider": request.provider.name[:63], "engine": engine}
    message = report.counts() if done else report.error
    write = log.info if report.status == 200 and not report.missing else log.warning
    write(name, message=message, skipped=report.skipped_nodes, details=report.details(), **context)
    event = {"event": name, "message": message, "time": timestamp("milliseconds"), **context}
    try:
        body = msgspec.json.encode(event | msgspec.to_builtins(replace(report, output=None)))
        await client.publish(f"{subjects.EVENTS}.{name}", body)
    except NatsError as error:
        log.warning("event not published", error=str(error))
