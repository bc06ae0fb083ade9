"""Credentials are replaced while users work. It runs in real time, so it lasts two overlaps and more."""

import asyncio
import ssl
from base64 import b64decode

from tests.cluster.harness import chart
from tests.cluster.harness.refit import assert_a_pod_is_refitted
from tests.cluster.harness.traffic import arriving
from tests.cluster.harness.waiting import PATIENCE_SECONDS, until
from tonnage_credentials.core.model import OVERLAP_SECONDS

SERVERS = ("admission", "refit", "view", "nats")
REPLACED = ("tonnage-ca", "tonnage-admission-token", "tonnage-nats-accounting", "tonnage-nats-scheduler")


async def test_replacing_the_ca_a_token_and_passwords_fails_no_pod_and_restarts_nothing(
    tonnage, cluster, kube
):
    before, containers = await tonnage.secrets(), await container_ids(tonnage)

    async def old_ones_are_gone():
        now = await tonnage.secrets()
        assert set(REPLACED) <= now.keys()
        assert not [name for name in REPLACED if any(key.endswith(".previous") for key in now[name])]
        ca = now["tonnage-ca"]["tls.crt"]
        return all(now[f"tonnage-{server}-tls"]["ca.crt"] == ca for server in SERVERS) and now

    async with arriving(kube):
        await tonnage.kubectl("delete", "secret", *REPLACED)
        after = await until("the renewal to end", old_ones_are_gone, 2 * OVERLAP_SECONDS + PATIENCE_SECONDS)
        await assert_a_pod_is_refitted(cluster, kube)

    assert [name for name in REPLACED if after[name] == before[name]] == []
    for server in SERVERS:
        for pod in await tonnage.pods(server):
            await shake_hands(pod, server, b64decode(after["tonnage-ca"]["tls.crt"]).decode())
    assert await container_ids(tonnage) == containers

    # Every client must now connect anew, with the new password and to the new certificate.
    async with arriving(kube):
        await tonnage.restart("statefulset/tonnage-nats")
    await tonnage.assert_healthy()


async def container_ids(tonnage):
    return {
        each["containerID"] for pod in await tonnage.pods() for each in pod["status"]["containerStatuses"]
    }


async def shake_hands(pod, server, ca):
    """Fails unless the pod serves a certificate that this CA has signed."""
    ports = {each["name"]: each["containerPort"] for each in pod["spec"]["containers"][0]["ports"]}
    async with asyncio.timeout(PATIENCE_SECONDS):
        reader, writer = await asyncio.open_connection(
            pod["status"]["podIP"], ports.get("https") or ports["client"]
        )
        try:
            if server == "nats":
                await reader.readline()  # It greets in plain text.
            host = f"tonnage-{server}.{chart.NAMESPACE}.svc"
            await writer.start_tls(ssl.create_default_context(cadata=ca), server_hostname=host)
        finally:
            writer.close()
