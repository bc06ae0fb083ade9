"""Keeps a container's manifest from lifting the limits that its device plugin sets.

The kubelet lets `envFrom` outrank a plugin's variables, `env` outrank both, and a manifest's mount hide a
plugin's. So this is done at admission, where it holds under any plugin.
"""

import posixpath

from tonnage.admission.visibility import mount_paths
from tonnage.model import keys
from tonnage.model.devices import Ask
from tonnage.model.errors import Invalid
from tonnage.model.objects import Container
from tonnage.runtime.settings import Settings
from tonnage.vendors.formats import slice_annotations
from tonnage.vendors.hooks import Annotations, ContainerDefaults
from tonnage.vendors.spec import VendorSpec

_MEMORY, _CORES = "CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT"
_CORE_POLICY = "GPU_CORE_UTILIZATION_POLICY"
# The plugin reads it, from `env` alone, and then leaves HAMi-core out.
_NO_CONTROL = "CUDA_DISABLE_CONTROL"
# Where HAMi-core looks for itself, whatever `agent.hookPath` is.
_BUILT_IN_HOME = "/usr/local/vgpu"
_ADVICE = "give each envFrom a prefix, or name the variables in env"


def enforce_limits(
    container: Container,
    ask: Ask,
    spec: VendorSpec,
    annotations: Annotations,
    settings: Settings,
    edits: ContainerDefaults,
) -> None:
    """Add to `edits` the variables to set or drop, so that the container stays within its slice.

    Raises `Invalid` where no edit can help.
    """
    runtime = spec.container_runtime
    guarded = tuple(filter(None, (runtime.variable, *runtime.limit_variables)))
    edits.dropped_env += guarded
    if spec.name == "NVIDIA":
        _protect_hami_core(container, ask, settings, edits)
        if _env_from_could_set(container, (*guarded, _CORE_POLICY)):
            _check_can_be_pinned(container, spec, annotations, edits)
            _pin(ask, runtime.variable, settings, edits)
    elif _env_from_could_set(container, guarded):
        raise Invalid(
            f"container {container.name}: envFrom could set {guarded[0]}, "
            f"which would override its {spec.name} cards; {_ADVICE}"
        )


def _env_from_could_set(container: Container, starts: tuple[str, ...]) -> bool:
    """Return whether `envFrom` could set a variable whose name has one of these starts."""
    prefixes = {source.prefix for source in container.env_from}
    return any(
        start.startswith(prefix) or prefix.startswith(start) for prefix in prefixes for start in starts
    )


def _protect_hami_core(container: Container, ask: Ask, settings: Settings, edits: ContainerDefaults) -> None:
    """Drop the variables, and deny the mounts, with which a container could switch HAMi-core off."""
    cores_capped = 0 < ask.cores < 100
    forced = all(entry.value.lower() == "force" for entry in container.env if entry.name == _CORE_POLICY)
    if cores_capped and not forced:
        edits.dropped_env += (_CORE_POLICY,)
    # A container that has the whole card has no limit to lift.
    if ask.memory or ask.percent < 100 or cores_capped:
        edits.dropped_env += (_NO_CONTROL,)
        files = (
            "/etc/ld.so.preload",
            "/overrideEnv",
            "/tmp/vgpulock",
            _BUILT_IN_HOME,
            _hami_core_folder(settings),
        )
        for path in mount_paths(container):
            if any(path == file or path.startswith(f"{file}/") for file in files):
                raise Invalid(
                    f"container {container.name} mounts something at {path}, "
                    "where it would lift the limits of its slice"
                )


def _check_can_be_pinned(
    container: Container, spec: VendorSpec, annotations: Annotations, edits: ContainerDefaults
) -> None:
    """Deny a container whose cards could be chosen or made on the node, and keep it off MIG cards.

    Pinned cards are fixed at the Binding.
    """
    problem = f"container {container.name}: envFrom could override its slice"
    if annotations.get(keys.NUMA_ALIGNMENT):
        raise Invalid(f"{problem} once {keys.NUMA_ALIGNMENT} has moved it; {_ADVICE}")
    if "mig" in (mode := annotations.get(spec.selector_keys.mode, "").strip()):
        raise Invalid(f"{problem} on a MIG instance; {_ADVICE}")
    edits.annotations[spec.selector_keys.mode] = mode or "hami-core,mps"


def _pin(ask: Ask, cards_variable: str, settings: Settings, edits: ContainerDefaults) -> None:
    """Set in `env` all that the plugin sets, since only `env` outranks `envFrom`."""
    edits.env_from_annotations[cards_variable] = slice_annotations.cards_key(ask.name)
    for index in range(ask.count):
        edits.env[f"{_CORES}_{index}"] = str(ask.cores)
        if ask.memory:
            edits.env[f"{_MEMORY}_{index}"] = f"{ask.memory}m"
        else:
            edits.env_from_annotations[f"{_MEMORY}_{index}"] = slice_annotations.memory_key(ask.name, index)
    edits.env |= {
        _CORES: str(ask.cores),
        "CUDA_DEVICE_MEMORY_SHARED_CACHE": f"{_hami_core_folder(settings)}/{ask.name}.cache",
        "CUDA_REDIRECT": "",
        "ACTIVE_OOM_KILLER": "",
    }
    edits.env.setdefault(_CORE_POLICY, "disable" if settings.agent.disable_core_limit else "default")


def _hami_core_folder(settings: Settings) -> str:
    return posixpath.normpath(f"{settings.agent.hook_path}/vgpu")
