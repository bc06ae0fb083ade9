"""What `helm template` gives a tool that applies it again and again."""

import pytest

from tests.chart.helm import CHART, helm, render

EXTERNAL = {"url": "tls://bus.example:4222"}
SHAPES = {
    "defaults": {},
    "cert-manager": {"certificates": {"certManager": {"enabled": True}}},
    "an external NATS, and no refit": {"nats": {"external": EXTERNAL}, "numaRefit": {"enabled": False}},
    "existing Secrets": {"nats": {"external": EXTERNAL | {"existingSecrets": True}}},
}


def job(chart):
    [name] = chart.hooks.names("Job")
    return chart.hooks["Job", name]


@pytest.mark.parametrize("values", [{}, {"nats": {"replicas": 3}}])
def test_two_runs_are_identical_and_hold_no_secret(values):
    first, second = (
        helm("template", "t", CHART, "--kube-version", "1.34.3", values=values) for _ in range(2)
    )

    assert first == second
    assert [word for word in ("kind: Secret", "caBundle", "/validate/", "-----BEGIN") if word in first] == []


def test_a_given_token_is_only_in_a_secret():
    chart = render({"tokens": {"admission": "a" * 32}})

    assert "a" * 32 not in str([*chart.values(), *chart.hooks.values()])
    assert list(chart["Secret", "tonnage-given-tokens"]["data"]) == ["admission"]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_roles_name_exactly_the_secrets_that_are_made(shape):
    chart = render(SHAPES[shape])

    for role in (chart["Role", "tonnage-credentials"], chart.hooks["Role", "tonnage-handover"]):
        named, unnamed = (rule for rule in role["rules"] if "secrets" in rule["resources"])
        assert (named["resourceNames"], unnamed["verbs"]) == (sorted(chart.secrets()), ["create"])
    webhooks, *others = chart["ClusterRole", "tonnage-credentials"]["rules"]
    assert [rule["resourceNames"] for rule in others] == [["v1.view.tonnage.io"]] * (shape != "cert-manager")
    assert ("mutatingwebhookconfigurations" in webhooks["resources"]) == (shape != "cert-manager")


def test_both_pods_fit_on_a_full_cluster_and_run_where_admission_does():
    """As after --reuse-values, there are no values of their own."""
    placed = {"nodeSelector": {"pool": "system"}, "tolerations": [{"operator": "Exists"}]}
    chart = render({"credentials": None, "tokens": None, "admission": placed})
    hook, usual = job(chart)["spec"]["template"], render().pod("credentials")["containers"][0]["resources"]

    assert usual["requests"] == {"cpu": "0", "memory": "0"}
    for pod in (chart.pod("credentials"), hook["spec"]):
        assert ({key: pod[key] for key in placed}, pod["containers"][0]["resources"]) == (placed, usual)
    # The chart's classes are made after the hook has run.
    assert "priorityClassName" not in hook["spec"]
    assert hook["metadata"]["labels"]["hami.io/webhook"] == "ignore"


def test_a_changed_job_has_another_name_since_kubectl_cannot_change_one():
    assert job(render())["metadata"]["name"] != job(render({"image": {"tag": "next"}}))["metadata"]["name"]


def test_an_external_ca_reaches_the_renewer_as_text():
    text = 'subject=$(GIVEN_TOKEN_ADMISSION) $$ "é" \\\r\n'
    chart = render({"nats": {"external": EXTERNAL | {"ca": text}}})

    assert "$" not in chart.pod("credentials")["containers"][0]["args"][-1]
    assert chart.credentials().nats.ca == text
