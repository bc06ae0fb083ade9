"""What the chart asks of Kubernetes so that an upgrade, a drain or a lost node fails nobody's pod."""

import pytest

from tests.chart.helm import render

SERVICES = ["accounting", "admission", "refit", "scheduler", "topology", "view"]
LOST = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


def pods(chart):
    workloads = {name: each for (_, name), each in chart.items() if "template" in each.get("spec", {})}
    return {name: each["spec"]["template"]["spec"] for name, each in workloads.items()}


def rolling(chart, name):
    return chart["Deployment", f"tonnage-{name}"]["spec"]["strategy"]["rollingUpdate"]


@pytest.mark.parametrize("name", SERVICES)
def test_an_upgrade_needs_no_spare_room(name):
    assert rolling(render(), name) == {"maxSurge": 0, "maxUnavailable": 1}


def test_a_lone_replica_is_doubled_unless_it_holds_host_ports():
    chart = render({"admission": {"replicas": 1, "hostNetwork": True}, "refit": {"replicas": 1}})

    assert rolling(chart, "refit") == {"maxSurge": 1, "maxUnavailable": 0}
    assert rolling(chart, "admission") == {"maxSurge": 0, "maxUnavailable": 1}


@pytest.mark.parametrize("name", SERVICES)
def test_replicas_avoid_those_of_their_own_revision(name):
    (spread,) = render().pod(name)["topologySpreadConstraints"]

    assert (spread["topologyKey"], spread["matchLabelKeys"]) == (
        "kubernetes.io/hostname",
        ["pod-template-hash"],
    )


def test_no_users_pod_outranks_ours_and_only_the_agent_evicts():
    chart = render()
    classes = {name: chart["PriorityClass", pod["priorityClassName"]] for name, pod in pods(chart).items()}

    assert {each["value"] for each in classes.values()} == {1_000_000_000}
    evicting = {name for name, each in classes.items() if each["preemptionPolicy"] != "Never"}
    assert evicting == chart.names("DaemonSet")
    assert render({"nats": {"priorityClassName": "mine"}}).pod("nats")["priorityClassName"] == "mine"


@pytest.mark.parametrize(
    ("given", "added"),
    [
        ([], LOST),
        ([{"key": "pool", "operator": "Exists"}, {"operator": "Exists", "effect": "NoSchedule"}], LOST),
        ([{"key": LOST[0], "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 600}], LOST[1:]),
        ([{"operator": "Exists"}], ()),
    ],
)
def test_a_service_soon_leaves_a_lost_node_unless_told_otherwise(given, added):
    ours = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 10}

    assert render({"refit": {"tolerations": given}}).pod("refit")["tolerations"] == given + [
        ours | {"key": key} for key in added
    ]


def test_nats_avoids_an_unreachable_node_and_keeps_the_users_affinity():
    field = "preferredDuringSchedulingIgnoredDuringExecution"
    mine = {"weight": 5, "preference": {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}}
    reachable = {"matchExpressions": [{"key": "tonnage.io/unreachable", "operator": "DoesNotExist"}]}
    chart = render({"nats": {"affinity": {"nodeAffinity": {field: [mine]}, "podAffinity": {}}}})

    assert chart.pod("nats")["affinity"] == {
        "nodeAffinity": {field: [mine, {"weight": 100, "preference": reachable}]},
        "podAffinity": {},
    }


def test_kube_scheduler_waits_as_long_as_its_extender_may_take_to_start():
    def seconds(container):
        return container["startupProbe"]["periodSeconds"] * container["startupProbe"]["failureThreshold"]

    ours, theirs = render().pod("scheduler")["containers"]

    assert seconds(theirs) >= seconds(ours)
    assert theirs["startupProbe"]["httpGet"] == theirs["livenessProbe"]["httpGet"]


@pytest.mark.parametrize(("cluster", "tag"), [("v1.31.100-akslts", "v1.31.0"), ("v1.31.99", "v1.31.99")])
def test_kube_scheduler_has_a_tag_that_kubernetes_publishes(cluster, tag):
    assert render(kube_version=cluster).pod("scheduler")["containers"][1]["image"].endswith(f":{tag}")


def test_every_container_has_the_pull_policy():
    policies = {
        (name, container["name"]): container.get("imagePullPolicy")
        for name, pod in pods(render({"image": {"pullPolicy": "Never"}})).items()
        for container in pod["containers"] + pod.get("initContainers", [])
    }

    assert len(policies) >= 10
    assert [key for key, policy in policies.items() if policy != "Never"] == []


def test_any_services_pod_fits_the_cpu_that_another_leaves_but_not_the_agents():
    def millicores(name):
        amounts = (each["resources"]["requests"]["cpu"] for each in render().pod(name)["containers"])
        return sum(int(str(amount).removesuffix("m")) for amount in amounts)

    (each,) = {millicores(name) for name in (*SERVICES, "nats")}

    assert millicores("agent") < each
