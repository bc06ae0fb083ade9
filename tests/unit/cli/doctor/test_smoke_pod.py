"""What the pod of --smoke is, and what each of its ends proves."""

import json

import pytest

from tests.support.doctor_facts import agent, facts, node, pod, settings, workload
from tonnage_cli.doctor.smoke_pod import SmokeOptions, manifest, overdue, verdict

HELD = {"limit_mib": 2048, "held": True, "problem": "", "cards": 1, "total_mib": 2048}


def in_state(kind, **state):
    return pod(containerStatuses=[{"name": "check", "state": {kind: state}}])


def printed(text):
    return in_state("terminated", reason="Completed", message=text)


@pytest.mark.parametrize(
    ("ended", "expected", "words"),
    [
        (printed(json.dumps(HELD) + "\n"), "slice ok, limit ok", "the card has 2,048 MiB"),
        (printed(json.dumps(HELD | {"held": False, "problem": "x"})), "slice ok, limit failed", "inside: x."),
        (printed(json.dumps(HELD | {"cards": 8})), "slice ok, limit failed", "sees 8"),
        (printed(""), "slice ok, limit failed", "printed nothing"),
        (printed("libvgpu.so: no libcuda.so.1"), "slice ok, limit failed", "no libcuda.so.1"),
        (in_state("waiting", reason="ImagePullBackOff"), "slice unchecked", "ImagePullBackOff"),
        (
            in_state("terminated", reason="StartError", message="executable file not found"),
            "slice unchecked",
            "",
        ),
        (in_state("terminated", reason="StartError", message="hook #0"), "slice failed", "hook #0"),
        (in_state("waiting", reason="CreateContainerError", message="CDI"), "slice failed", "CDI"),
        (pod(phase="Failed", reason="UnexpectedAdmissionError"), "slice failed", "UnexpectedAdmissionError"),
    ],
)
def test_each_end_of_the_pod_has_its_verdict(ended, expected, words):
    findings = verdict(facts(), ended)

    assert ", ".join(f"{each.check} {each.status}" for each in findings) == expected
    assert words in findings[-1].message


@pytest.mark.parametrize("going", [pod(on=""), pod(phase="Running"), in_state("waiting", reason="Creating")])
def test_a_pod_on_its_way_has_no_verdict_and_never_passes_at_the_deadline(going):
    assert verdict(facts(), going) is None
    assert overdue(going, 5).status == "failed"


def test_a_simulated_node_that_gives_no_limit_fails():
    cluster = facts(nodes=[node(labels={"tonnage.io/simulated": "true"})])

    assert [each.status for each in verdict(cluster, pod(phase="Running"))] == ["failed"]


@pytest.mark.parametrize(
    ("cards", "fix"), [(0, "settings.nvidia.runtimeClassName=nvidia"), (1, "agent.hamiCore.install=true")]
)
def test_a_container_without_its_card_and_one_without_its_limit_have_different_fixes(cards, fix):
    ended = printed(json.dumps(HELD | {"held": False, "problem": "x", "cards": cards}))

    assert fix in verdict(facts(runtime_classes=["nvidia"]), ended)[-1].fix


def test_the_pod_suits_the_installation():
    taints = [{"key": "team", "operator": "Exists"}, {"operator": "Exists"}]
    cluster = facts(
        settings=settings(nvidia={"resourceMemoryName": "example.com/gib", "memoryFactor": 1024}),
        workloads=[
            workload("admission", containers=[{"name": "admission", "image": "ours:1"}]),
            agent(tolerations=taints),
        ],
        nodes=[node(labels={"node.openshift.io/os_id": "rhcos"})],
    )

    spec = manifest(cluster, SmokeOptions("", "", 60), "p", "print('$(HOME)')")["spec"]

    (container,) = spec["containers"]
    assert (container["image"], container["resources"]["limits"]["example.com/gib"]) == ("ours:1", "2")
    assert container["command"][2].endswith("print('$$(HOME)')")
    assert container["command"][3] == "2048"
    assert [each["key"] for each in spec["tolerations"]] == ["nvidia.com/gpu", "team"]
    assert "runAsUser" not in spec["securityContext"]
