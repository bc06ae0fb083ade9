"""Keeps a container from seeing cards that no device plugin gave it.

A vendor's runtime adds whichever cards an environment variable names, and most GPU images name them all.
"""

import posixpath
from collections.abc import Collection

from tonnage.model.errors import Invalid
from tonnage.model.objects import Container
from tonnage.vendors.container_runtimes import ContainerRuntime


def hiding_variables(
    container: Container,
    runtimes: Collection[ContainerRuntime],
    asked: Collection[ContainerRuntime],
    runtime_class: str | None,
) -> dict[str, str]:
    """Return the variables that hide from the container the cards of all but the `asked` runtimes.

    Raises `Invalid` for a mount that would give the container cards whatever its variables say.
    """
    hidden: dict[str, str] = {}
    # A privileged container has every device of its node, whatever its variables say.
    if is_privileged(container):
        return hidden
    _check_mounts(container, tuple(folder for runtime in runtimes for folder in runtime.mounted_lists))
    for runtime in runtimes:
        if runtime not in asked and runtime.variable and not _already_hides_cards(container, runtime):
            hidden[runtime.variable] = (runtime_class and runtime.no_cards_under_class) or runtime.no_cards[0]
    return hidden


def is_privileged(container: Container) -> bool:
    """Return whether the container is privileged."""
    return container.security_context is not None and bool(container.security_context.privileged)


def mount_paths(container: Container) -> list[str]:
    """Return every path at which the manifest has a file put, as the runtime resolves it: from the root."""
    paths = [mount.mount_path for mount in container.volume_mounts]
    paths += [device.device_path for device in container.volume_devices]
    paths.append(container.termination_message_path)
    return [posixpath.normpath("/" + path.lstrip("/")) for path in paths if path]


def _already_hides_cards(container: Container, runtime: ContainerRuntime) -> bool:
    entries = [variable for variable in container.env if variable.name == runtime.variable]
    return bool(entries) and all(
        entry.value_from is None and entry.value in runtime.no_cards for entry in entries
    )


def _check_mounts(container: Container, folders: tuple[str, ...]) -> None:
    for path in mount_paths(container):
        if path.startswith(folders):
            raise Invalid(
                f"container {container.name} mounts a volume at {path}, "
                "which would give it cards that it was not granted"
            )
