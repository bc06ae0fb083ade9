"""The connection to NATS, where no real server is needed."""

import asyncio
import ssl

import pytest
import trustme

from tonnage.bus.connection import connect
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import NatsSettings, load_settings


async def test_a_server_that_closes_under_tls_causes_no_warning_from_asyncio(tmp_path, caplog):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    closed = asyncio.Event()

    async def greet_and_close(reader, writer):
        writer.write(b'INFO {"tls_required": true, "max_payload": 1024}\r\n')
        await writer.start_tls(tls)
        await reader.readuntil(b"PING\r\n")
        writer.write(b"PONG\r\n")
        writer.close()
        await writer.wait_closed()
        closed.set()

    server = await asyncio.start_server(greet_and_close, "127.0.0.1", 0)
    url = f"tls://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    async with server, connect(NatsSettings(url, ca_file=str(tmp_path / "ca.crt")), "test"):
        await asyncio.wait_for(closed.wait(), 30)

    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


@pytest.mark.parametrize("scheme", ["ws", "wss"])
@pytest.mark.parametrize("others", ["", "nats://127.0.0.1:1,"], ids=["alone", "in a list"])
async def test_a_websocket_url_is_refused_as_a_setting(scheme, others):
    async def start():
        settings = load_settings(None, {"TONNAGE_NATS__URL": f"{others}{scheme}://127.0.0.1:1"})
        async with connect(settings.nats, "test"):
            await asyncio.sleep(1)

    with pytest.raises(SettingsError, match=r"nats\.url: .*nats:// or tls://"):
        await start()
