"""The opt-in Service for autoscalers."""

import yaml

from tests.chart.helm import render

NAME = "tonnage-autoscaler"


def test_nothing_is_offered_unless_it_is_asked_for(tmp_path):
    chart = render({})

    assert [kind for kind, name in chart if name == NAME] == []
    assert chart.settings(tmp_path, "scheduler").scheduler.autoscaler_listen == ""


def test_the_service_reaches_only_the_listener_that_reserves_nothing(tmp_path):
    chart = render({"autoscaler": {"enabled": True}})
    own = chart.settings(tmp_path, "scheduler").scheduler
    [port] = chart["Service", NAME]["spec"]["ports"]
    [rule] = chart["NetworkPolicy", NAME]["spec"]["ingress"]
    [extender] = yaml.safe_load(chart["ConfigMap", NAME]["data"]["scheduler-config.yaml"])["extenders"]

    assert (own.listen, own.autoscaler_listen) == ("127.0.0.1:9444", f"0.0.0.0:{port['targetPort']}")
    assert own.template_labels == chart.pod("agent")["nodeSelector"]
    assert rule["ports"] == [{"port": port["targetPort"]}]
    assert rule["from"] == [
        {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}}
    ]
    assert [key for key in extender if key.endswith("Verb")] == ["filterVerb"]
    assert {"name": "nvidia.com/gpumem", "ignoredByScheduler": True} in extender["managedResources"]
