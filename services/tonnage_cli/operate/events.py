"""`tonnage events`."""

from contextlib import aclosing
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec
from rich.text import Text

from tonnage.model.devices import Load
from tonnage.views.text import counted
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.event_stream import EventStream, StreamPosition
from tonnage_cli.operate.reconnect import Reconnector
from tonnage_cli.options import EVENT_KINDS, Format, Target
from tonnage_cli.remote import Remote, run_quietly
from tonnage_cli.terminal import err, plain, print_json, report_console

_BAD_NEWS = ("invalid", "exceeded", "failed")


class EventSummary(msgspec.Struct, frozen=True):
    event: str
    message: str = ""
    time: str = ""
    namespace: str = ""
    pod: str = ""
    node: str = ""
    cards: dict[str, Load] = {}


@dataclass(frozen=True)
class EventFilter:
    pod: str = ""
    namespace: str = ""
    node: str = ""
    kind: str = ""

    @classmethod
    def of(cls, pod: str, namespace: str, node: str, kind: str) -> "EventFilter":
        own, slash, name = pod.rpartition("/")
        if slash and not (own and name):
            raise CommandError(f"--pod takes POD or NAMESPACE/POD, not {pod!r}")
        if own and namespace not in ("", own):
            raise CommandError(f"--pod is in namespace {own}, and --namespace says {namespace}")
        if kind and kind.partition(".")[0] not in EVENT_KINDS:
            raise CommandError(f"--kind starts with one of {', '.join(EVENT_KINDS)}, not {kind!r}")
        return cls(name, own or namespace, node, kind)

    def pick(self, content: bytes) -> tuple[EventSummary, dict[str, Any]] | None:
        """The event, with all of its fields. What is not an event is passed over."""
        try:
            heard = msgspec.json.decode(content, type=EventSummary)
            if (
                self.pod in ("", heard.pod)
                and self.namespace in ("", heard.namespace)
                and (not self.node or (heard.node and fnmatchcase(heard.node, self.node)))
                and (not self.kind or f"{heard.event}.".startswith(f"{self.kind}."))
            ):
                return heard, msgspec.json.decode(content, type=dict[str, Any])
        except (ValueError, RecursionError):
            pass
        return None


def show_events(target: Target, wanted: EventFilter, tail: int, output: Format, *, follow: bool) -> None:
    console, stay = report_console(), Reconnector()
    place: StreamPosition | None = None

    def show(heard: EventSummary, whole: dict[str, Any]) -> None:
        if output is Format.JSON:
            print_json(whole, one_line=True)
        else:
            console.print(line(heard), soft_wrap=True)

    async def work(remote: Remote) -> None:
        nonlocal place
        stream = EventStream(await remote.bus())
        if place is None:
            past, place = await stream.history(wanted.pick, tail)
            for picked in past:
                show(*picked)
            if not (past or follow) and output is Format.TEXT:
                err.print("No events.")
        if follow:
            async with aclosing(stream.follow(place, stay.worked)) as contents:
                async for content in contents:
                    if new := wanted.pick(content):
                        show(*new)

    run_quietly(stay.run(target, work))


def line(heard: EventSummary) -> Text:
    subject = "/".join(filter(None, (heard.namespace, heard.pod)))
    where = " on ".join(filter(None, (subject, heard.node)))
    message = heard.message
    if loads := heard.cards.values():
        memory, cores = sum(load.memory for load in loads), sum(load.cores for load in loads)
        message += f" ({counted(len(loads), 'card')}, {memory} MiB, {cores} cores)"
    kind = plain(f"{heard.event:15}", "red" if heard.event.endswith(_BAD_NEWS) else "cyan")
    return Text("  ").join(
        filter(None, (plain(heard.time, "dim"), kind, plain(where, "bold"), plain(message)))
    )
