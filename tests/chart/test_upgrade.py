"""What a real `helm upgrade` keeps, and how a certificate is renewed."""

import socket
import ssl

from tests.chart.api import HOME, wait
from tests.chart.helm import NAMESPACE, render

WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tonnage"


def state(release):
    secrets = release.api("GET", f"{HOME}/secrets?labelSelector=app.kubernetes.io/name=tonnage")["items"]
    found = {secret["metadata"]["name"]: secret["data"] for secret in secrets}
    found["webhook"] = release.api("GET", WEBHOOK)["webhooks"]
    found["validating"] = release.api("GET", WEBHOOK.replace("mutating", "validating"))["webhooks"]
    found["trust"] = release.api("GET", f"{HOME}/configmaps/tonnage-trust")["data"]
    for kind in ("deployments", "statefulsets", "daemonsets"):
        items = release.api("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/{kind}")["items"]
        found |= {item["metadata"]["name"]: item["spec"]["template"] for item in items}
    return found


def served(release, server):
    """The certificate that it presents, verified for its Service's name."""
    trust = ssl.create_default_context(cadata=release.api.secret("tonnage-ca")["tls.crt"])
    port = release.pod(server).port("client" if server == "nats" else "https")
    with socket.create_connection(("127.0.0.1", port), 20) as plain:
        while server == "nats" and plain.recv(1) not in (b"\n", b""):
            pass
        with trust.wrap_socket(plain, server_hostname=f"tonnage-{server}.{NAMESPACE}.svc") as secured:
            return ssl.DER_cert_to_PEM_cert(secured.getpeercert(binary_form=True))


def test_an_upgrade_changes_no_certificate_password_or_pod(release):
    before = state(release)

    release.helm("upgrade", networkPolicy={"enabled": False})

    assert {"tonnage-ca", "tonnage-admission-tls", "tonnage-nats-reader", "tonnage-nats"} <= before.keys()
    assert state(release) == before
    assert (
        release.api("GET", f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies")["items"]
        == []
    )


def test_values_from_before_there_were_tokens_still_render():
    """As with `helm upgrade --reuse-values`, which leaves out the chart's new defaults."""
    assert render({"tokens": None})["Secret", "tonnage-metrics-token"]["data"]["token"]


async def test_deleted_certificates_are_issued_again_and_served_without_a_restart(release, world):
    servers = "admission", "refit", "nats"
    before = state(release)
    for server in servers:
        release.api("DELETE", f"{HOME}/secrets/tonnage-{server}-tls")

    release.helm("upgrade")

    assert {name for name, value in state(release).items() if value != before[name]} == {
        f"tonnage-{server}-tls" for server in servers
    }
    for pod in (pod for server in servers for pod in release.pods[server]):
        pod.mount()
    for server in servers:
        new = release.api.secret(f"tonnage-{server}-tls")["tls.crt"]
        wait(lambda server=server, new=new: served(release, server) == new, 45)
    await world.add_node()
    await world.add_pod("p", mem=1000)
    await world.running("p")


def test_the_api_server_accepts_the_other_shapes(release):
    """Values that the running release does not use."""
    values = {
        "agent": {"hostNetwork": True, "runtimeClassName": "nvidia"},
        "nats": {"storage": {"persistent": True, "className": "fast"}},
        "numaRefit": {"caSecret": "mine"},
        "topology": {"service": True},
        "networkPolicy": {
            name: [{"namespaceSelector": {}}] for name in ("metricsFrom", "natsFrom", "topologyFrom")
        },
        "settings": {"nvidia": {"overwriteEnv": True}},
        "telemetry": {"dashboard": {"enabled": True}, "serviceMonitor": {"enabled": True}},
    }
    accepted = set()
    for (kind, name), manifest in render(values).items():
        if kind == "ServiceMonitor":
            continue
        version, scope = (
            manifest["apiVersion"],
            f"/namespaces/{NAMESPACE}" * ("namespace" in manifest["metadata"]),
        )
        plural = f"{kind.lower()}s".replace("policys", "policies")
        root = "apis" if "/" in version else "api"
        path = f"/{root}/{version}{scope}/{plural}?dryRun=All&fieldValidation=Strict"
        renamed = manifest | {"metadata": manifest["metadata"] | {"name": f"other-{name}"}}
        accepted.add(release.api("POST", path, renamed)["kind"])

    assert {"DaemonSet", "StatefulSet", "NetworkPolicy", "MutatingWebhookConfiguration"} <= accepted
