"""Headless Chromium, and `tonnage console` as a user starts it."""

import asyncio
import os
import shutil
import sys
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect
from yarl import URL

NO_CHROMIUM = "Chromium is not on PATH, and $CHROMIUM does not name it"
_WAIT_MS = 60_000
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def find_chromium():
    names = os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, filter(None, names))), None)


@asynccontextmanager
async def chromium():
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=find_chromium(), args=_FLAGS) as browser,
    ):
        yield browser


@asynccontextmanager
async def watched_page():
    """A page on which no script may fail, the policy may refuse nothing, and no other host is asked."""
    if not find_chromium():
        pytest.skip(NO_CHROMIUM)
    expect.set_options(timeout=_WAIT_MS)
    faults = []

    def note_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    async with chromium() as browser:
        page = await browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(_WAIT_MS)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note_message)
        page.on("request", lambda request: URL(request.url).host == "127.0.0.1" or faults.append(request.url))
        yield page
    assert faults == []


async def drawn(page):
    """Wait until the screen has all its answers."""
    await expect(page.locator(".connection")).to_have_text("Live")


class RunningConsole:
    def __init__(self, process, address):
        self.process, self.address = process, URL(address)

    def at(self, screen="", **parameters):
        return str(self.address.with_path(f"/{screen}").with_query({**self.address.query, **parameters}))

    async def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
        return await self.process.wait()


@asynccontextmanager
async def console_command(*options):
    command = sys.executable, "-m", "tonnage_cli", "console", *map(str, options)
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    console = RunningConsole(process, "")
    try:
        console.address = URL((await process.stdout.readline()).decode().strip())
        assert console.address.port, "the console printed no address"
        yield console
    finally:
        await console.stop()
