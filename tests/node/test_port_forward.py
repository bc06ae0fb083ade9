"""The operator's commands reach a NATS that only a pod's port leads to, through the real kubelet."""

import asyncio
import json
import ssl
import subprocess
import sys
from base64 import b64encode
from contextlib import asynccontextmanager, contextmanager

import nats
import pytest
import yaml

from tests.node.harness import programs
from tests.node.harness.machine import ADDRESS, NODE
from tests.node.harness.node import reporter
from tests.support.waiting import until
from tonnage.api.view import GROUP, ROOT, VERSION
from tonnage.kube.client import KubeError
from tonnage.kube.forward import forwarded
from tonnage_cli.stack.credentials import write_keys
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.programs import find

HOST = "nats.tonnage.invalid"
API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
SECRET = "/api/v1/namespaces/tonnage/secrets/tonnage-nats-reader"
# The network namespace is the tests' own, so nobody else can reach this.
SERVER = {
    "enableServer": True,
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
}


@contextmanager
def resolvable(tmp_path):
    """The API server dials a kubelet by name. The mount is seen only in the tests' own mount namespace."""
    (hosts := tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {NODE}\n")
    subprocess.run([programs.busybox(), "mount", "-n", "--bind", hosts, "/etc/hosts"], check=True)
    try:
        yield
    finally:
        subprocess.run([programs.busybox(), "umount", "/etc/hosts"], check=True)


@pytest.fixture
async def serving(node, machine, tmp_path):
    async def restart(content):
        config.write_text(content)
        registrations = machine.registrations()
        machine.restart_kubelet()
        await until(lambda: machine.registrations() > registrations)
        await until(machine.has_devices)
        await node.until_serving()

    before = (config := machine.root / "kubelet.yaml").read_text()
    with resolvable(tmp_path):
        await restart(yaml.safe_dump(yaml.safe_load(before) | SERVER))
        yield node
    await restart(before)


@pytest.fixture
async def without_the_view(world):
    """A command turns to NATS only where the view does not answer."""

    async def is_served(expected):
        try:
            await world.kube.get(ROOT, dict)
        except KubeError:
            return not expected
        return expected

    service = await world.kube.get(f"{API_SERVICES}/{VERSION}.{GROUP}", dict)
    await world.kube.delete(f"{API_SERVICES}/{VERSION}.{GROUP}")
    await until(lambda: is_served(False))
    yield
    await world.kube.post(API_SERVICES, service | {"metadata": {"name": f"{VERSION}.{GROUP}"}}, dict)
    await until(lambda: is_served(True))


@asynccontextmanager
async def relay(world, folder):
    """A NATS with TLS and a password on the node's port 4222, which passes queries on to the stack's."""
    (keys := Stack(folder)).state.mkdir()
    write_keys(keys, [HOST])
    flags = ["-a", "127.0.0.1", "--user", "reader", "--pass", "secret"]
    flags += ["--tls", "--tlscert", keys.cert_file, "--tlskey", keys.key_file]

    async def answer(message):
        reply = json.loads((await world.bus.request(message.subject, message.data, 5)).data)
        # Long enough to take many frames.
        await message.respond(json.dumps({"padding": "x" * 900_000} | reply).encode())

    async def ignore(error):
        pass

    with subprocess.Popen([find("nats-server"), *flags], stderr=subprocess.DEVNULL) as server:  # noqa: ASYNC220
        try:
            client = await nats.connect(
                "tls://reader:secret@127.0.0.1:4222",
                tls=ssl.create_default_context(cafile=keys.ca_file),
                reconnect_time_wait=0.1,
                max_reconnect_attempts=300,
                error_cb=ignore,
            )
            await client.subscribe("tonnage.accounting.query", cb=answer)
            await client.flush()
            yield keys.ca_file.read_text()
            await client.close()
        finally:
            server.kill()


async def top(stack):
    command = [sys.executable, "-m", "tonnage_cli", "top", "-o", "json", "--kubeconfig", stack.kubeconfig]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, timeout=90)


async def test_top_reaches_nats_through_a_pod(serving, without_the_view, world, stack, tmp_path):
    async def set_secret(**values):
        data = {key: value and b64encode(value.encode()).decode() for key, value in values.items()}
        await world.kube.patch(SECRET, {"data": data}, dict)

    async def forwards():
        try:
            async with forwarded(world.kube, "tonnage", "nats", 4222):
                return True
        except KubeError as error:
            raise AssertionError(error) from error

    await serving.add_pod("tenant", reporter(mem=1234))
    await serving.agreed("tenant")
    pods, labels = "/api/v1/namespaces/tonnage/pods", {"app": "nats"}
    spec = {"nodeSelector": {}, "nodeName": NODE, "hostNetwork": True, "automountServiceAccountToken": False}
    # This one is listed first, and is never ready.
    unready = world.manifest("a-nats", reporter(gpu=0), labels=labels, spec=spec | {"nodeName": "elsewhere"})
    for manifest in (unready, world.manifest("nats", reporter(gpu=0), labels=labels, spec=spec)):
        await world.kube.post(pods, manifest, dict)

    async def ready():
        conditions = (await world.kube.get(f"{pods}/nats", dict))["status"].get("conditions", [])
        return ("Ready", "True") in [(each["type"], each["status"]) for each in conditions]

    try:
        await until(ready)
        await until(forwards)
        async with relay(world, tmp_path) as ca:
            login = {"user": "reader", "password": "secret", "ca.crt": ca, "pods": "app=nats"}
            await set_secret(url=f"tls://{HOST}:4222", **login)
            done = await top(stack)
            assert (done.returncode, done.stderr) == (0, "")
            assert json.loads(done.stdout)["total"]["memory"]["used"] == 1234

            # The certificate is good for 127.0.0.1, which is what is dialled.
            await set_secret(url="tls://other.invalid:4222")
            assert "certificate is not valid for 'other.invalid'" in (await top(stack)).stderr

        (line,) = (await top(stack)).stderr.splitlines()
        assert line.startswith("error: cannot reach NATS at pod tonnage/nats: ")
        assert "connection refused" in line
    finally:
        await set_secret(url=world.urls["nats"], user=None, password=None, pods=None, **{"ca.crt": None})
        for name in ("a-nats", "nats"):
            await world.kube.delete(f"{pods}/{name}", {"gracePeriodSeconds": 0})
