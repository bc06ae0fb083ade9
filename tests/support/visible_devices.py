"""The variables by which a container picks its cards."""

NVIDIA, ASCEND = "NVIDIA_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES"
ALL = {"env": [{"name": NVIDIA, "value": "all"}, {"name": ASCEND, "value": "0-7"}] * 2}
HIDDEN = {NVIDIA: {"void"}, ASCEND: {""}}


def visible(stored):
    """By variable, every value that the container's `env` gives it."""
    env = stored.get("env", [])
    return {
        name: {e.get("valueFrom") or e.get("value", "") for e in env if e["name"] == name} for name in HIDDEN
    }
