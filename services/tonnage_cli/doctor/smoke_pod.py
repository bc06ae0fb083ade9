"""The pod that `--smoke` runs, and what its state proves. Both are pure."""

import math
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tonnage.runtime.limit_check import Result
from tonnage_cli.doctor import probes
from tonnage_cli.doctor.checks.runtime import EXAMPLES
from tonnage_cli.doctor.checks.workloads import PULL_FAILURES
from tonnage_cli.doctor.facts import Facts, Unknown
from tonnage_cli.doctor.findings import Finding, failed, ok, sentence, skipped, unchecked
from tonnage_cli.doctor.fixes import helm, pod_logs
from tonnage_cli.doctor.objects import ContainerState, Pod
from tonnage_cli.manifests import Manifest
from tonnage_cli.simulation.runner import ENV

# The CUDA context itself takes several hundred MiB of it.
_SLICE_MIB = 2048
_USER = 65532
_PLAIN_PYTHON = "python:3.11-slim-bookworm"
# The kubelet copies this file into the pod's status, so no access to logs is needed.
_REDIRECT = "import sys; sys.stdout = open('/dev/termination-log', 'w')\n"
_OTHER_IMAGE = "name an image with python3 and glibc that the node can pull: --image IMAGE"


@dataclass(frozen=True)
class SmokeOptions:
    """The options of `--smoke`. An empty image or node leaves the choice open."""

    image: str
    node: str
    seconds: int


def slice_mib(facts: Facts) -> int:
    """Return the size of the test pod's slice in MiB, rounded up to a multiple of the memory factor."""
    factor = facts.settings.get().nvidia.memory_factor or 1
    return math.ceil(_SLICE_MIB / factor) * factor


