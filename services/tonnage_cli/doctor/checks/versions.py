"""Checks that Kubernetes is new enough, and that Tonnage's kube-scheduler is of the same version."""

import re
from collections.abc import Iterator

from tonnage_cli.doctor.facts import Facts, Unknown
from tonnage_cli.doctor.findings import Finding, failed, ok, skipped, warning
from tonnage_cli.doctor.fixes import helm

OLDEST = (1, 30)
# AKS numbers its long-term support releases from this patch on. Kubernetes publishes no such images.
_FIRST_VENDOR_PATCH = 100


def parse_version(text: str) -> tuple[int, int, int] | None:
    """Return the version at the start of text such as `v1.33.4-eks-1a2b3c`, or None if there is none."""
    match = re.match(r"v?(\d{1,6})\.(\d{1,6})(?:\.(\d{1,6}))?", text)
    return (int(match[1]), int(match[2]), int(match[3] or 0)) if match else None


def kubernetes(facts: Facts) -> Iterator[Finding]:
    """Check that Tonnage supports the cluster's version of Kubernetes."""
    if _cluster_version(facts)[:2] < OLDEST:
        needed = "{}.{}".format(*OLDEST)
        message = f"Kubernetes {facts.version} lacks the admission policies that Tonnage needs."
        yield failed(message, f"upgrade the cluster to {needed} or later")
    else:
        yield ok(f"Kubernetes {facts.version} is supported.")


def kube_scheduler(facts: Facts) -> Iterator[Finding]:
    """Check that the image of Tonnage's kube-scheduler suits the cluster's version.

    Kubernetes lets a scheduler be one minor version older than the API server, and never newer.
    """
    containers = (
        container for workload in facts.workloads.get() for container in workload.pod_spec.containers
    )
    image = next((container.image for container in containers if container.name == "kube-scheduler"), None)
    if image is None:
        yield skipped("The chart's kube-scheduler is not in this cluster.")
        return
    major, minor, patch = _cluster_version(facts)
    fix = helm(
        facts, f"kubeScheduler.image.tag=v{major}.{minor}.{0 if patch >= _FIRST_VENDOR_PATCH else patch}"
    )
    tag = image.partition("@")[0].rpartition("/")[2].partition(":")[2]
    if (version := parse_version(tag)) is None:
        yield warning(f"The image {image} does not show its version, which should be {major}.{minor}.", fix)
    elif version[:2] == (major, minor):
        yield ok(f"Its image, {tag}, matches the cluster.")
    elif version[:2] == (major, minor - 1):
        yield warning(
            f"Its image, {tag}, is one version behind, and ignores the cluster's newest rules.", fix
        )
    else:
        yield failed(f"Its image, {tag}, is not supported with Kubernetes {facts.version}.", fix)


def _cluster_version(facts: Facts) -> tuple[int, int, int]:
    if (version := parse_version(facts.version)) is None:
        raise Unknown(f"the API server gives its version as {facts.version!r}")
    return version
