"""The checks. Each is a pure function from the facts to its findings."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from tonnage_cli.doctor.checks import admission, conflicts, nodes, queues, runtime, versions, view, workloads
from tonnage_cli.doctor.facts import Facts, Unknown
from tonnage_cli.doctor.findings import Finding, unchecked

# In the order in which their problems are best fixed.
CHECKS: dict[str, Callable[[Facts], Iterator[Finding]]] = {
    "kubernetes": versions.kubernetes,
    "kube-scheduler": versions.kube_scheduler,
    "pod-security": workloads.pod_security,
    "runtime": runtime.runtime,
    "device-plugins": conflicts.device_plugins,
    "schedulers": conflicts.schedulers,
    "workloads": workloads.readiness,
    "webhook": admission.webhook,
    "view": view.api_service,
    "nodes": nodes.cards_on_offer,
    "hami-core": nodes.hami_core,
    "card-access": admission.card_access,
    "queues": queues.queues,
}


def judge(facts: Facts) -> list[Finding]:
    """Run every check, and return all findings in order."""
    return [finding for name in CHECKS for finding in run_check(name, facts)]


def run_check(name: str, facts: Facts) -> list[Finding]:
    """Run one check. If it meets an unknown fact, it keeps what it had found until then."""
    findings = []
    try:
        for finding in CHECKS[name](facts):
            findings.append(finding)
    except Unknown as unknown:
        findings.append(unchecked(unknown.reason, unknown.fix))
    return [replace(finding, check=name) for finding in findings]
