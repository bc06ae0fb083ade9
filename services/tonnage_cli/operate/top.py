"""`tonnage top`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from rich.console import Group
from rich.live import Live

from tonnage.runtime.clock import timestamp
from tonnage.views.usage import CardFilter, UsageReport, usage_report
from tonnage_cli.operate.ledger_query import read_ledger
from tonnage_cli.operate.reconnect import Reconnector
from tonnage_cli.operate.top_view import MOST_CARDS, draw
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_quietly, run_with_remote
from tonnage_cli.terminal import plain, print_json, report_console

# Each look has the writer send the whole ledger, so a large one is asked for less often.
_REST_PER_READ = 5


@dataclass(frozen=True)
class Top:
    target: Target
    choice: CardFilter
    output: Format
    every_card: bool

    def once(self) -> None:
        found = run_with_remote(self.target, self._read)
        if self.output is Format.JSON:
            print_json(found)
        else:
            console = report_console()
            console.print(draw(found, console, None if self.every_card else MOST_CARDS))

    def watch(self, interval: float) -> None:
        console = report_console()

        def append(found: UsageReport) -> None:
            if self.output is Format.JSON:
                print_json(found, one_line=True)
            else:
                console.print(timestamp(), draw(found, console, None if self.every_card else MOST_CARDS), "")

        if self.output is Format.JSON or not console.is_terminal or console.is_dumb_terminal:
            self._repeat(interval, append, Reconnector())
            return
        picture, taken_at = Group(), ""

        def redraw(found: UsageReport) -> None:
            nonlocal picture, taken_at
            room = max(console.height - len(found.models) - 6, 10)
            picture, taken_at = draw(found, console, None if self.every_card else room), timestamp()
            live.update(Group(plain(taken_at, "dim"), picture), refresh=True)

        def mark_stale(trouble: str) -> None:
            live.update(Group(plain(f"As of {taken_at}: {trouble}", "bold red"), picture), refresh=True)

        with Live(console=console, screen=True, auto_refresh=False) as live:
            self._repeat(interval, redraw, Reconnector(mark_stale))

    def _repeat(self, interval: float, show: Callable[[UsageReport], None], stay: Reconnector) -> None:
        async def work(remote: Remote) -> None:
            await remote.bus()
            clock = asyncio.get_running_loop().time
            while True:
                began = clock()
                found = await self._read(remote)
                took = clock() - began
                stay.worked()
                show(found)
                await asyncio.sleep(max(interval, _REST_PER_READ * took))

        run_quietly(stay.run(self.target, work))

    async def _read(self, remote: Remote) -> UsageReport:
        node = "" if set(self.choice.node) & set("*?[") else self.choice.node
        return usage_report(await read_ledger(await remote.bus(), node=node), self.choice)
