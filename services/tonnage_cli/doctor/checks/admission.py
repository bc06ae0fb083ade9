"""Checks that the API server reaches the webhooks, and that they keep pods from picking their own cards."""

import re
from collections.abc import Iterator

from tonnage.model import keys
from tonnage.vendors import container_runtimes
from tonnage.views.text import counted
from tonnage_cli.doctor.facts import DryRun, Facts, Unknown
from tonnage_cli.doctor.findings import Finding, failed, first_names, ok, sentence, skipped, warning
from tonnage_cli.doctor.fixes import helm, kubectl, pod_logs
from tonnage_cli.doctor.probes import CARD_LIST

_ELSEWHERE = "choose another namespace with --pod-namespace"


def webhook(facts: Facts) -> Iterator[Finding]:
    """Check, by the outcome of dry runs, that both webhooks review what they should."""
    if (answer := facts.slice_pod.get()) is None:
        yield skipped("Tonnage is not installed.")
        return
    if _names_tonnage_webhook(answer, "failed calling webhook"):
        # The start of the message repeats the webhook's name and address.
        cause = sentence(answer.refusal.rpartition('": ')[2])
        yield failed(
            f"The API server cannot call it, so GPU pods are refused: {cause}",
            _unreachable_fix(facts, answer),
        )
        return
    if answer.stored is None and not _names_tonnage_webhook(answer, "admission webhook"):
        raise Unknown(f"a test pod was refused for another reason: {answer.refusal}", _ELSEWHERE)
    if answer.stored and answer.stored.spec.scheduler_name not in facts.settings.get().scheduler_names:
        if facts.pod_namespace in _exempt_namespaces(facts):
            raise Unknown(f"namespace {facts.pod_namespace} is exempt from admission", _ELSEWHERE)
        scheduler = answer.stored.spec.scheduler_name
        message = f"A GPU pod in namespace {facts.pod_namespace} would go to {scheduler}, uncounted."
        yield failed(message, f"restore the webhook's rules: {helm(facts)}")
        return
    yield _validating_webhook(facts)


def _validating_webhook(facts: Facts) -> Finding:
    """Check the validating webhook. It fails open, so only a denial shows that it is reached."""
    if (answer := facts.bad_quota.get()) and _names_tonnage_webhook(answer, "admission webhook"):
        return ok("The API server reaches both webhooks.")
    if answer and answer.refusal:
        raise Unknown(f"a test quota was refused for another reason: {answer.refusal}", _ELSEWHERE)
    message = "The validating webhook is not reached, so quotas and other schedulers' Bindings go unreviewed."
    return failed(message, f"restore it: {helm(facts)}")


def _names_tonnage_webhook(answer: DryRun, phrase: str) -> bool:
    """Return whether the API server's refusal has `phrase`, followed by the name of a webhook of Tonnage."""
    return re.search(rf'{phrase} "[^"]+\.tonnage\.io"', answer.refusal) is not None


def _unreachable_fix(facts: Facts, answer: DryRun) -> str:
    """Return the likeliest fix for the API server's failure to call the webhook."""
    if facts.runs_outside:
        return "start the admission service, or read its log"
    if "x509" in answer.refusal or "certificate" in answer.refusal:
        installation = facts.installation.get()
        if installation and "cert-manager.io/inject-ca-from" in installation.webhooks.metadata.annotations:
            look = kubectl("-n", facts.namespace, "describe", "certificate", "tonnage-admission")
        else:
            look = pod_logs(facts, "credentials")
        return f"its certificate is not trusted; see why with {look}"
    if not any(workload.component == "admission" and workload.ready for workload in facts.workloads.get()):
        return f"no admission pod is ready; see why with {pod_logs(facts, 'admission')}"
    if "-gke" in facts.version:
        return f"a private cluster's firewall allows only some ports: {helm(facts, 'admission.port=10250')}"
    return (
        "let the API server reach the admission pods' port. If it has no route to pods, as on EKS with an "
        f"overlay network: {helm(facts, 'admission.hostNetwork=true')}"
    )


def _exempt_namespaces(facts: Facts) -> list[str]:
    """Return the namespaces whose pods are taken as written."""
    ignored = facts.settings.get().admission.ignore_namespaces
    metas = (item.metadata for item in facts.namespaces.get())
    return [item.name for item in metas if item.name in ignored or item.labels.get(keys.WEBHOOK) == "ignore"]


def card_access(facts: Facts) -> Iterator[Finding]:
    """Check that admission keeps a pod from picking cards with an environment variable.

    By default NVIDIA's runtime gives any container the cards that its environment names, uncounted.
    """
    if (answer := facts.greedy_pod.get()) is None:
        yield skipped(f"Once installed, admission keeps pods from picking cards with {CARD_LIST}.")
        return
    if "NVIDIA" not in facts.vendors:
        yield skipped("NVIDIA's cards are turned off.")
        return
    if answer.stored is None:
        raise Unknown(f"a test pod was refused: {answer.refusal}", _ELSEWHERE)
    open_nodes = [name for name, report in facts.reports.items() if report.variable_picks_cards]
    risk = f"On {counted(len(open_nodes), 'node')} the runtime lets" if open_nodes else "A runtime may let"
    risk += f" unprivileged containers pick cards with {CARD_LIST}"
    values = [
        variable.value
        for container in answer.stored.spec.containers[:1]
        for variable in container.env
        if variable.name == CARD_LIST
    ]
    system, exempt = facts.settings.get().admission.system_namespaces, _exempt_namespaces(facts)
    if not set(values) <= set(container_runtimes.NVIDIA.no_cards):
        if facts.pod_namespace in (*exempt, *system):
            raise Unknown(f"namespace {facts.pod_namespace} is exempt from admission", _ELSEWHERE)
        fix = f"fix the webhook first. If that is well, restore its rules: {helm(facts)}"
        yield failed(f"{risk}, and admission does not prevent it.", fix, open_nodes)
    elif others := [name for name in exempt if name not in (*system, facts.namespace)]:
        fix = (
            "unless only administrators create pods there, remove each from "
            "settings.admission.ignoreNamespaces, and run "
            + kubectl("label", "namespace", others[0], f"{keys.WEBHOOK}-")
        )
        yield warning(
            f"{risk}. Admission prevents it, but not in namespace {first_names(others)}.", fix, open_nodes
        )
    else:
        yield ok(f"{risk}, and admission prevents it.")
