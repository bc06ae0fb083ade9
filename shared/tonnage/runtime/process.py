"""What every service's process does: logs, tracing, uvloop, and a prompt stop on a signal."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import stamina
import structlog
import uvloop
from structlog.typing import EventDict, Processor

from tonnage.runtime.agent_settings import AGENT_STOP_SECONDS
from tonnage.runtime.errors import SettingsError, leaf_errors
from tonnage.runtime.settings import LogSettings, Settings
from tonnage.runtime.telemetry import telemetry
from tonnage.runtime.tracing import trace_id

log = structlog.get_logger()

_FORCE_STOP_SECONDS = 3
# By service: how long it may go on working after the signal, to finish what others rely on.
_FINISH_SECONDS = {"agent": AGENT_STOP_SECONDS}
# A ledger is many small, long-lived objects, which Python's default of 700 would examine over and over.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000

Serve = Callable[[Settings], Awaitable[None]]


def run_service(name: str, settings: Settings, serve: Serve) -> int:
    """Run `serve` until SIGTERM or SIGINT, and return the exit code: 1 for a crash, 2 for bad settings."""
    _configure_logs(settings.log)
    structlog.contextvars.bind_contextvars(service=name)
    try:
        with telemetry(name, settings.telemetry):
            # What imports made is here to stay, and would be most of each full collection's pause.
            gc.freeze()
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
            uvloop.run(_until_signalled(serve, settings, _FINISH_SECONDS.get(name, 0)))
    except Exception as error:
        if settings_errors := [leaf for leaf in leaf_errors(error) if isinstance(leaf, SettingsError)]:
            log.error("cannot start", error=str(settings_errors[0]))
            return 2
        log.exception("crashed")
        return 1
    log.info("stopped")
    return 0


async def _until_signalled(serve: Serve, settings: Settings, finish_seconds: float) -> None:
    main, service = asyncio.current_task(), asyncio.ensure_future(serve(settings))
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(_log_loop_error)

    def cancel_everything() -> None:
        # A library's own retry loop can drop a cancellation too.
        for task in asyncio.all_tasks() - {main}:
            task.cancel()
        loop.call_later(_FORCE_STOP_SECONDS, cancel_everything)

    def stop() -> None:
        service.cancel()
        loop.call_later(finish_seconds + _FORCE_STOP_SECONDS, cancel_everything)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    await asyncio.wait([service])
    if not service.cancelled():
        service.result()


def _log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an error that reached the loop, unless it is only the end of a TLS connect that was cancelled.

    uvloop closes the socket of a cancelled connect without telling its TLS layer. If the peer has answered by
    then, that layer writes the rest of the handshake to the closed socket, and calls the failure fatal.
    """
    error = context.get("exception")
    is_late_write = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (is_late_write and context["message"] == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)


def _add_trace(_logger: object, _method: str, entry: EventDict) -> EventDict:
    if current := trace_id():
        entry["trace"] = current
    return entry


def _configure_logs(settings: LogSettings) -> None:
    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        _add_trace,
        structlog.processors.format_exc_info,
    ]
    render: Processor = (
        structlog.processors.JSONRenderer()
        if settings.format == "json"
        else structlog.processors.KeyValueRenderer(key_order=["timestamp", "level", "event"])
    )
    structlog.configure(
        processors=[*common, render],
        wrapper_class=structlog.make_filtering_bound_logger(settings.level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # stamina would otherwise log every retry, with the call's arguments.
    stamina.instrumentation.set_on_retry_hooks([])
    # Libraries log through the standard module; give their lines the same shape.
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=common))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
