"""The variables through which the container toolkit and HAMi-core learn a container's slices.

A plugin's variables outrank an image's, and a manifest's outrank a plugin's. So the agent sets every one that
could lift a limit, and refuses a container whose manifest would still lift one.
"""

import re
from collections.abc import Mapping

from tonnage.model.objects import EnvVar
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.vendors.formats.slice_annotations import in_drivers_order
from tonnage_agent.allocation.container_allocation import ContainerAllocation
from tonnage_agent.errors import Unservable
from tonnage_agent.kubelet.device_ids import Cards

CARDS = "NVIDIA_VISIBLE_DEVICES"
MEMORY = "CUDA_DEVICE_MEMORY_LIMIT"
CORES = "CUDA_DEVICE_SM_LIMIT"
CORE_POLICY = "GPU_CORE_UTILIZATION_POLICY"
CACHE = "CUDA_DEVICE_MEMORY_SHARED_CACHE"
# The library to which HAMi-core passes the program's CUDA calls. It must be HAMi-core itself.
LIBRARY = "CUDA_REDIRECT"

_AMOUNT = re.compile(r"([1-9][0-9]{0,17})([kmg]?)", re.IGNORECASE | re.ASCII)
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
# A cache has the limits of whoever made it, so its folder must be one that we mount: new, and not shared.
# Admission names it after its own `agent.hookPath`, which a node's agent may have changed.
_CACHE_PATH = re.compile(r"(?:/\w[-.\w]*)*/vgpu/[-\w]+\.cache", re.ASCII)
# Other annotations can be edited by the pod's owner before the container starts.
_OUR_ANNOTATION = re.compile(r"metadata\.annotations\['((?:[-a-z0-9.]+\.)?tonnage\.io/[^']+)'\]")


def environment(allocation: ContainerAllocation, cards: Cards, settings: AgentSettings) -> dict[str, str]:
    """Return the variables that name the container's cards and limit its memory and cores on each."""
    env = {CARDS: ",".join(allocation.cards), CORES: str(allocation.grants[0].cores)}
    for index, grant in enumerate(in_drivers_order(allocation.grants, cards)):
        # To HAMi-core, 0 means no limit.
        env |= {f"{MEMORY}_{index}": f"{max(grant.memory, 1)}m", f"{CORES}_{index}": str(grant.cores)}
    if len({grant.memory for grant in allocation.grants}) > 1:
        # Otherwise CUDA puts the fastest card first, and it would get another card's limit.
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    env[CORE_POLICY] = "disable" if settings.disable_core_limit else "default"
    if settings.device_memory_scaling > 1:
        env["CUDA_OVERSUBSCRIBE"] = "true"
    if settings.lib_cuda_log_level is not None:
        env["LIBCUDA_LOG_LEVEL"] = str(settings.lib_cuda_log_level)
    return env


def cores_capped(allocation: ContainerAllocation) -> bool:
    """Return whether any of the container's slices has a cap on its cores. 0 and 100 mean none."""
    return any(0 < grant.cores < 100 for grant in allocation.grants)


def final_environment(
    allocation: ContainerAllocation, ours: Mapping[str, str], core_policy: str
) -> dict[str, str]:
    """Return the agent's variables, `ours`, with the values that the container will really have.

    Raises `Unservable` if the container's own `env` would lift a limit. `core_policy` is the policy that the
    administrator has admission set in every container.
    """
    final, annotations = dict(ours), allocation.pod.metadata.annotations
    for name, variable in {entry.name: entry for entry in allocation.container.env}.items():
        if name not in ours:
            continue
        if name == CORE_POLICY and not cores_capped(allocation):
            del final[name]
            continue
        value = _value(variable, annotations)
        if value is None or not (
            _keeps_limit(name, value, ours) or (name, value) == (CORE_POLICY, core_policy)
        ):
            raise Unservable(f"container {allocation.ask.name} sets {name}, which would override its slice")
        final[name] = value
    return final


def _value(variable: EnvVar, annotations: Mapping[str, str]) -> str | None:
    """Return the value that a variable will have, or None if that is unknown until the container starts."""
    if variable.value_from is None:
        return None if "$(" in variable.value or "\n" in variable.value else variable.value
    field = variable.value_from.field_ref
    key = _OUR_ANNOTATION.fullmatch(field.field_path) if field else None
    value = annotations.get(key[1], "") if key else None
    return None if value is None or "\n" in value else value


def _keeps_limit(name: str, value: str, ours: Mapping[str, str]) -> bool:
    """Return whether the manifest's `value` for a variable restricts the container as much as ours."""
    if value == ours[name]:
        return True
    if name == CARDS:
        return set(value.split(",")) == set(ours[CARDS].split(","))
    if name == CORE_POLICY:
        return value.lower() != "disable"
    if name == CACHE:
        return bool(_CACHE_PATH.fullmatch(value))
    if name == LIBRARY:
        return not value
    if name.startswith((MEMORY, CORES)):
        # An empty limit on one card's cores leaves the limit for all cards in force.
        unset = not value and name.startswith(f"{CORES}_")
        return unset or _amount(value) <= _amount(ours[name])
    return True


def _amount(text: str) -> float:
    """Return the limit that HAMi-core reads in `text`. It reads 0, and what it cannot parse, as no limit."""
    match = _AMOUNT.fullmatch(text)
    return int(match[1]) * _UNITS[match[2].lower()] if match else float("inf")
