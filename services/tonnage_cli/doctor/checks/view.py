"""Checks that the API server reaches the view."""

from collections.abc import Iterator

from tonnage_cli.doctor.facts import Facts
from tonnage_cli.doctor.findings import Finding, failed, ok, sentence, skipped
from tonnage_cli.doctor.fixes import helm, kubectl, pod_logs
from tonnage_cli.manifests.api_service import NAME


def api_service(facts: Facts) -> Iterator[Finding]:
    """Check that the view's APIService, if there is one, is available."""
    if (answer := facts.view.get()) is None:
        off = "The view is off, so tenants cannot use the commands, and no usage is recorded."
        yield skipped(off if facts.installed else "Tonnage is not installed.")
    elif not answer.problem:
        yield ok("The view answers through the API server.")
    elif not facts.installed:
        yield failed(
            f"The APIService {NAME} is left from an installation that is gone. While it is there, no "
            "namespace can finish being deleted.",
            kubectl("delete", "apiservice", NAME),
        )
    else:
        yield failed(
            f"The APIService {NAME} is unavailable: {sentence(answer.problem)} Pods are still scheduled, but "
            "no namespace can finish being deleted, tenants' commands and the console fail, and no use is "
            "reported.",
            f"see {pod_logs(facts, 'view')}, and that the API server can reach the view's port; or turn it "
            f"off with {helm(facts, 'view.enabled=false')}",
        )
