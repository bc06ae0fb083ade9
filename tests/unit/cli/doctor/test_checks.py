"""Each fault that the doctor knows, with the fix that it names."""

import json
import re
import shlex
from dataclasses import fields
from pathlib import Path

import msgspec
import pytest

from tests.support.doctor_facts import (
    SCHEDULER,
    admitted,
    agent,
    bare_node,
    before_install,
    facts,
    namespaces,
    node,
    operator,
    plugin,
    pod,
    settings,
    workload,
)
from tonnage.model.objects import Metadata
from tonnage.model.queue import Queue
from tonnage_cli.doctor.checks import CHECKS, judge, run_check
from tonnage_cli.doctor.facts import DryRun, Facts, Installation, Unknown, ViewAnswer
from tonnage_cli.doctor.findings import DoctorReport
from tonnage_cli.doctor.objects import WebhookConfiguration
from tonnage_cli.doctor.view import draw

ROOT = Path(__file__).parents[4]
UPGRADE = "helm upgrade prod charts/tonnage -n gpus --reset-then-reuse-values"
HAMI = {"component": "hami-device-plugin"}
HAMI_WEBHOOK = {"metadata": {"name": "hami-webhook"}, "webhooks": [{"name": "vgpu.hami.io"}]}
INJECTED = WebhookConfiguration(Metadata(annotations={"cert-manager.io/inject-ca-from": "gpus/x"}))
NO_NVML = {"problem": "NVML Shared Library Not Found"}
CDI = {"device_list": "cdi"}
BOTTLEROCKET = "Bottlerocket OS 1.39.1 (aws-k8s-1.31-nvidia)"
OPENSHIFT = {"gpu": "on", "node.openshift.io/os_id": "rhcos"}
PRESENT = {"nvidia.com/gpu.present": "true"}


def unreachable(cause):
    where = 'Post "https://tonnage-admission.gpus.svc:443/webhook?timeout=10s"'
    return DryRun(refusal=f'failed calling webhook "devices.tonnage.io": failed to call: {where}: {cause}')


def scheduler_with(image):
    return [workload("scheduler", containers=[SCHEDULER | {"image": image}])]


def stuck(container, reason):
    statuses = [{"name": container, "state": {"waiting": {"reason": reason}}}]
    return {
        "workloads": [workload("scheduler", ready=0)],
        "pods": [pod("scheduler", containerStatuses=statuses)],
    }


def queue(name, problem="", generation=1):
    ready = {"type": "Ready", "status": str(not problem), "reason": "Any", "message": problem}
    status = {"observedGeneration": 1, "conditions": [ready]}
    return msgspec.convert({"metadata": {"name": name, "generation": generation}, "status": status}, Queue)


def with_queues(queues):
    return facts(settings=settings(queues={"enabled": True}), queues=queues)


