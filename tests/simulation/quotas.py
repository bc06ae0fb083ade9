"""Quotas on one card model or one scope: what they are called, and what they count."""

MODELS = "A10", "A100", "H100"
CLASSES = {0: "", 10: "high", 20: "urgent"}

_SCOPE = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
# By the name of the ResourceQuota: what follows a resource in its accounts' names, and the object's fields.
NARROWED = {
    "a10": ("[A10]", {"metadata": {"annotations": {"tonnage.io/device-type": "A10"}}}),
    "h100": ("[H100]", {"metadata": {"annotations": {"tonnage.io/device-type": "H100"}}}),
    "high": ("[PriorityClass In high]", {"spec": {"scopeSelector": {"matchExpressions": [_SCOPE]}}}),
    "batch": ("[Terminating]", {"spec": {"scopes": ["Terminating"]}}),
    "services": ("[NotTerminating]", {"spec": {"scopes": ["NotTerminating"]}}),
}


def counting(pod, card):
    """The endings of the narrowed accounts that count this pod's slice of this card."""
    # A deadline that was added to a running pod does not count.
    terminating = "activeDeadlineSeconds" in pod["spec"] and "late-deadline" not in pod["metadata"]["labels"]
    met = {
        "batch": terminating,
        "services": not terminating,
        "a10": card["type"].endswith("-A10"),
        "h100": card["type"].endswith("-H100"),
        "high": pod["spec"].get("priorityClassName") == "high",
    }
    return [NARROWED[name][0] for name in met if met[name]]


def is_narrowed(key):
    return str(key[1]).endswith("]")


def limits_of(quotas):
    """By account, for one namespace's objects."""
    return {
        resource.removeprefix("limits.") + NARROWED.get(quota["metadata"]["name"], [""])[0]: int(amount)
        for quota in quotas
        for resource, amount in quota.get("spec", {}).get("hard", {}).items()
    }
