"""What a real `helm upgrade` keeps."""

from tests.chart.api import HOME
from tests.chart.helm import NAMESPACE, render
from tonnage_cli.manifests import api_service

WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/tonnage"


def state(release):
    secrets = release.api("GET", f"{HOME}/secrets?labelSelector=app.kubernetes.io/name=tonnage")["items"]
    found = {secret["metadata"]["name"]: secret["data"] for secret in secrets}
    found["webhook"] = release.api("GET", WEBHOOK)["webhooks"]
    found["validating"] = release.api("GET", WEBHOOK.replace("mutating", "validating"))["webhooks"]
    found["view"] = release.api("GET", api_service.PATH)["spec"]
    found["trust"] = release.api("GET", f"{HOME}/configmaps/tonnage-trust")["data"]
    for kind in ("deployments", "statefulsets", "daemonsets"):
        items = release.api("GET", f"/apis/apps/v1/namespaces/{NAMESPACE}/{kind}")["items"]
        found |= {item["metadata"]["name"]: item["spec"]["template"] for item in items}
    return found


def test_an_upgrade_changes_no_certificate_password_or_pod(release):
    before = state(release)

    release.helm("upgrade", networkPolicy={"enabled": False})

    assert {"tonnage-ca", "tonnage-admission-tls", "tonnage-nats-reader", "tonnage-nats"} <= before.keys()
    assert (state(release), release.hooks_run) == (before, 0)
    assert (
        release.api("GET", f"/apis/networking.k8s.io/v1/namespaces/{NAMESPACE}/networkpolicies")["items"]
        == []
    )


def test_the_api_server_accepts_the_other_shapes(release):
    """Values that the running release does not use."""
    values = {
        "agent": {"hostNetwork": True, "runtimeClassName": "nvidia"},
        "nats": {"storage": {"persistent": True, "className": "fast"}},
        "numaRefit": {"caSecret": "mine"},
        "topology": {"service": True},
        "console": {"enabled": True, "proxy": {"image": "proxy"}},
        "networkPolicy": {
            name: [{"namespaceSelector": {}}] for name in ("metricsFrom", "natsFrom", "topologyFrom")
        },
        "settings": {"nvidia": {"overwriteEnv": True}},
        "telemetry": {"dashboard": {"enabled": True}, "serviceMonitor": {"enabled": True}},
    }
    accepted = set()
    for (kind, name), manifest in render(values).items():
        # An APIService can have no other name than that of its group.
        if kind in ("ServiceMonitor", "APIService"):
            continue
        version, scope = (
            manifest["apiVersion"],
            f"/namespaces/{NAMESPACE}" * ("namespace" in manifest["metadata"]),
        )
        plural = f"{kind.lower()}s".replace("policys", "policies").replace("classs", "classes")
        root = "apis" if "/" in version else "api"
        path = f"/{root}/{version}{scope}/{plural}?dryRun=All&fieldValidation=Strict"
        renamed = manifest | {"metadata": manifest["metadata"] | {"name": f"other-{name}"}}
        accepted.add(release.api("POST", path, renamed)["kind"])

    assert {"DaemonSet", "StatefulSet", "NetworkPolicy", "MutatingWebhookConfiguration"} <= accepted
