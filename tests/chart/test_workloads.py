"""What each choice of values deploys, and what it leaves out."""

import json
import subprocess

import pytest
import yaml

from tests.chart.helm import CHART, NAMESPACE, render
from tonnage_cli.stack.programs import find

SERVICES = ["accounting", "admission", "refit", "scheduler", "topology", "view"]
MONITORING = {"matchLabels": {"name": "monitoring"}}
EVERYTHING = {
    "accounting": {"kubeClient": {"qps": 0.5, "burst": 100_000}},
    "topology": {"service": True, "kubeClient": {"qps": 50}},
    "agent": {"hostNetwork": True, "nodeSelector": {"pool": "gpu"}, "telemetryPort": 19396},
    "numaRefit": {"caSecret": "my-ca", "url": "https://refit.example"},
    "nats": {"replicas": 3, "storage": {"persistent": True}},
    "networkPolicy": {
        "metricsFrom": [{"namespaceSelector": MONITORING}],
        "topologyFrom": [{"podSelector": {}}],
    },
    "settings": {"refit": {"serviceAccounts": ["kube-system/hami-device-plugin"]}},
    "telemetry": {
        "otlpEndpoint": "http://collector:4318",
        "traceRatio": 0,
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "prometheusRule": {"enabled": True},
        "dashboard": {"enabled": True},
    },
}
LEAST = {
    "agent": {"enabled": False},
    "numaRefit": {"enabled": False},
    "topology": {"enabled": False},
    "view": {"enabled": False},
    "allocationPolicy": {"enabled": False},
    "networkPolicy": {"enabled": False},
    "certificates": {
        "certManager": {"enabled": True, "issuerRef": {"kind": "ClusterIssuer", "name": "ours"}}
    },
    "nats": {"external": {"url": "nats://bus:4222", "existingSecrets": True}},
    **{name: {"replicas": 1} for name in ("accounting", "scheduler", "admission")},
}


def volume(pod, name):
    return next(each for each in pod["volumes"] if each["name"] == name)


def test_the_defaults():
    chart = render()
    names = {f"tonnage-{name}" for name in SERVICES}

    assert {name: chart["Deployment", name]["spec"]["replicas"] for name in names} == dict.fromkeys(names, 2)
    assert chart.names("Deployment") - {"tonnage-credentials"} == chart.names("PodDisruptionBudget") == names
    assert chart.names("Service") == {
        f"tonnage-{name}" for name in ("admission", "refit", "view", "nats", "nats-peers")
    }
    assert {kind for kind, _ in chart} & {
        "ServiceMonitor",
        "PrometheusRule",
        "Certificate",
        "Issuer",
    } == set()
    assert "cluster {" not in chart["ConfigMap", "tonnage-nats"]["data"]["nats.conf"]


def test_one_nats_server_accepts_its_configuration(tmp_path):
    chart = render()
    secrets = chart.secrets()
    folders = {
        "nats": chart["ConfigMap", "tonnage-nats"]["data"],
        "nats-tls": secrets["tonnage-nats-tls"],
        "nats-passwords": secrets["tonnage-nats-passwords"],
    }
    for folder, files in folders.items():
        (tmp_path / folder).mkdir()
        for name, text in files.items():
            (tmp_path / folder / name).write_text(text.replace("/etc/nats", f"{tmp_path}/nats"))
    env = {"POD_NAME": "tonnage-nats-0"}

    checked = subprocess.run(
        [find("nats-server"), "-t", "-c", tmp_path / "nats" / "nats.conf"], env=env, capture_output=True
    )

    assert checked.returncode == 0, checked.stderr


