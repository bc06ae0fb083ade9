"""Keeps a container from seeing cards that no device plugin gave it.

A vendor's runtime adds whichever cards an environment variable names, and most GPU images name them all.
"""

import posixpath
from collections.abc import Collection

from tonnage.model.errors import Invalid
from tonnage.model.objects import Container
from tonnage.vendors.container_runtimes import ContainerRuntime


def confine(
    container: Container,
    runtimes: Collection[ContainerRuntime],
    asked: Collection[ContainerRuntime],
    runtime_class: str | None,
) -> dict[str, str]:
    """The variables that leave the container only what the plugins of the `asked` runtimes give it."""
    hidden: dict[str, str] = {}
    # It has every device of its node, whatever its variables say.
    if is_privileged(container):
        return hidden
    _check_mounts(container, tuple(folder for runtime in runtimes for folder in runtime.mounted_lists))
    for runtime in runtimes:
        if runtime not in asked and runtime.variable and not _hides_its_own(container, runtime):
            hidden[runtime.variable] = (runtime_class and runtime.no_cards_under_class) or runtime.no_cards[0]
    return hidden


def is_privileged(container: Container) -> bool:
    return container.security_context is not None and bool(container.security_context.privileged)


def mount_paths(container: Container) -> list[str]:
    """Everywhere that the manifest has a file put, as the runtime resolves it: from the root."""
    paths = [mount.mount_path for mount in container.volume_mounts]
    paths += [device.device_path for device in container.volume_devices]
    paths.append(container.termination_message_path)
    return [posixpath.normpath("/" + path.lstrip("/")) for path in paths if path]


def _hides_its_own(container: Container, runtime: ContainerRuntime) -> bool:
    own = [variable for variable in container.env if variable.name == runtime.variable]
    return bool(own) and all(each.value_from is None and each.value in runtime.no_cards for each in own)


def _check_mounts(container: Container, folders: tuple[str, ...]) -> None:
    for path in mount_paths(container):
        if path.startswith(folders):
            raise Invalid(
                f"container {container.name} mounts a volume at {path}, "
                "which would give it cards that it was not granted"
            )
