"""An HTTPS server that answers `/refit` as a test tells it to."""

import ssl
from contextlib import asynccontextmanager
from types import SimpleNamespace

from aiohttp import web

from tonnage_cli.stack.credentials import write_keys


def new_keys(folder):
    """A fresh CA, and a certificate from it for loopback."""
    folder.mkdir(exist_ok=True)
    keys = SimpleNamespace(
        state=folder, ca_file=folder / "ca.crt", cert_file=folder / "tls.crt", key_file=folder / "tls.key"
    )
    write_keys(keys)
    return keys


def moved():
    return web.json_response({"succeeded": True})


def refused(reason="no room"):
    return web.json_response({"succeeded": False, "failureReason": reason})


class RefitMock:
    def __init__(self, folder):
        self.folder = folder
        self.requests, self.tokens = [], []
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.rotate()
        (folder / "token").write_text("first\n")

    def rotate(self):
        self.keys = new_keys(self.folder / "keys")
        self.tls.load_cert_chain(self.keys.cert_file, self.keys.key_file)

    async def answer(self):
        return refused()

    async def handle(self, request):
        self.requests.append(await request.json())
        self.tokens.append(request.headers["Authorization"])
        return await self.answer()


@asynccontextmanager
async def mock_refit(folder):
    """Yields the mock, whose `settings` lead an agent to it."""
    mock = RefitMock(folder)
    app = web.Application()
    app.router.add_post("/refit", mock.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=mock.tls).start()
    mock.server = runner.server
    mock.settings = {
        "enableNumaTopology": True,
        "refitUrl": f"https://127.0.0.1:{runner.addresses[0][1]}",
        "refitCaFile": str(mock.keys.ca_file),
        "refitTokenFile": str(folder / "token"),
    }
    try:
        yield mock
    finally:
        await runner.cleanup()