def test_the_least(tmp_path):
    chart = render(LEAST)
    settings = chart.settings(tmp_path)

    assert {key for key in chart if "Role" not in key[0] and key[0] != "ServiceAccount"} == {
        *(
            ("Deployment", f"tonnage-{name}")
            for name in ("accounting", "scheduler", "admission", "credentials")
        ),
        ("ConfigMap", "tonnage-settings"),
        ("ConfigMap", "tonnage-kube-scheduler"),
        ("Service", "tonnage-admission"),
        ("PriorityClass", "tonnage-services"),
        ("Certificate", "tonnage-admission"),
        ("MutatingWebhookConfiguration", "tonnage"),
        ("ValidatingWebhookConfiguration", "tonnage"),
        ("ValidatingAdmissionPolicy", "tonnage-cdi"),
        ("ValidatingAdmissionPolicyBinding", "tonnage-cdi"),
        ("ValidatingAdmissionPolicy", "tonnage-priority"),
        ("ValidatingAdmissionPolicyBinding", "tonnage-priority"),
    }
    assert set(chart.secrets()) == {"tonnage-admission-token", "tonnage-metrics-token"}
    assert [
        name for _, name in chart if name.endswith(("agent", "refit", "topology", "view", "viewer", "nats"))
    ] == []
    assert (settings.nats.url, settings.nats.ca_file, settings.agent.refit_url) == ("nats://bus:4222", "", "")
    assert [each["name"] for each in chart.pod("accounting")["volumes"]] == [
        "settings",
        "nats-user",
        "caller-token",
    ]
    assert chart["Certificate", "tonnage-admission"]["spec"]["issuerRef"] == {
        "kind": "ClusterIssuer",
        "name": "ours",
    }


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_only_what_a_pod_declares_listens_beyond_loopback(values, tmp_path):
    chart = render(values)
    for name in (*SERVICES, "agent"):
        settings = chart.settings(tmp_path, name)
        listeners = {settings.telemetry.listen, getattr(settings, name).listen}
        ports = chart.pod(name)["containers"][0]["ports"]

        assert {each for each in listeners if not each.startswith("127.0.0.1:")} == {
            f"0.0.0.0:{port['containerPort']}" for port in ports
        }
        assert len(ports) == 1 + (("Service", f"tonnage-{name}") in chart)


def test_each_pod_gets_only_its_own_secrets():
    chart = render()
    secrets = chart.secrets()
    for name, own in {**{name: {f"tonnage-nats-{name}"} for name in SERVICES}, "agent": set()}.items():
        pod = json.dumps(chart.pod(name))
        own |= {f"tonnage-{name}-tls", f"tonnage-{name}-token"} & secrets.keys()
        own |= {"tonnage-metrics-token"} if name in ("accounting", "view", "agent") else set()

        assert {secret for secret in secrets if f'"{secret}"' in pod} == own
    assert chart.pod("nats")["automountServiceAccountToken"] is False
    passwords = {data.get("password") for data in secrets.values()} - {None}
    assert len(passwords) == 9


def test_our_pods_skip_the_webhook():
    templates = [each["spec"]["template"] for each in render().values() if "template" in each.get("spec", {})]

    assert {template["metadata"]["labels"]["hami.io/webhook"] for template in templates} == {"ignore"}


def test_a_change_of_settings_restarts_the_services():
    def annotations(chart, name):
        return chart["Deployment", f"tonnage-{name}"]["spec"]["template"]["metadata"]["annotations"]

    assert [
        name for name in SERVICES if annotations(render(), name) == annotations(render(EVERYTHING), name)
    ] == []


def test_the_agent_restarts_only_for_settings_that_it_reads():
    def checksum(**values):
        return render(values)["DaemonSet", "tonnage-agent"]["spec"]["template"]["metadata"]["annotations"]

    assert checksum(settings={"admission": {"overQuota": "wait"}}) == checksum()
    assert checksum(settings={"agent": {"deviceSplitCount": 4}}) != checksum()
    assert checksum(deviceConfig="nvidia: {defaultCores: 5}") != checksum()


def test_kube_scheduler_lives_only_while_its_extender_does():
    ours, theirs = render().pod("scheduler")["containers"]

    assert theirs["livenessProbe"]["httpGet"] == {
        "path": "/healthz",
        "port": ours["ports"][0]["containerPort"],
    }


