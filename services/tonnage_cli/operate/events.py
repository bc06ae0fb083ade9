"""`tonnage events`: filters and prints past and new events."""

from contextlib import aclosing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from rich.text import Text

from tonnage.inquiry.event_stream import EventStream, StreamPosition
from tonnage.model.devices import Load
from tonnage.views.text import counted
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.reconnect import Reconnector
from tonnage_cli.options import EVENT_KINDS, Format, Target
from tonnage_cli.remote import Remote, run_quietly
from tonnage_cli.terminal import err, plain, print_json, report_console

_FAULT_SUFFIXES = ("invalid", "exceeded", "failed")


class EventSummary(msgspec.Struct, frozen=True):
    """The fields of an event that the filter and the text output use."""

    event: str
    message: str = ""
    time: str = ""
    namespace: str = ""
    pod: str = ""
    node: str = ""
    cards: dict[str, Load] = {}


@dataclass(frozen=True)
class EventFilter:
    """Which events to print. An empty field matches every event."""

    pod: str = ""
    namespace: str = ""
    node: str = ""
    kind: str = ""

    @classmethod
    def from_options(cls, pod: str, namespace: str, node: str, kind: str) -> "EventFilter":
        """Return the filter that the options describe, or raise `CommandError` if they make no sense."""
        pod_namespace, slash, name = pod.rpartition("/")
        if slash and not (pod_namespace and name):
            raise CommandError(f"--pod takes POD or NAMESPACE/POD, not {pod!r}")
        if pod_namespace and namespace not in ("", pod_namespace):
            raise CommandError(f"--pod is in namespace {pod_namespace}, and --namespace says {namespace}")
        if kind and kind.partition(".")[0] not in EVENT_KINDS:
            raise CommandError(f"--kind starts with one of {', '.join(EVENT_KINDS)}, not {kind!r}")
        return cls(name, pod_namespace or namespace, node, kind)

    def match(self, content: bytes) -> tuple[EventSummary, dict[str, Any]] | None:
        """Return a matching event's summary and all its fields. Return None for any other message."""
        try:
            summary = msgspec.json.decode(content, type=EventSummary)
            if (
                self.pod in ("", summary.pod)
                and self.namespace in ("", summary.namespace)
                and (not self.node or (summary.node and fnmatchcase(summary.node, self.node)))
                and (not self.kind or f"{summary.event}.".startswith(f"{self.kind}."))
            ):
                return summary, msgspec.json.decode(content, type=dict[str, Any])
        except (ValueError, RecursionError):
            pass
        return None


def show_events(
    target: Target, event_filter: EventFilter, tail: int, output: Format, *, follow: bool
) -> None:
    """Print the last `tail` matching events, and with `follow`, the new ones until interrupted."""
    console, reconnector = report_console(), Reconnector()
    position: StreamPosition | None = None

    def show(summary: EventSummary, fields: dict[str, Any]) -> None:
        if output is Format.JSON:
            print_json(fields, one_line=True)
        else:
            console.print(event_line(summary), soft_wrap=True)

    async def work(remote: Remote) -> None:
        nonlocal position
        stream = EventStream(await remote.bus())
        if position is None:
            past, position = await stream.history(event_filter.match, tail)
            for event in past:
                show(*event)
            if not (past or follow) and output is Format.TEXT:
                err.print("No events.")
        if follow:
            async with aclosing(stream.follow(position, reconnector.note_success)) as contents:
                async for content in contents:
                    if new := event_filter.match(content):
                        show(*new)

    run_quietly(reconnector.run(target, work))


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