def manifest(facts: Facts, smoke: SmokeOptions, name: str, program: str) -> Manifest:
    """Return the test pod, which runs the Python source `program` to check its own memory limit."""
    nvidia, mib = facts.settings.get().nvidia, slice_mib(facts)
    if smoke.node and not any(node.name == smoke.node for node in facts.nodes.get()):
        raise Unknown(f"there is no node {smoke.node}", "choose one from `kubectl get nodes`")
    memory = str(mib // (nvidia.memory_factor or 1))
    env = [{"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"}]
    if not smoke.image:
        # As CUDA images have it. A node with no container toolkit, such as GKE's, mounts the driver there.
        env.append({"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"})
    container = {
        "image": smoke.image or _tonnage_image(facts),
        "imagePullPolicy": "IfNotPresent",
        # Kubernetes would expand $(NAME) in it.
        "command": ["python3", "-c", (_REDIRECT + program).replace("$", "$$"), str(mib)],
        "env": env,
        "resources": {"limits": {nvidia.resource_count_name: "1", nvidia.resource_memory_name: memory}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    spec: Manifest = {
        "restartPolicy": "Never",
        # The pod gives up its slice even if this command is killed.
        "activeDeadlineSeconds": smoke.seconds,
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    }
    if facts.workloads.known and facts.agent:
        # GPU nodes' own taints. A toleration without a key would also pass a cordon.
        spec["tolerations"] += [
            toleration for toleration in facts.agent.pod_spec.tolerations if toleration.get("key")
        ]
        if facts.pod_namespace == facts.namespace:
            spec["imagePullSecrets"] = facts.agent.pod_spec.image_pull_secrets
    if smoke.node:
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [smoke.node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        spec["affinity"] = {"nodeAffinity": required}
    # OpenShift assigns the user itself, and refuses any other.
    user = None if any(node.on_openshift for node in facts.nodes.get()) else _USER
    pod = probes.restricted_pod(container, spec, user=user)
    return pod | {"metadata": {"name": name, "labels": pod["metadata"]["labels"]}}


def _tonnage_image(facts: Facts) -> str:
    containers = (
        container for workload in facts.workloads.get() for container in workload.pod_spec.containers
    )
    return next((container.image for container in containers if container.name == "admission"), _PLAIN_PYTHON)


def verdict(facts: Facts, pod: Pod) -> list[Finding] | None:
    """Return what the test pod's state proves, or None while the pod may still get further."""
    node, state, mib = pod.spec.node_name, _state(pod), slice_mib(facts)
    if state.terminated and state.terminated.reason != "StartError":
        ran = ok(f"A pod with {mib:,} MiB of a card ran on {node}.")
        return [
            for_check("slice", ran),
            for_check("limit", _limit_finding(facts, state.terminated.message, node)),
        ]
    if pod.status.phase == "Running" and any(
        listed.name == node and listed.simulated for listed in facts.nodes.get()
    ):
        return _simulated_findings(pod, mib)
    problem = state.terminated or state.waiting
    if problem and (problem.reason in PULL_FAILURES or "executable file not found" in problem.message):
        reason = (
            f"the pod was placed on {node}, but its image cannot run: {problem.message or problem.reason}"
        )
        return [for_check("slice", unchecked(reason, _OTHER_IMAGE, [node]))]
    if problem and problem.reason.endswith("Error"):
        message = f"The container cannot start: {sentence(problem.message or problem.reason)}"
        return [for_check("slice", failed(message, _runtime_fix(facts), [node]))]
    if pod.ended:
        message = f"The kubelet ended the pod: {sentence(pod.status.message or pod.status.reason)}"
        return [for_check("slice", failed(message, _plugin_log(facts), [node]))]
    return None


def overdue(pod: Pod, seconds: int) -> Finding:
    """Return the finding for a test pod that has no verdict at its deadline."""
    if node := pod.spec.node_name:
        state = waiting.reason if (waiting := _state(pod).waiting) else pod.status.phase
        fix = "raise --timeout if the image is slow to pull, or else see the pod's events with kubectl events"
        return failed(f"The pod was placed, but was still {state} after {seconds} s.", fix, [node])
    if why := pod.why_unscheduled:
        return unchecked(f"no node took the pod in {seconds} s: {why}", "see what is free with `tonnage top`")
    return failed(f"No scheduler looked at the pod in {seconds} s.", "fix the findings of workloads")


def for_check(check: str, finding: Finding) -> Finding:
    """Return the finding with the name of its check filled in."""
    return replace(finding, check=check)


def _state(pod: Pod) -> ContainerState:
    """Return the state of the test's own container. Another webhook may have added more containers."""
    states = (status.state for status in pod.status.container_statuses if status.name == probes.CONTAINER)
    return next(states, ContainerState())


def _limit_finding(facts: Facts, output: str, node: str) -> Finding:
    try:
        result = msgspec.json.decode(output.strip().rpartition("\n")[2], type=Result)
    except msgspec.DecodeError:
        # HAMi-core is loaded before Python, and cannot be without the driver or glibc.
        fix = _runtime_fix(facts) if "libcuda" in output else _OTHER_IMAGE
        message = f"The check ended without a result: {sentence(output[-300:] or 'it printed nothing')}"
        return failed(message, fix, [node])
    if not result.held:
        fix = _enforcement_fix(facts) if result.cards else _runtime_fix(facts)
        return failed(f"From inside: {sentence(result.problem)}", fix, [node])
    if result.cards != 1:
        message = f"The container was granted one card, and sees {result.cards}."
        return failed(message, _runtime_fix(facts), [node])
    return ok(f"From inside, the card has {result.total_mib:,} MiB, and an allocation past that was refused.")


def _runtime_fix(facts: Facts) -> str:
    """Return the fix for a container that the runtime did not give exactly its card."""
    unused = facts.runtime_classes.known and "nvidia" in facts.runtime_classes.get()
    if unused and not facts.settings.get().nvidia.runtime_class_name:
        return f"give GPU pods NVIDIA's runtime: {helm(facts, 'settings.nvidia.runtimeClassName=nvidia')}"
    return f"check the node's driver and container toolkit, and use its platform's values in {EXAMPLES}"


def _enforcement_fix(facts: Facts) -> str:
    """Return the fix for a container that has its card, but on which the limit did not work."""
    if not (facts.workloads.known and facts.agent):
        return "see that the node's device plugin preloads HAMi-core"
    values = "agent.hamiCore.install=true", "settings.agent.enforcement=hami-core"
    return f"if agent.hamiCore.image suits the node's driver, turn it on: {helm(facts, *values)}"


def _plugin_log(facts: Facts) -> str:
    has_agent = facts.workloads.known and facts.agent
    return pod_logs(facts, "agent") if has_agent else "read the log of the node's device plugin"


def _simulated_findings(pod: Pod, mib: int) -> list[Finding]:
    node = pod.spec.node_name
    given = msgspec.json.decode(pod.metadata.annotations.get(ENV, "{}"), type=dict[str, dict[str, str]])
    limit = given.get(probes.CONTAINER, {}).get("CUDA_DEVICE_MEMORY_LIMIT_0", "none")
    if limit != f"{mib}m":
        message = f"The pod asked for {mib:,} MiB, and was given the limit {limit}."
        return [for_check("slice", failed(message, "run `tonnage audit`", [node]))]
    return [
        for_check("slice", ok(f"A pod was placed on {node}, and given a limit of {mib:,} MiB.")),
        for_check("limit", skipped(f"Not checked from inside: {node} is simulated, so no container ran.")),
    ]
