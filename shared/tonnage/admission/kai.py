"""Reads KAI's requests for a share of a card, which are annotations, as NVIDIA's resources."""

import re
from fractions import Fraction
from math import ceil

from tonnage.model.errors import Invalid, quoted
from tonnage.model.objects import Pod
from tonnage.runtime.settings import Settings
from tonnage.vendors.amounts import quantity_or_none

SCHEDULER_NAME = "kai-scheduler"
FRACTION, MEMORY = "gpu-fraction", "gpu-memory"
_COUNT, _CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"


def slice_limits(pod: Pod, settings: Settings) -> dict[str, dict[str, str]]:
    """Return, by container's name, the limits that the pod's annotations stand for.

    They mean something only where Tonnage stands in for KAI. Raises `Invalid` if they are faulty.
    """
    notes, names, nvidia = pod.metadata.annotations, settings.scheduler_names, settings.nvidia
    if notes.keys().isdisjoint((FRACTION, MEMORY)) or not {SCHEDULER_NAME, pod.spec.scheduler_name} <= {
        *names
    }:
        return {}
    if FRACTION in notes and MEMORY in notes:
        raise Invalid(f"the pod has both {FRACTION} and {MEMORY}; keep one")
    limits = {nvidia.resource_count_name: _whole_number(notes.get(_COUNT, "1"), _COUNT)}
    if FRACTION in notes:
        limits[nvidia.resource_memory_percentage_name] = _percent(notes[FRACTION])
    else:
        limits[nvidia.resource_memory_name] = _whole_number(notes[MEMORY], MEMORY)
    containers = {container.name: container for container in pod.spec.all_containers}
    name = notes.get(_CONTAINER, (pod.spec.containers or pod.spec.all_containers)[0].name).strip()
    if name not in containers:
        raise Invalid(f"{_CONTAINER} is {quoted(name)}, and the pod has no such container")
    stated = containers[name].resources.requests | containers[name].resources.limits
    for resource in (
        nvidia.resource_count_name,
        nvidia.resource_memory_name,
        nvidia.resource_memory_percentage_name,
    ):
        if resource in stated and not _is_same(stated[resource], limits.get(resource)):
            raise Invalid(
                f"container {name} asks for {resource}, and the annotations ask otherwise; keep one"
            )
    return {name: limits}


def _is_same(stated: str | int, wanted: str | None) -> bool:
    return wanted is not None and quantity_or_none(stated) == int(wanted)


def _whole_number(text: str, key: str) -> str:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or not int(text):
        raise Invalid(f"{key} must be a whole number above 0, not {quoted(text)}")
    return str(int(text))


def _percent(text: str) -> str:
    """Return a fraction in percent, rounded up so that the pod gets what it asked for."""
    if not re.fullmatch(r"[01]?\.[0-9]{1,20}|1", text.strip()) or not 0 < Fraction(text.strip()) <= 1:
        raise Invalid(f"{FRACTION} must be above 0 and at most 1, such as 0.5, not {quoted(text)}")
    return str(ceil(100 * Fraction(text.strip())))
