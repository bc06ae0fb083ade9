"""`tonnage events`: filters and prints past and new events."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from nats.aio.client import Client
from rich.console import Console
from rich.text import Text

from tonnage.api.events import EventPage
from tonnage.inquiry.event_stream import EventStream, StreamPosition
from tonnage.model.devices import Load
from tonnage.views.events import EventFilter
from tonnage.views.text import counted
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.reconnect import Reconnector
from tonnage_cli.options import EVENT_KINDS, Format, Target
from tonnage_cli.remote import Remote, run_quietly
from tonnage_cli.terminal import err, plain, print_json, report_console

_FAULT_SUFFIXES = ("invalid", "exceeded", "failed")


class EventSummary(msgspec.Struct, frozen=True):
    """The fields of an event that the text output uses."""

    event: str
    message: str = ""
    time: str = ""
    namespace: str = ""
    pod: str = ""
    node: str = ""
    cards: dict[str, Load] = {}


def filter_of(pod: str, namespace: str, node: str, kind: str) -> EventFilter:
    """Return the filter that the options describe, or raise `CommandError` if they make no sense."""
    pod_namespace, slash, name = pod.rpartition("/")
    if slash and not (pod_namespace and name):
        raise CommandError(f"--pod takes POD or NAMESPACE/POD, not {pod!r}")
    if pod_namespace and namespace not in ("", pod_namespace):
        raise CommandError(f"--pod is in namespace {pod_namespace}, and --namespace says {namespace}")
    if kind and kind.partition(".")[0] not in EVENT_KINDS:
        raise CommandError(f"--kind starts with one of {', '.join(EVENT_KINDS)}, not {kind!r}")
    return EventFilter(name, pod_namespace or namespace, node, kind)


@dataclass
class Events:
    """One run of `tonnage events`. The view and NATS number events alike, so it can change between them."""

    wanted: EventFilter
    tail: int
    output: Format
    follow: bool
    _console: Console = field(default_factory=report_console)
    _reconnector: Reconnector = field(default_factory=Reconnector)
    _position: StreamPosition | None = None  # None until the past events have been printed

    def run(self, target: Target) -> None:
        """Print the last `tail` matching events, and with `follow`, the new ones until interrupted."""
        run_quietly(self._reconnector.run(target, self._read))

    async def _read(self, remote: Remote) -> None:
        while self.follow or self._position is None:
            await remote.read(self.wanted.namespace, partial(self._from_view, remote), self._from_bus)

    async def _from_view(self, remote: Remote, namespace: str) -> None:
        """Print one page: the past events, or the next that come."""
        query = {"pod": self.wanted.pod, "node": self.wanted.node, "kind": self.wanted.kind}
        if self._position is None:
            query["tail"] = str(self.tail)
        else:
            query |= {"cursor": self._position.cursor, "watch": "true"}
        page = await remote.view("events", EventPage, namespace=namespace, query=query)
        if page.incomplete:
            if client := await remote.bus_if_allowed():
                return await self._from_bus(client)
            err.print("warning: the view keeps only the cluster's newest events, so some may be missing")
        self._print(page.events, StreamPosition.of_cursor(page.cursor))
        return self._reconnector.note_success()

    async def _from_bus(self, client: Client) -> None:
        stream = EventStream(client)
        if (position := self._position) is None:
            past, position = await stream.history(self.wanted.match, self.tail)
            self._print(past, position)
        if self.follow:
            async with aclosing(stream.follow(position, self._reconnector.note_success)) as contents:
                async for content in contents:
                    if new := self.wanted.match(content):
                        self._print([new], position)

    def _print(self, events: Sequence[dict[str, Any]], reached: StreamPosition) -> None:
        self._position = reached
        for fields in events:
            if self.output is Format.JSON:
                print_json(fields, one_line=True)
            elif summary := summary_of(fields):
                self._console.print(event_line(summary), soft_wrap=True)
        if not (events or self.follow) and self.output is Format.TEXT:
            err.print("No events.")


def summary_of(fields: dict[str, Any]) -> EventSummary | None:
    """Return what the text output shows of an event, or None if a field is not as an event has it."""
    try:
        return msgspec.convert(fields, EventSummary)
    except ValueError:
        return None


def event_line(summary: EventSummary) -> Text:
    """Return an event as one line of text."""
    subject = "/".join(filter(None, (summary.namespace, summary.pod)))
    where = " on ".join(filter(None, (subject, summary.node)))
    message = summary.message
    if loads := summary.cards.values():
        memory, cores = sum(load.memory for load in loads), sum(load.cores for load in loads)
        message += f" ({counted(len(loads), 'card')}, {memory} MiB, {cores} cores)"
    kind = plain(f"{summary.event:15}", "red" if summary.event.endswith(_FAULT_SUFFIXES) else "cyan")
    return Text("  ").join(
        filter(None, (plain(summary.time, "dim"), kind, plain(where, "bold"), plain(message)))
    )
