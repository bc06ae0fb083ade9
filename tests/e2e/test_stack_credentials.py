"""The local stack's etcd and NATS admit only whoever can read its owner's files."""

import asyncio
import json
import os
import re
import ssl
import stat
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest

from tests.support.replicas import replica
from tests.support.waiting import until
from tonnage_cli.stack import credentials, processes


def ports_of(stack, name):
    """Every TCP port on which that process of the stack listens."""
    connections = psutil.Process(processes.living(stack)[name].pid).net_connections("tcp")
    return {connection.laddr.port for connection in connections if connection.status == psutil.CONN_LISTEN}


async def test_both_of_etcds_ports_answer_only_to_its_client_certificate(stack):
    async def answers(url, tls):
        with suppress(aiohttp.ClientError):
            async with aiohttp.ClientSession() as http, http.get(url, ssl=tls) as response:
                return response.ok
        return False

    nameless, a_service = (ssl.create_default_context(cafile=credentials.etcd_files(stack).ca) for _ in "ab")
    a_service.load_cert_chain(stack.cert_file, stack.key_file)
    ports = ports_of(stack, "etcd")

    assert len(ports) == 2
    for address in (f"127.0.0.1:{port}/version" for port in ports):
        assert await answers(f"https://{address}", credentials.etcd_client(stack))
        assert not await answers(f"https://{address}", nameless)
        assert not await answers(f"https://{address}", a_service)
        assert not await answers(f"http://{address}", False)


@pytest.mark.parametrize("password", [None, "wrong"])
async def test_nats_has_one_port_and_refuses_a_client_without_the_password(stack, password):
    url = urlsplit(stack.status().urls["nats"])
    assert ports_of(stack, "nats") == {url.port}
    login = {"user": url.username, "pass": password} if password else {}

    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    await reader.readline()
    writer.write(f"CONNECT {json.dumps(login)}\r\nPING\r\n".encode())

    assert b"Authorization Violation" in await reader.readline()
    writer.close()


async def test_the_password_is_in_no_log_no_argument_and_no_file_that_others_can_read(world, stack):
    await world.add_node()
    await world.add_pod("a", mem=100)
    await world.running("a")
    password = urlsplit(world.urls["nats"]).password.encode()

    holders = [stack.status_file, credentials.nats_password_file(stack), credentials.nats_config_file(stack)]
    logs = [stack.audit_log, *stack.log("nats").parent.iterdir()]
    arguments = [
        Path(f"/proc/{each.pid}/cmdline") for each in processes.living(stack).values() if each.alive()
    ]
    assert [path for path in (*holders, *logs, *arguments) if password in path.read_bytes()] == holders
    for path in (*holders, *credentials.etcd_files(stack)):
        assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]


async def test_a_wrong_password_is_reported_and_not_printed(stack, tmp_path):
    url = re.sub(r":\w+@", ":mistyped@", stack.status().urls["nats"])
    (file := tmp_path / "password").write_text("mistyped\n")

    command = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "tonnage_cli", "top"),
        env=os.environ | {"TONNAGE_NATS__URL": url},
        stderr=asyncio.subprocess.PIPE,
    )
    _, error = await command.communicate()
    async with replica(stack, "scheduler", ready=False, NATS__URL=url, NATS__PASSWORD_FILE=file) as child:
        await until(lambda: "Authorization Violation" in child.log.read_text())

    assert b"Authorization Violation" in error
    assert "mistyped" not in error.decode() + child.log.read_text()
