"""Credentials are replaced under the running pods, none of which is restarted."""

import json
import socket
import ssl

import pytest
from nats.errors import Error as NatsError

from tests.chart.api import HOME, Denied, wait
from tests.chart.bus import connected
from tests.chart.helm import NAMESPACE
from tests.chart.pods import fetch
from tonnage_credentials.core.model import OVERLAP_SECONDS

SERVERS = "admission", "refit", "view", "nats"
CLIENTS = "accounting", "scheduler", "admission", "refit", "topology", "view"
REGISTRATIONS = "/apis/admissionregistration.k8s.io/v1"
RECORD = "tonnage.io/renewal"


def secret(release, name):
    try:
        return release.api.secret(f"tonnage-{name}")
    except Denied:
        return {}


def remade(release, *names):
    """Deletes the Secrets, and returns what they held."""
    before = {name: secret(release, name) for name in names}
    for name in names:
        release.api("DELETE", f"{HOME}/secrets/tonnage-{name}")
    wait(lambda: all(secret(release, name) for name in names))
    return before


def let_overlap_pass(release, name, step):
    """Moves back the time at which the renewer saw that step complete, once it has."""
    path = f"{HOME}/secrets/tonnage-{name}"

    def reached():
        record = json.loads(release.api("GET", path)["metadata"]["annotations"].get(RECORD, "{}"))
        return step in record and record

    record = wait(reached)
    record[step] -= OVERLAP_SECONDS
    release.api("PATCH", path, {"metadata": {"annotations": {RECORD: json.dumps(record)}}})


def served(pod, server, authority):
    """The certificate that it presents, if it is that CA's and for its Service's name."""
    trust = ssl.create_default_context(cadata=authority)
    with socket.create_connection(
        ("127.0.0.1", pod.port("client" if server == "nats" else "https")), 20
    ) as plain:
        while server == "nats" and plain.recv(1) not in (b"\n", b""):
            pass
        try:
            with trust.wrap_socket(plain, server_hostname=f"tonnage-{server}.{NAMESPACE}.svc") as secured:
                return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True))
        except ssl.SSLCertVerificationError:
            return None


def until_served(release):
    release.mount()
    authority = secret(release, "ca")["tls.crt"]
    for server in SERVERS:
        wanted = secret(release, f"{server}-tls")["tls.crt"]
        wait(lambda s=server, w=wanted: all(served(pod, s, authority) == w for pod in release.pods[s]), 45)


def connections(release):
    """By service, its connection to NATS."""
    return {
        each["name"].removeprefix("tonnage-"): (pod.name, each["cid"])
        for pod in release.pods["nats"]
        for each in json.loads(fetch(pod, "monitor", "/connz"))["connections"]
        if each.get("name")
    }


def routes(release):
    return [
        (pod.name, route["rid"], route["remote_id"])
        for pod in release.pods["nats"]
        for route in json.loads(fetch(pod, "monitor", "/routez"))["routes"]
    ]


def webhooks(release):
    kinds = (f"{REGISTRATIONS}/{kind}webhookconfigurations/tonnage" for kind in ("mutating", "validating"))
    return [entry["clientConfig"] for kind in kinds for entry in release.api("GET", kind)["webhooks"]]


async def test_deleted_certificates_are_issued_again_and_served(release):
    before = remade(release, *(f"{server}-tls" for server in SERVERS))

    until_served(release)

    for name, old in before.items():
        new = secret(release, name)
        assert {key for key in old if old[key] != new[key]} == {"tls.crt", "tls.key"}


