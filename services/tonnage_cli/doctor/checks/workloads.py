"""Checks that Tonnage's own pods may start, and are ready."""

from collections.abc import Iterator, Sequence

from tonnage.views.text import counted
from tonnage_cli.doctor.facts import Facts, Unknown
from tonnage_cli.doctor.findings import Finding, failed, ok, sentence, skipped, warning
from tonnage_cli.doctor.fixes import helm, kubectl
from tonnage_cli.doctor.objects import Pod, Workload

_ENFORCE = "pod-security.kubernetes.io/enforce"
_SCALABLE = "accounting", "scheduler", "admission", "refit", "topology", "view"
PULL_FAILURES = "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"
_IMAGE_VALUES = {
    "kube-scheduler": "kubeScheduler.image.repository",
    "hami-core": "agent.hamiCore.image",
    "nats": "nats.image",
    "reloader": "nats.image",
}


def pod_security(facts: Facts) -> Iterator[Finding]:
    """Check that Tonnage's namespace admits the agent, whose host folders need the level `privileged`."""
    namespace = facts.namespace
    if facts.installed and facts.agent is None:
        yield skipped("Only the agent needs more than the level restricted, and it is not installed.")
        return
    label = kubectl("label", "--overwrite", "namespace", namespace, f"{_ENFORCE}=privileged")
    if (labels := facts.labels_of(namespace)) is None:
        yield skipped(
            f"Namespace {namespace} does not exist yet. Create it and run this again, "
            "in case the cluster has a default level."
        )
        return
    # A dry run also knows the cluster's default level and its exemptions, which no object shows.
    if labels.get(_ENFORCE) != "privileged":
        answer = facts.host_path_pod.get()
        if "violates PodSecurity" in answer.refusal:
            yield failed(f"Namespace {namespace} refuses the agent, which mounts host folders.", label)
            return
        if answer.refusal:
            raise Unknown(f"a pod with a host folder was refused for another reason: {answer.refusal}", label)
    yield ok(f"Namespace {namespace} allows the agent's host folders.")


def readiness(facts: Facts) -> Iterator[Finding]:
    """Check that each of Tonnage's workloads has all its pods ready."""
    if not facts.installed:
        yield skipped("Tonnage is not installed.")
    elif workloads := facts.workloads.get():
        problems = [finding for workload in workloads for finding in _unready(facts, workload)]
        yield from problems or [
            ok(f"All {counted(sum(workload.ready for workload in workloads), 'pod')} are ready.")
        ]
    elif facts.runs_outside:
        yield skipped("The services run outside the cluster.")
    else:
        message = f"Namespace {facts.namespace} has none of Tonnage's workloads, but its webhook is there."
        remove = kubectl("delete", "mutatingwebhookconfiguration,validatingwebhookconfiguration", "tonnage")
        yield failed(message, f"install Tonnage again, or run {remove}")


def _unready(facts: Facts, workload: Workload) -> Iterator[Finding]:
    if workload.spec.replicas == 0:
        # No value can scale the others to 0, so an upgrade alone restores them.
        values = [f"{workload.component}.replicas=2"] if workload.component in _SCALABLE else []
        yield failed(f"{workload.label} is scaled to 0.", helm(facts, *values))
    elif workload.ready < workload.wanted:
        selector = workload.spec.selector.match_labels.items()
        pods = [pod for pod in facts.pods.get() if selector <= pod.metadata.labels.items()]
        waiting = [pod for pod in pods if not (pod.ready or pod.ended or pod.metadata.deletion_timestamp)]
        cause, fix = _diagnose(facts, waiting)
        message = (
            f"{workload.label} has {workload.ready:,} of {counted(workload.wanted, 'pod')} ready. {cause}"
        )
        nodes = set(filter(None, (pod.spec.node_name for pod in waiting)))
        yield (warning if workload.ready else failed)(message, fix, nodes)


def _diagnose(facts: Facts, waiting: Sequence[Pod]) -> tuple[str, str]:
    """Return why the first waiting pod is not ready, and the fix or the command that tells more."""
    here = "-n", facts.namespace
    if not waiting:
        # Only its events say why a controller cannot create a pod.
        return "Its other pods have not been created.", kubectl(*here, "events", "--types=Warning")
    name = (pod := waiting[0]).metadata.name
    describe = kubectl(*here, "describe", "pod", name)
    if not pod.spec.node_name:
        return f"{name} has no node: {sentence(pod.why_unscheduled or 'it is new')}", describe
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        reason = container.state.waiting.reason if container.state.waiting else ""
        if reason in PULL_FAILURES:
            value = _IMAGE_VALUES.get(container.name, "image.repository")
            fix = helm(facts, f"{value}=IMAGE")
            return f"{name} cannot pull the image of container {container.name} ({reason}).", fix
        if reason == "CrashLoopBackOff":
            logs = kubectl(*here, "logs", name, "-c", container.name, "--previous")
            return f"Container {container.name} of {name} keeps exiting.", logs
    if pod.status.phase == "Running":
        return f"{name} runs, and is not ready.", kubectl(*here, "logs", name, "--all-containers")
    return f"{name} has not started.", describe