# By check and case: the facts, the status of the check's one problem, and words of its fix.
FAULTS = {
    "kubernetes": {
        "too old": (before_install(version="v1.29.15-eks-1a2b"), "failed", "to 1.30 or later"),
    },
    "kube-scheduler": {
        "one behind": (
            facts("v1.35.2-gke.100"),
            "warning",
            f"{UPGRADE} --set kubeScheduler.image.tag=v1.35.2",
        ),
        "two behind": (facts("v1.36.0"), "failed", "tag=v1.36.0"),
        "ahead, on AKS LTS": (facts("v1.31.100-akslts"), "failed", "tag=v1.31.0"),
        "no tag": (facts(workloads=scheduler_with("r.example:5000/s@sha256:1234")), "warning", "tag=v1.34.1"),
    },
    "pod-security": {
        "refused": (
            facts(host_path_pod=DryRun(refusal='violates PodSecurity "baseline:latest"')),
            "failed",
            "kubectl label --overwrite namespace gpus pod-security.kubernetes.io/enforce=privileged",
        ),
        "refused by another": (facts(host_path_pod=DryRun(refusal="no")), "unchecked", "enforce=privileged"),
    },
    "runtime": {
        "k3s, before": (
            before_install(nodes=[bare_node(kubeletVersion="v1.34.1+k3s1")], runtime_classes=["nvidia"]),
            "warning",
            "install with --set agent.runtimeClassName=nvidia",
        ),
        "k3s, after": (
            facts(nodes=[bare_node(report=NO_NVML)], runtime_classes=["crun", "nvidia"]),
            "failed",
            f"{UPGRADE} --set agent.runtimeClassName=nvidia",
        ),
        "no toolkit": (
            facts(nodes=[bare_node(report=NO_NVML, containerRuntimeVersion="cri-o://1.34.0")]),
            "failed",
            "nvidia-ctk runtime configure --runtime=crio --set-as-default",
        ),
        "a class that does not exist": (
            facts(settings=settings(nvidia={"runtimeClassName": "nvida"}), runtime_classes=["nvidia"]),
            "failed",
            "--set settings.nvidia.runtimeClassName=nvidia",
        ),
        "the same for the agent too": (
            facts(
                settings=settings(nvidia={"runtimeClassName": "x"}), workloads=[agent(runtimeClassName="x")]
            ),
            "failed",
            "--set agent.runtimeClassName= --set settings.nvidia.runtimeClassName=",
        ),
        "a class for the agent alone": (
            facts(workloads=[agent(runtimeClassName="nvidia")], runtime_classes=["nvidia"]),
            "failed",
            "--set settings.nvidia.runtimeClassName=nvidia",
        ),
        "Bottlerocket": (
            before_install(nodes=[bare_node(osImage=BOTTLEROCKET)]),
            "warning",
            "install with -f charts/tonnage/examples/eks-bottlerocket.yaml",
        ),
        "COS": (
            facts(nodes=[bare_node(osImage="Container-Optimized OS from Google")]),
            "failed",
            f"{UPGRADE} -f charts/tonnage/examples/gke.yaml",
        ),
        "OpenShift": (
            facts(
                nodes=[bare_node(labels=OPENSHIFT)], workloads=[agent(securityContext={"runAsUser": 65532})]
            ),
            "failed",
            "-f charts/tonnage/examples/openshift.yaml",
        ),
        "the operator uses CDI, and the agent does not": (
            facts(cluster_policy=operator()),
            "failed",
            "--set settings.agent.deviceListStrategy=cdi",
        ),
        "the operator uses CDI, and the agent is too old to": (
            facts(cluster_policy=operator(), nodes=[node(report=None)]),
            "failed",
            "--set settings.agent.deviceListStrategy=cdi",
        ),
        "the operator's class has another name": (
            before_install(cluster_policy=operator(operator={"runtimeClass": "gpu"})),
            "warning",
            "--set agent.runtimeClassName=gpu",
        ),
        "NRI": (
            before_install(cluster_policy=operator(cdi={"nriPluginEnabled": True})),
            "warning",
            r"env, and install with --set 'agent.podAnnotations.nvidia\.cdi\.k8s\.io/container\.agent=",
        ),
        "containerd lacks CDI": (
            facts(nodes=[node(report=CDI, containerRuntimeVersion="containerd://1.6.20~ds1")]),
            "failed",
            "upgrade containerd",
        ),
        "HAMi's plugin under CDI": (
            facts(
                workloads=[workload("admission")], plugins=[plugin("a", **HAMI)], cluster_policy=operator()
            ),
            "warning",
            "devicePlugin.deviceListStrategy",
        ),
    },
    "device-plugins": {
        "the operator's": (
            facts(plugins=[plugin("a", "z", nodeSelector={"nvidia.com/gpu.deploy.device-plugin": "true"})]),
            "failed",
            "kubectl label --overwrite node a nvidia.com/gpu.deploy.device-plugin=false",
        ),
        "a Helm release": (
            facts(plugins=[plugin("a", annotations={"meta.helm.sh/release-name": "nv; dp"})]),
            "failed",
            "helm uninstall 'nv; dp' -n gpus",
        ),
        "one that serves other nodes too": (facts(plugins=[plugin("a", "z")]), "failed", "node affinity"),
        "GKE's": (
            facts(plugins=[plugin("a", containers=[{"name": "nvidia-gpu-device-plugin"}])]),
            "failed",
            "gke-no-default-nvidia-gpu-device-plugin=true",
        ),
        "Bottlerocket's": (
            before_install(nodes=[bare_node(allocatable=4, osImage=BOTTLEROCKET)]),
            "failed",
            "kubelet-device-plugins.nvidia.enabled = false",
        ),
        "HAMi's, before": (before_install(plugins=[plugin("a", **HAMI)]), "warning", "agent.enabled=false"),
        "HAMi's, beside the agent": (facts(plugins=[plugin("a", **HAMI)]), "failed", "agent.enabled=false"),
        "NVIDIA's, beside HAMi's": (
            facts(workloads=[workload("admission")], plugins=[plugin("a", **HAMI), plugin("a")]),
            "failed",
            "kubectl -n gpus delete daemonset plugin",
        ),
    },
    "schedulers": {
        "HAMi's": (
            facts(hami_schedulers=[workload("hami-scheduler", name="hami-scheduler")]),
            "failed",
            "kubectl -n gpus scale deployment hami-scheduler --replicas 0",
        ),
        "HAMi's webhook, before": (
            before_install(mutating_webhooks=[msgspec.convert(HAMI_WEBHOOK, WebhookConfiguration)]),
            "warning",
            "after the install",
        ),
    },
    "workloads": {
        "an image": (facts(**stuck("kube-scheduler", "ErrImagePull")), "failed", "kubeScheduler.image.repo"),
        "a crash": (
            facts(**stuck("app", "CrashLoopBackOff")),
            "failed",
            "logs scheduler-1 -c app --previous",
        ),
        "one of two": (facts(workloads=[workload("refit", ready=1)]), "warning", "kubectl -n gpus events"),
        "left at 0": (facts(workloads=[workload("scheduler", wanted=0)]), "failed", "scheduler.replicas=2"),
        "only the webhook is left": (facts(workloads=[]), "failed", "kubectl delete mutatingwebhook"),
    },
    "webhook": {
        "no route": (facts(slice_pod=unreachable("context deadline exceeded")), "failed", "hostNetwork=true"),
        "GKE": (facts("v1.34.1-gke.1", slice_pod=unreachable("i/o timeout")), "failed", "port=10250"),
        "its CA": (
            facts(slice_pod=unreachable("x509: unknown authority")),
            "failed",
            "component=credentials",
        ),
        "cert-manager's CA": (
            facts(slice_pod=unreachable("x509: expired"), installation=Installation("gpus", "", INJECTED)),
            "failed",
            "describe certificate tonnage-admission",
        ),
        "no pod": (
            facts(slice_pod=unreachable("no endpoints"), workloads=[workload("admission", ready=0)]),
            "failed",
            "component=admission",
        ),
        "passed over": (facts(slice_pod=admitted("default-scheduler")), "failed", UPGRADE),
        "an exempt namespace": (
            facts(
                slice_pod=admitted("default-scheduler"),
                settings=settings(admission={"ignoreNamespaces": ["default"]}),
            ),
            "unchecked",
            "--pod-namespace",
        ),
        "another's webhook is down": (
            facts(slice_pod=DryRun(refusal='failed calling webhook "policy.example.com"')),
            "unchecked",
            "--pod-namespace",
        ),
        "the validating one": (facts(bad_quota=DryRun(stored=pod())), "failed", UPGRADE),
    },
    "nodes": {
        "no label": (
            facts(nodes=[node(), bare_node("b", labels=PRESENT), bare_node("cpu", labels={})]),
            "warning",
            "kubectl label --overwrite node b gpu=on",
        ),
        "not the agent's own label": (
            facts(
                nodes=[bare_node(labels={"gpu": "on", "cloud.google.com/gke-accelerator": "nvidia-l4"})],
                workloads=[agent(nodeSelector={"pool": "ml"})],
            ),
            "warning",
            "node a pool=ml",
        ),
        "the label was removed": (facts(nodes=[node(labels={}, allocatable=0)]), "warning", "node a gpu=on"),
        "no cards": (before_install(nodes=[bare_node(labels={})]), "warning", "NODE... gpu=on"),
        "a taint": (
            facts(nodes=[bare_node()], pods=[], workloads=[agent(wanted=0)]),
            "failed",
            "agent.tolerations[0].operator=Exists",
        ),
        "its pod is refused": (facts(nodes=[bare_node()], pods=[]), "failed", "workloads"),
        "no kubelet has accepted it": (facts(nodes=[node(allocatable=0)]), "failed", "component=agent"),
        "one is down": (facts(nodes=[node(), node("b", ready=False)]), "warning", "kubectl get nodes"),
    },
    "view": {
        "unavailable": (facts(view=ViewAnswer("no endpoints")), "failed", "--set view.enabled=false"),
        "left behind": (before_install(view=ViewAnswer("no service")), "failed", "delete apiservice v1.view"),
    },
    "hami-core": {
        "missing": (facts(nodes=[node(report={"hami_core": "missing"})]), "failed", "hamiCore.install=true"),
        "off": (facts(nodes=[node(report={"hami_core": "off"})]), "warning", "enforcement=hami-core"),
        "a newer report": (facts(nodes=[node(report={"version": 99})]), "unchecked", "version that is inst"),
    },
    "card-access": {
        "unguarded": (facts(greedy_pod=admitted(cards="all")), "failed", UPGRADE),
        "an exempt namespace": (
            facts(namespaces=namespaces(lab={"hami.io/webhook": "ignore"})),
            "warning",
            "kubectl label namespace lab hami.io/webhook-",
        ),
    },
    "queues": {
        "not defined": (with_queues(None), "failed", UPGRADE),
        "not ready": (
            with_queues([queue("a"), queue("b", "no parent")]),
            "warning",
            "edit queues.tonnage.io b",
        ),
        "a status of an older spec": (
            with_queues([queue("a", "mended", 2)]),
            "warning",
            "component=accounting",
        ),
    },
}
CASES = {f"{check}: {name}": (check, *case) for check, own in FAULTS.items() for name, case in own.items()}