async def test_a_new_ca_new_passwords_and_a_new_token_take_effect(release, world):
    def assert_both_webhooks_answer():
        pod = release.api("POST", f"{world.pods_path}?dryRun=All", world.manifest("probe", mem=1))
        assert pod["spec"]["schedulerName"] == "tonnage-scheduler"
        # The API server takes a moment to pick up an APIService's new CAs.
        wait(release.view_answers, 30)
        # The validating one fails open, so only a denial shows that it was reached.
        quota = {"metadata": {"name": "q"}, "spec": {"hard": {"limits.nvidia.com/gpumem": "16Gi"}}}
        with pytest.raises(Denied, match=r"quotas\.tonnage\.io"):
            release.api("POST", f"/api/v1/namespaces/{world.namespace}/resourcequotas?dryRun=All", quota)

    await world.add_node()
    renewed = [*(f"nats-{name}" for name in CLIENTS), "admission-token"]
    old = remade(release, "ca", *renewed)
    authority = secret(release, "ca")["tls.crt"]

    # Step 1: clients learn of the new CA and passwords, while the servers still have the old ones.
    let_overlap_pass(release, "ca", "trustedAt")
    wait(lambda: all(secret(release, f"{server}-tls")["ca.crt"].count("BEGIN") == 2 for server in SERVERS))
    assert_both_webhooks_answer()
    release.mount(*CLIENTS, "agent")
    assert_both_webhooks_answer()

    # Step 2: the servers change. NATS drops every service, and each comes back under the new CA.
    before = connections(release)
    for name in renewed:
        let_overlap_pass(release, name, "changedAt")
    let_overlap_pass(release, "ca", "servedAt")
    token = secret(release, "admission-token")["token"]
    wait(lambda: webhooks(release)[-1]["service"]["path"] == f"/validate/{token}")
    wait(lambda: all(secret(release, "nats-passwords")[n] != old[f"nats-{n}"]["password"] for n in CLIENTS))
    until_served(release)
    wait(lambda: all(connections(release).get(name) not in (None, before[name]) for name in CLIENTS))

    # Step 3: the old CA is trusted no longer.
    wait(
        lambda: secret(release, "nats-reader")["ca.crt"] == secret(release, "nats-tls")["ca.crt"] == authority
    )
    wait(lambda: len({client["caBundle"] for client in webhooks(release)}) == 1)
    release.mount()
    assert_both_webhooks_answer()
    assert authority != old["ca"]["tls.crt"]
    with pytest.raises(NatsError, match="Authorization Violation"):
        async with connected(release, "scheduler", password=old["nats-scheduler"]["password"]):
            pass
    await world.add_pod("p", mem=1000)
    await world.running("p")


async def test_new_passwords_for_a_person_and_for_the_routes_take_effect(release):
    """After the test above, the routes are also made again under the new CA."""
    before = routes(release)
    old = remade(release, "nats-operator", "nats-route")
    for user in ("operator", "route"):
        wait(lambda u=user: secret(release, "nats-passwords")[u] == secret(release, f"nats-{u}")["password"])

    release.mount("nats")

    def whole():
        now = routes(release)
        return not set(now) & set(before) and len({(pod, peer) for pod, _, peer in now}) == 6

    wait(whole)
    async with connected(release, "operator") as operator:
        assert operator.is_connected
    with pytest.raises(NatsError, match="Authorization Violation"):
        async with connected(release, "operator", password=old["nats-operator"]["password"]):
            pass
    wait(lambda: all(pod.passes("readinessProbe") for name in CLIENTS for pod in release.pods[name]))


def test_the_renewer_can_read_and_change_nothing_but_its_own(release):
    renewer = release.api.as_account("tonnage-credentials")
    others = [
        f"{HOME}/secrets",
        f"{HOME}/secrets/sh.helm.release.v1.tonnage.v1",
        f"{HOME}/configmaps/tonnage-settings",
        "/api/v1/namespaces/default/secrets/tonnage-ca",
        f"{REGISTRATIONS}/mutatingwebhookconfigurations/another",
        "/apis/apiregistration.k8s.io/v1/apiservices/v1.apps",
    ]

    for path in others:
        with pytest.raises(Denied, match="403"):
            renewer("GET", path)
        with pytest.raises(Denied, match="403"):
            renewer("PATCH", f"{path}?dryRun=All", {"metadata": {}})
