"""The chart's data about Kubernetes objects: those of `tonnage_cli.manifests`, with placeholders in them."""

from tonnage_cli.manifests import Manifest, api_service, kube_scheduler, namespaces, policies, rbac, webhook
from tonnage_cli.manifests.chart.placeholders import placeholder
from tonnage_cli.services import SERVICES

_NAMESPACE = placeholder("namespace")
_TENANT_NAMESPACES = placeholder("tenantNamespaces")


def rbac_data() -> Manifest:
    """Return the rules of each service's ClusterRole and Role."""
    return {
        service: {"ClusterRole": rbac.CLUSTER_RULES[service], "Role": rbac.NAMESPACE_RULES.get(service, [])}
        for service in SERVICES
    }


def namespaces_data() -> Manifest:
    """Return the two requirements of which the namespace selectors are made."""
    return {
        "notLabelledExempt": namespaces.not_labelled_exempt(),
        "notNamed": namespaces.not_named(placeholder("names")),
    }


def webhook_data() -> Manifest:
    """Return both webhook configurations, which call the chart's admission Service.

    The renewer adds each entry's caBundle, unless cert-manager does, and a validating entry's secret path.
    """
    inputs = webhook.WebhookInputs(
        namespace=_NAMESPACE,
        resource_names=placeholder("resourceNames"),
        reviewed_namespaces=placeholder("reviewedNamespaces"),
        tenant_namespaces=_TENANT_NAMESPACES,
        scheduler_names=placeholder("schedulerNames"),
    )
    service = {"name": "tonnage-admission", "namespace": _NAMESPACE, "port": 443}
    return {
        "mutating": webhook.assemble_mutating({"service": service | {"path": "/webhook"}}, inputs),
        "validating": webhook.assemble_validating({"service": service}, inputs),
    }


def view_data() -> Manifest:
    """Return the view's APIService, whose caBundle is added later, and the role for its callers."""
    return {
        "apiService": api_service.manifest(_NAMESPACE, 443),
        "role": api_service.viewer_role(),
        "binding": api_service.viewer_binding(),
    }


def policies_data() -> Manifest:
    """Return the admission policies with their bindings, and the services that may write allocations."""
    inputs = policies.PolicyInputs(
        namespace=_NAMESPACE,
        tenant_namespaces=_TENANT_NAMESPACES,
        view_lease=placeholder("viewLease"),
        writers=placeholder("writers"),
        allocation_keys=placeholder("allocationKeys"),
    )
    return {
        "grantingServices": policies.GRANTING_SERVICES,
        "objects": policies.assemble(inputs),
    }


def kube_scheduler_data() -> Manifest:
    """Return kube-scheduler's configuration, and the parts and numbers that fill its placeholders."""
    return {
        "configuration": kube_scheduler.assemble(
            profiles=placeholder("profiles"),
            extender_url=placeholder("extenderUrl"),
            managed_resources=placeholder("managedResources"),
            bind_timeout=placeholder("bindTimeout"),
            max_backoff_seconds=placeholder("maxBackoffSeconds"),
        ),
        "profile": kube_scheduler.profile(placeholder("name"), tonnage_preempts=False),
        "profileWithoutPreemption": kube_scheduler.profile(placeholder("name"), tonnage_preempts=True),
        "managedResource": kube_scheduler.managed_resource(placeholder("name")),
        "bindMarginSeconds": kube_scheduler.BIND_MARGIN_SECONDS,
        "maxBackoffSeconds": kube_scheduler.MAX_BACKOFF_SECONDS,
        "maxBackoffSecondsBefore134": kube_scheduler.MAX_BACKOFF_SECONDS_BEFORE_1_34,
    }