HEALTHY = {
    "the defaults": facts(),
    "a view that answers": facts(view=ViewAnswer()),
    "no queue yet": with_queues([]),
    "queues": with_queues([queue("a")]),
    "before the install": before_install(),
    "the operator, before": before_install(cluster_policy=operator(), runtime_classes=["nvidia"]),
    "the operator": facts(cluster_policy=operator(), nodes=[node(report=CDI)], runtime_classes=["nvidia"]),
    "an operator without CDI": facts(cluster_policy=operator(cdi={"enabled": False})),
    "k3s": facts(
        workloads=[agent(runtimeClassName="nvidia")],
        settings=settings(nvidia={"runtimeClassName": "nvidia"}),
        runtime_classes=["nvidia"],
    ),
    "Bottlerocket": facts(nodes=[node(osImage=BOTTLEROCKET, report={"device_list": "volume-mounts"})]),
    "HAMi's plugin, where an agent has left its report": facts(
        workloads=[workload("admission")],
        nodes=[node(report={"hami_core": "missing"})],
        plugins=[plugin("a", **HAMI)],
        hami_schedulers=[workload("hami-scheduler", wanted=0)],
    ),
    "NVIDIA's plugin on other nodes": facts(plugins=[plugin("z")]),
    "a quota that denies the probe": facts(slice_pod=DryRun(refusal='admission webhook "room.tonnage.io" x')),
    "an exempt system namespace": facts(
        namespaces=namespaces(**{"kube-system": {"hami.io/webhook": "ignore"}})
    ),
}


