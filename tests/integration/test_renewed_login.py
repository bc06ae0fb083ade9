"""A service's connection to a real NATS server, while its password and its CA are replaced."""

import signal
import subprocess
import time
from contextlib import closing

import pytest

from tests.support.waiting import until
from tonnage.bus.connection import connect
from tonnage.runtime.settings import NatsSettings
from tonnage_cli.stack.ports import Ports
from tonnage_cli.stack.programs import find
from tonnage_credentials.core import nats_config
from tonnage_credentials.generator import RandomGenerator


class Server:
    def __init__(self, folder, port):
        self._folder = folder
        self.settings = NatsSettings(
            f"tls://localhost:{port}",
            "scheduler",
            password_file=str(folder / "password"),
            ca_file=str(folder / "ca.crt"),
        )
        (folder / "nats.conf").write_text(
            f'listen: "127.0.0.1:{port}"\ninclude "users.conf"\n'
            f'tls {{cert_file: "{folder}/pair", key_file: "{folder}/pair"}}\n'
            "authorization {users: [{user: scheduler, password: $PASSWORD_SCHEDULER}]}\n"
        )
        self.change_ca()
        self._write("old")
        self.process = subprocess.Popen([find("nats-server"), "-c", folder / "nats.conf"])

    def change_ca(self):
        generator, now = RandomGenerator(), int(time.time())
        authority = generator.authority(now, now + 3600)
        pair = generator.certificate(authority, ("localhost",), now, now + 3600)
        (self._folder / "ca.crt").write_text(authority.certificate)
        (self._folder / "pair").write_text(pair.certificate + pair.key)

    def reload_with(self, password):
        self._write(password)
        self.process.send_signal(signal.SIGHUP)

    def _write(self, password):
        files = nats_config.files({"scheduler": password, "route": "unused"}, [])
        (self._folder / "users.conf").write_text(files["users.conf"])


@pytest.fixture
def server(tmp_path):
    with closing(Ports()) as ports:
        running = Server(tmp_path, ports["nats"])
        with running.process:
            yield running
            running.process.kill()


@pytest.mark.parametrize("new", ["new", "1\"}\\n $HOME #é'x"])
async def test_a_service_works_before_and_after_the_server_takes_its_new_password(server, tmp_path, new):
    (tmp_path / "password").write_text(f"{new}\r\n")
    (tmp_path / "password.previous").write_text("old")

    async with connect(server.settings, "scheduler") as client:
        await until(lambda: client.is_connected)
        server.reload_with(new)

        await until(lambda: client.stats["reconnects"] == 1 and client.is_connected)


async def test_a_service_reads_its_password_and_its_ca_again(server, tmp_path):
    (tmp_path / "password").write_text("old")

    async with connect(server.settings, "scheduler") as client:
        await until(lambda: client.is_connected)
        server.change_ca()
        (tmp_path / "password").unlink()
        server.reload_with("new")
        await until(lambda: not client.is_connected)
        (tmp_path / "password").write_text("new")

        await until(lambda: client.stats["reconnects"] == 1 and client.is_connected)