def test_a_platform_with_its_own_rules(tmp_path):
    chart = render(
        {
            "runAsId": 0,
            "podLabels": {"team": "on", "hami.io/webhook": "mine"},
            "admission": {"hostNetwork": True, "port": 10250},
        }
    )
    template = chart["Deployment", "tonnage-admission"]["spec"]["template"]
    labels, pod = template["metadata"]["labels"], template["spec"]

    assert (labels["team"], labels["hami.io/webhook"]) == ("on", "ignore")
    assert pod["securityContext"] == {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert chart.settings(tmp_path, "admission").admission.listen == "0.0.0.0:10250"
    assert "hostNetwork" not in chart.pod("refit") | render().pod("admission")


def test_limits_and_tracing_reach_the_services(tmp_path):
    settings = {
        name: render(EVERYTHING).settings(tmp_path, name) for name in ("accounting", "topology", "refit")
    }

    assert {name: (each.kube_client.qps, each.kube_client.burst) for name, each in settings.items()} == {
        "accounting": (0.5, 100_000),
        "topology": (50, None),
        "refit": (None, None),
    }
    telemetry = settings["refit"].telemetry
    assert (telemetry.otlp_endpoint, telemetry.trace_ratio) == ("http://collector:4318", 0)
    assert settings["refit"].refit.service_accounts == (
        f"{NAMESPACE}/tonnage-agent",
        "kube-system/hami-device-plugin",
    )


@pytest.mark.parametrize(
    ("cluster", "tag"), [("1.30.0", "v1.30.0"), ("1.33", "v1.33.0"), ("v1.33.4-eks-1a2b3c", "v1.33.4")]
)
def test_kube_scheduler_has_the_clusters_version(cluster, tag):
    assert (
        render(kube_version=cluster)
        .pod("scheduler")["containers"][1]["image"]
        .endswith(f"/kube-scheduler:{tag}")
    )


def test_the_agent_sees_the_hosts_processes_unless_told_not_to_and_guards_tenants_series():
    pod = render().pod("agent")

    assert (pod["hostPID"], render({"agent": {"hostPID": False}}).pod("agent").get("hostPID")) == (True, None)
    assert {"name": "TONNAGE_TELEMETRY__TOKEN_FILE", "value": "/etc/tonnage-token/token"} in (
        pod["containers"][0]["env"]
    )


def test_the_agent_on_the_hosts_network_with_its_own_ca(tmp_path):
    usual, pod = render().pod("agent"), render(EVERYTHING).pod("agent")
    agent = render(EVERYTHING).settings(tmp_path, "agent").agent

    assert (usual.get("hostNetwork"), usual.get("dnsPolicy"), usual["nodeSelector"]) == (
        None,
        None,
        {"gpu": "on"},
    )
    assert (pod["hostNetwork"], pod["dnsPolicy"], pod["nodeSelector"]) == (
        True,
        "ClusterFirstWithHostNet",
        {"pool": "gpu"},
    )
    assert volume(pod, "trust")["secret"] == {
        "secretName": "my-ca",
        "items": [{"key": "ca.crt", "path": "ca.crt"}],
    }
    assert (agent.refit_url, agent.refit_ca_file) == ("https://refit.example", "/etc/tonnage-trust/ca.crt")
    assert {"name": "trust", "mountPath": "/etc/tonnage-trust", "readOnly": True} in pod["containers"][0][
        "volumeMounts"
    ]


@pytest.mark.parametrize(
    "values", [{"agent": {"hamiCore": {"install": False}}}, {"settings": {"agent": {"enforcement": "none"}}}]
)
def test_hami_core_can_be_left_out(values):
    assert "initContainers" not in render(values).pod("agent")


def test_hami_core_is_replaced_without_touching_the_file_in_use(tmp_path):
    command = render().pod("agent")["initContainers"][0]["command"]
    (tmp_path / "image").mkdir()
    (tmp_path / "image" / "libvgpu.so.v2").write_text("new")
    (target := tmp_path / "libvgpu.so").write_text("old")

    with target.open() as mapped:
        subprocess.run([*command, tmp_path / "image", target], check=True)
        assert (mapped.read(), target.read_text()) == ("old", "new")
    assert subprocess.run([*command, tmp_path / "empty", target], capture_output=True).returncode != 0
    assert target.read_text() == "new"


def test_cert_manager_issues_what_the_pods_mount():
    chart = render({"certificates": {"certManager": {"enabled": True}}})
    webhook = chart["MutatingWebhookConfiguration", "tonnage"]

    for name in ("admission", "refit", "view"):
        spec = chart["Certificate", f"tonnage-{name}"]["spec"]
        assert spec["secretName"] == volume(chart.pod(name), "tls")["secret"]["secretName"]
        assert spec["secretName"] not in chart.secrets()
        assert spec["dnsNames"] == [f"tonnage-{name}.{NAMESPACE}.svc"]
        issuer = chart["Issuer", spec["issuerRef"]["name"]]["spec"]
        assert issuer == {"ca": {"secretName": chart["Certificate", "tonnage-issuer"]["spec"]["secretName"]}}
    assert (
        webhook["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
        == f"{NAMESPACE}/tonnage-admission"
    )
    assert "caBundle" not in webhook["webhooks"][0]["clientConfig"]
    assert volume(chart.pod("agent"), "trust")["secret"]["secretName"] == "tonnage-refit-tls"


def test_an_external_server_with_its_own_ca(tmp_path):
    external = {"url": "tls://bus.example:4222", "ca": "its CA\n"}
    chart = render({"nats": {"external": external}, "settings": {"accounting": {"streamReplicas": 5}}})
    settings = chart.settings(tmp_path)
    secret = chart.secrets()["tonnage-nats-reader"]

    assert secret | {"password": ""} == {
        "url": external["url"],
        "ca.crt": "its CA\n",
        "user": "reader",
        "password": "",
    }
    assert chart.credentials().nats.ca == "its CA\n"
    assert (settings.nats.ca_file, settings.accounting.stream_replicas) == ("/etc/tonnage-trust/ca.crt", 5)
    assert [key for key in chart if key[1] == "tonnage-nats"] == []
    assert not chart.secrets().keys() & {f"tonnage-nats-{name}" for name in ("tls", "route", "passwords")}


def test_the_network_policies():
    def ingress(values, name):
        return render(values)["NetworkPolicy", f"tonnage-{name}"]["spec"]["ingress"]

    metrics = {"ports": [{"port": "telemetry"}]}
    watched = metrics | {"from": [{"namespaceSelector": MONITORING}]}
    ours, component = {"app.kubernetes.io/name": "tonnage"}, "app.kubernetes.io/component"
    clients = {
        "key": component,
        "operator": "In",
        "values": ["accounting", "scheduler", "admission", "refit", "topology", "view"],
    }

    assert ingress({}, "scheduler") == ingress({"topology": {"service": True}}, "topology") == [metrics]
    assert ingress(EVERYTHING, "admission") == [watched, {"ports": [{"port": "https"}]}]
    assert ingress(EVERYTHING, "topology") == [
        watched,
        {"ports": [{"port": "http"}], "from": [{"podSelector": {}}]},
    ]
    assert ingress({}, "nats") == [
        {
            "ports": [{"port": "client"}],
            "from": [{"podSelector": {"matchLabels": ours, "matchExpressions": [clients]}}],
        },
        {
            "ports": [{"port": "route"}],
            "from": [{"podSelector": {"matchLabels": ours | {component: "nats"}}}],
        },
        {
            "ports": [{"port": "monitor"}],
            "from": [{"podSelector": {"matchLabels": ours | {component: "accounting"}}}],
        },
    ]


def test_monitoring():
    chart = render(EVERYTHING)
    monitor = chart["ServiceMonitor", "tonnage"]
    labels = [chart["Service", name]["metadata"]["labels"] for name in chart.names("Service")]

    token = {"type": "Bearer", "credentials": {"name": "tonnage-metrics-token", "key": "token"}}
    assert monitor["spec"]["endpoints"] == [
        {"port": "telemetry", "interval": "30s", "honorLabels": True, "authorization": token}
    ]
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert {each.get(monitor["spec"]["jobLabel"]) for each in labels} == {
        None,
        *(f"tonnage-{name}" for name in (*SERVICES, "agent")),
    }
    assert chart["PrometheusRule", "tonnage"]["spec"] == yaml.safe_load(
        (CHART / "files/alerts.yaml").read_text()
    )
    assert chart["ConfigMap", "tonnage-dashboard"]["data"] == {
        "tonnage.json": (CHART / "files/dashboard.json").read_text()
    }