def problems(findings):
    return [each for each in findings if each.status not in ("ok", "skipped")]


@pytest.mark.parametrize("cluster", HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_cluster_has_no_problem_and_a_line_for_each_check(cluster):
    findings = judge(cluster)

    assert problems(findings) == []
    assert {each.check for each in findings} == set(CHECKS)


@pytest.mark.parametrize(("check", "cluster", "status", "fix"), CASES.values(), ids=CASES)
def test_a_fault_is_found_and_its_fix_named(check, cluster, status, fix):
    (found,) = problems(run_check(check, cluster))

    assert found.status == status
    assert fix in found.fix


def test_every_fix_names_values_and_files_that_the_chart_has():
    schema = json.loads((ROOT / "charts/tonnage/values.schema.json").read_text())
    fixes = [each.fix for _, cluster, *_ in CASES.values() for each in judge(cluster)]
    values = {
        shlex.split(fix.partition("--set ")[2])[0].partition("=")[0] for fix in fixes if "--set " in fix
    }
    files = {word for fix in fixes for word in fix.split() if word.endswith((".yaml", ".md"))}

    def in_schema(value):
        level = schema
        for key in re.sub(r"\[.*|(?<=podAnnotations).*", "", value).split("."):
            level = level.get("properties", {}).get(key, {})
        return bool(level)

    assert len(values) > 10
    assert [value for value in values if not in_schema(value)] == []
    assert [file for file in files if not (ROOT / file).exists()] == []


@pytest.mark.parametrize("withheld", [each.name for each in fields(Facts)][3:])
def test_a_fact_that_is_withheld_is_never_taken_for_a_pass(withheld):
    needs_all = {"settings": settings(nvidia={"runtimeClassName": "nvidia"}), "runtime_classes": ["nvidia"]}
    cluster = facts(**needs_all | {"nodes": [node(), bare_node("b")], withheld: Unknown("no", "ask")})

    report = DoctorReport("", True, judge(cluster))

    assert ("unchecked", "Could not check: no.", "ask") in [
        (f.status, f.message, f.fix) for f in report.findings
    ]
    assert report.exit_status == 2


def test_labelling_is_not_advised_blindly_for_nodes_that_another_plugin_serves():
    cluster = facts(nodes=[node(), bare_node("stock", labels={}, allocatable=8)])

    (found,) = problems(judge(cluster))

    assert "Another plugin offers the cards of 1: leave those" in found.message


def test_500_queues_with_problems_take_a_few_lines():
    found = run_check("queues", with_queues([queue(f"q{n}", "scaled down") for n in range(500)]))

    assert [each.message for each in found[4:]] == [
        "Queue q4: scaled down.",
        "More queues are not ready: q5, q6, q7, q8, q9 and 490 more.",
    ]


def test_a_failure_outranks_a_check_that_could_not_be_made():
    assert DoctorReport("", True, judge(facts("v1.29.0", plugins=Unknown("no")))).exit_status == 1


def test_the_nodes_whose_runtime_lets_containers_pick_cards_are_counted():
    cluster = facts(nodes=[node(report={"variable_picks_cards": True}), node("b")])

    (found,) = run_check("card-access", cluster)

    assert found.message.startswith("On 1 node the runtime lets unprivileged containers pick cards")


def test_the_text_stays_short_on_5000_nodes_that_each_have_their_own_problem():
    broken = [bare_node(f"b{n}", report={"problem": f"card {n}\x1b[2J" + "!" * 900}) for n in range(2500)]
    nodes = [*broken, *(bare_node(f"u{n}", labels=PRESENT) for n in range(2500))]

    report = DoctorReport("https://k", True, judge(facts(nodes=nodes)))

    lines = [line.plain for line in draw(report, 120)]
    assert len(lines) < 60
    assert max(map(len, lines)) < 500
    assert "\x1b" not in "".join(lines)
    assert len({name for each in report.findings for name in each.nodes}) == 5000
