"""`tonnage top`: reads the ledger once or repeatedly, and prints how full each card is."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from nats.aio.client import Client
from rich.console import Group
from rich.live import Live

from tonnage.inquiry.ledger_query import read_ledger
from tonnage.runtime.clock import timestamp
from tonnage.views.cards import CardFilter, CardReport, card_report
from tonnage_cli.operate.reconnect import Reconnector
from tonnage_cli.operate.top_view import MOST_CARDS, draw, lines_above_cards
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_quietly, run_with_remote
from tonnage_cli.terminal import plain, print_json, report_console

# Each read covers the whole ledger, so a large one is asked for less often. The quicker of the last two reads
# counts, since one alone may have waited for a login or a takeover.
_REST_PER_READ = 5


@dataclass(frozen=True)
class Top:
    """One run of `tonnage top`, with its options."""

    target: Target
    card_filter: CardFilter
    output: Format
    every_card: bool

    def once(self) -> None:
        """Print the usage once."""
        report = run_with_remote(self.target, self._read)
        if self.output is Format.JSON:
            print_json(report)
        else:
            console = report_console()
            console.print(draw(report, console, None if self.every_card else MOST_CARDS))

    def watch(self, interval: float) -> None:
        """Keep showing the usage until interrupted: in place on a terminal, and otherwise appended."""
        console = report_console()

        def append(report: CardReport) -> None:
            if self.output is Format.JSON:
                print_json(report, one_line=True)
            else:
                console.print(timestamp(), draw(report, console, None if self.every_card else MOST_CARDS), "")

        if self.output is Format.JSON or not console.is_terminal or console.is_dumb_terminal:
            self._repeat(interval, append, Reconnector())
            return
        frame, taken_at = Group(), ""

        def redraw(report: CardReport) -> None:
            nonlocal frame, taken_at
            lines_for_cards = max(console.height - lines_above_cards(report), 10)
            frame, taken_at = draw(report, console, None if self.every_card else lines_for_cards), timestamp()
            live.update(Group(plain(taken_at, "dim"), frame), refresh=True)

        def mark_stale(error: str) -> None:
            live.update(Group(plain(f"As of {taken_at}: {error}", "bold red"), frame), refresh=True)

        with Live(console=console, screen=True, auto_refresh=False) as live:
            self._repeat(interval, redraw, Reconnector(mark_stale))

    def _repeat(self, interval: float, show: Callable[[CardReport], None], reconnector: Reconnector) -> None:
        async def work(remote: Remote) -> None:
            clock, took_before = asyncio.get_running_loop().time, 0.0
            while True:
                began = clock()
                report = await self._read(remote)
                took = clock() - began
                reconnector.note_success()
                show(report)
                await asyncio.sleep(max(interval, _REST_PER_READ * min(took, took_before)))
                took_before = took

        run_quietly(reconnector.run(self.target, work))

    async def _read(self, remote: Remote) -> CardReport:
        chosen = self.card_filter

        async def from_view(namespace: str) -> CardReport:
            query = {"node": chosen.node, "model": chosen.model}
            return await remote.view("cards", CardReport, namespace=namespace, query=query)

        async def from_bus(client: Client) -> CardReport:
            node = "" if set(chosen.node) & set("*?[") else chosen.node
            return card_report(await read_ledger(client, node=node), chosen)

        return await remote.read(chosen.namespace, from_view, from_bus)
