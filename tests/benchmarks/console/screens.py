"""How soon the console's overview and fleet are usable in Chromium, and what they send and cost."""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from tests.benchmarks.console.large_fleet import NAMESPACES
from tests.support.browser import NO_CHROMIUM, chromium, console_command, find_chromium
from tonnage.api.view import view_path

ROUNDS = 5
_WATCH_SECONDS = 10
_POLL_SECONDS = 2
# By screen: its path, and an element that it has only once its data is drawn.
_SCREENS = {"overview": ("", ".figures"), "fleet": ("fleet", ".map .uplink")}
# Runs in the page from its start. The callback of the second frame comes after the first has been painted.
_NOTE_WHEN_DRAWN = """
window.drawn = new Promise((resolve) => {
  const painted = () => requestAnimationFrame(() => requestAnimationFrame(() => resolve(performance.now())));
  const observer = new MutationObserver(() => document.querySelector(%s) && painted());
  observer.observe(document, { childList: true, subtree: true });
});
"""
_BYTES = """() => ["transferSize", "decodedBodySize"].map((size) =>
  performance.getEntries().reduce((total, entry) => total + (entry[size] ?? 0), 0))"""


@asynccontextmanager
async def large_view(nodes, pods):
    """Yield the address of the view, and a console that reads it."""
    command = sys.executable, "-m", f"{__package__}.view", str(nodes), str(pods)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        url = f"http://127.0.0.1:{int(await process.stdout.readline())}"
        config = {
            "current-context": "bench",
            "contexts": [{"name": "bench", "context": {"cluster": "bench"}}],
            "clusters": [{"name": "bench", "cluster": {"server": url}}],
        }
        with tempfile.TemporaryDirectory() as folder:
            (kubeconfig := Path(folder, "kubeconfig")).write_text(json.dumps(config))
            async with console_command("--kubeconfig", kubeconfig) as console:
                yield url, console
    finally:
        process.terminate()
        await process.wait()


async def _visit(browser, address, selector):
    """The seconds until a new browser has painted the data, and the bytes sent and decoded."""
    async with await browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = await context.new_page()
        await page.add_init_script(_NOTE_WHEN_DRAWN % json.dumps(selector))
        await page.goto(address, wait_until="commit")
        return await page.evaluate("window.drawn") / 1000, *await page.evaluate(_BYTES)


async def _costs(view):
    async with view.get("/costs") as response:
        return await response.json()


def _pauses(costs):
    return f"longest pause {1000 * costs['pause']:.0f} ms, and at most {1000 * costs['busy']:.0f} ms of CPU"


async def _first_views(browser, console, view, report):
    for screen, (path, selector) in _SCREENS.items():
        visits = {"first viewer": [], "later viewer": [], "later tenant": []}
        for _ in range(ROUNDS):
            await view.post("/restart")
            for who, seen in visits.items():
                address = console.at(path, **({"ns": "team-7"} if "tenant" in who else {}))
                seen.append(await _visit(browser, address, selector))
        for who, seen in visits.items():
            seconds, sent, decoded = zip(*seen, strict=True)
            sizes = f"{max(sent) / 1000:.0f} kB sent, {max(decoded) / 1000:.0f} kB decoded"
            report.figure(screen, f"{who}: {min(seconds):.2f} to {max(seconds):.2f} s; {sizes}")
            report.at_most(f"{screen}, {who}: median seconds", statistics.median(seconds), 2)
        largest = max(max(visit[1:]) for seen in visits.values() for visit in seen)
        report.at_most(f"{screen}: MB, without compression", largest / 1e6, 1)
    report.figure("view", _pauses(await _costs(view)))


async def _watching(view, report):
    """The view's CPU while viewers keep a screen open, half of them the overview and half the fleet."""

    async def watch(number, count, namespace):
        await asyncio.sleep(_POLL_SECONDS * number / count)
        while True:
            async with view.get(view_path(("fleet", "overview")[number % 2], namespace)) as response:
                response.raise_for_status()
                await response.read()
            await asyncio.sleep(_POLL_SECONDS)

    tenants = [f"team-{number % NAMESPACES}" for number in range(20)]
    cases = {"no viewer": [], "2 viewers": [""] * 2, "50 viewers": [""] * 50, "20 tenants": tenants}
    for who, namespaces in cases.items():
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(watch(n, len(namespaces), each)) for n, each in enumerate(namespaces)]
            await asyncio.sleep(2 * _POLL_SECONDS)
            await _costs(view)
            began = time.monotonic()
            await asyncio.sleep(_WATCH_SECONDS)
            costs = await _costs(view)
            for task in tasks:
                task.cancel()
        share = costs["cpu"] / (time.monotonic() - began)
        report.figure("view", f"{who}: {share:.0%} of a core, {_pauses(costs)}")


async def measure(nodes, pods, report):
    report.row(f"Console: {nodes:,} nodes, {pods:,} pods")
    if not find_chromium():
        report.figure("skipped", NO_CHROMIUM)
        return
    async with large_view(nodes, pods) as (url, console), aiohttp.ClientSession(url) as view:
        async with chromium() as browser:
            await _costs(view)
            await _first_views(browser, console, view, report)
        await _watching(view, report)
