"""Sets a container up for HAMi-core, the library that holds it to its slices.

HAMi-core (`libvgpu.so`) is preloaded into each of the container's processes, where it intercepts CUDA calls.
It reads its limits from variables, and counts the container's use in a cache file on the host.
"""

import re
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from uuid import uuid4

from tonnage.admission.visibility import mount_paths
from tonnage.model.objects import Container
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.vendors.container_runtimes import NVIDIA
from tonnage.vendors.selectors import TRUE
from tonnage_agent.allocation.container_allocation import ContainerAllocation
from tonnage_agent.container import limits
from tonnage_agent.container.device_injection import DeviceInjector
from tonnage_agent.container.setup import ContainerSetup, Mount
from tonnage_agent.errors import Unservable
from tonnage_agent.kubelet.device_ids import Cards

_CACHE = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})_[-a-z0-9]+")
_CACHES, _VARIABLES = "containers", "variables"
_REMOVE_SECONDS = 20
_OPT_OUT = "CUDA_DISABLE_CONTROL"


class HamiCore:
    """HAMi-core's files on the host, and the setup that loads the library into a container.

    Its methods touch the disk, so call them off the event loop.
    """

    def __init__(
        self, settings: AgentSettings, injector: DeviceInjector, core_policy: str = "default"
    ) -> None:
        self._settings = settings
        self._injector = injector
        self._core_policy = core_policy
        self._folder = Path(settings.hook_path) / "vgpu"
        self._library = self._folder / settings.library_file
        self._preloaded = f"{self._folder}/libvgpu.so"  # The library's path in a container.
        self._caches = self._folder / _CACHES
        # Not in the cache folders, to which containers can write.
        self._variables = self._folder / _VARIABLES

    def problem(self) -> str | None:
        """Return why limits that should be enforced cannot be, or None."""
        if self._settings.enforcement == "none" or self._library.is_file():
            return None
        return (
            f"{self._library} is missing, so limits cannot be enforced and only whole cards are served; "
            "install HAMi-core, or set agent.enforcement to none"
        )

    def start(self) -> None:
        """Create the folder of HAMi-core's locks.

        After a reboot, containers restart with no Allocate, and must still be able to take locks.
        """
        if self._settings.enforcement != "none" and not self.problem():
            with suppress(OSError, Unservable):  # The first Allocate reports it.
                _make_writable(Path(self._settings.lock_dir))

    def prepare(self, allocation: ContainerAllocation, cards: Cards) -> ContainerSetup:
        """Return all that the container is given: its cards, and what holds it to its slices of them.

        Raises `Unservable` if the limits cannot be enforced, or if the container's manifest would lift them.
        """
        _check_names_no_card(allocation.container)
        devices, limited = self._injector.setup(allocation.cards), self._limit(allocation, cards)
        return replace(devices, env=devices.env | limited.env, mounts=devices.mounts + limited.mounts)

    def _limit(self, allocation: ContainerAllocation, cards: Cards) -> ContainerSetup:
        """Return the variables and mounts that enforce the container's slices."""
        env = limits.environment(allocation, cards, self._settings)
        problem, whole = self.problem(), _has_whole_cards(allocation, cards)
        if problem and not whole:
            raise Unservable(problem)
        if problem or self._settings.enforcement == "none":
            limits.final_environment(allocation, env, self._core_policy)
            return ContainerSetup(env, [])
        env |= {limits.CACHE: f"{self._folder}/{uuid4()}.cache", limits.LIBRARY: self._preloaded}
        final = limits.final_environment(allocation, env, self._core_policy)
        opted_out = {entry.name: entry.value for entry in allocation.container.env}.get(_OPT_OUT) in TRUE
        try:
            mounts = self._mounts(allocation, final, preload=not (opted_out and whole))
        except OSError as error:
            raise Unservable(f"HAMi-core's files cannot be prepared: {error}") from error
        if not whole:
            _check_mounts(allocation.container, mounts)
        return ContainerSetup(env, mounts)

    def files(self) -> dict[Path, str]:
        """Return each container's cache folder and file of variables, with its pod's UID."""
        paths = [*self._caches.glob("*"), *self._variables.glob("*")]
        return {path: match[1] for path in paths if (match := _CACHE.fullmatch(path.name))}

    @staticmethod
    def remove(folders: Iterable[Path]) -> list[str]:
        """Remove the folders, and return the errors, so that one stuck folder does not keep the others."""
        errors = []
        for folder in folders:
            # A container can nest folders deeper than shutil.rmtree can follow.
            done = subprocess.run(
                ["rm", "-rf", "--", folder],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_REMOVE_SECONDS,
            )
            if done.returncode:
                errors.append(done.stderr[:300])
        return errors

    def _current_version(self) -> Path:
        """Return the file that the library's name links to, so that a restarted container keeps its version.

        Another version may not understand the cache that the container has left.
        """
        return self._folder / self._library.readlink() if self._library.is_symlink() else self._library

    def _mounts(
        self, allocation: ContainerAllocation, env: Mapping[str, str], *, preload: bool
    ) -> list[Mount]:
        """Create the container's files on the host, and return their mounts."""
        name = f"{allocation.pod.metadata.uid}_{allocation.ask.name}"
        if not _CACHE.fullmatch(name):
            raise Unservable(f"{name!r} cannot name a cache folder")
        cache, locks = self._caches / name, Path(self._settings.lock_dir)
        for folder in (cache, locks):
            _make_writable(folder)
        # HAMi-core sets the variables in /overrideEnv, so an image's own file must be hidden.
        self._variables.mkdir(exist_ok=True)
        _write_readable(self._variables / name, "".join(f"{key}={value}\n" for key, value in env.items()))
        mounts = [
            Mount(self._preloaded, self._current_version()),
            Mount(str(self._folder), cache, read_only=False),
            Mount("/tmp/vgpulock", locks, read_only=False),
            Mount("/overrideEnv", self._variables / name),
        ]
        if (cache_home := Path(env[limits.CACHE]).parent) != self._folder:
            mounts.append(Mount(str(cache_home), cache, read_only=False))
        if preload:
            listing = self._folder / "ld.so.preload"
            if not listing.is_file() or self._preloaded not in listing.read_text(errors="replace").split():
                _write_readable(listing, f"{self._preloaded}\n")
            mounts.append(Mount("/etc/ld.so.preload", listing))
        if (self._folder / "license").exists():
            mounts.append(Mount("/tmp/license", self._folder / "license"))
            mounts.append(Mount("/usr/bin/vgpuvalidator", self._folder / "vgpuvalidator"))
        return mounts


def cache_folders(hook_path: Path) -> list[tuple[Path, Path]]:
    """Return each container's cache folder, with the path of its file of variables, which may not exist."""
    home = hook_path / "vgpu"
    folders = (path for path in (home / _CACHES).glob("*") if _CACHE.fullmatch(path.name))
    return [(path, home / _VARIABLES / path.name) for path in folders if not path.is_symlink()]


def _has_whole_cards(allocation: ContainerAllocation, cards: Cards) -> bool:
    """Return whether the container has all memory and cores of its cards, so that it needs no limit.

    Every slice takes some memory, so such a container shares its cards with no other.
    """
    all_memory = all(grant.memory >= cards[grant.card].memory for grant in allocation.grants)
    return all_memory and not limits.cores_capped(allocation)


def _check_names_no_card(container: Container) -> None:
    """Raise `Unservable` for a mount that NVIDIA's runtime may read as the name of a card.

    The runtime may do so whichever way the agent itself names the cards.
    """
    for path in mount_paths(container):
        if path.startswith(NVIDIA.mounted_lists):
            raise Unservable(f"container {container.name} mounts {path}, which could give it other cards")


def _check_mounts(container: Container, ours: Iterable[Mount]) -> None:
    """Raise `Unservable` if one of the container's own mounts would hide one of `ours`.

    A manifest's mount goes on top of a plugin's at the same path. One at a parent path goes below.
    """
    for cleaned in map(PurePosixPath, mount_paths(container)):
        if any(cleaned.is_relative_to(mount.container_path) for mount in ours):
            raise Unservable(
                f"container {container.name} mounts {cleaned}, which would hide HAMi-core's files"
            )


def _write_readable(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o644)


def _make_writable(folder: Path) -> None:
    """Create a folder that a container of any user can write to."""
    folder.mkdir(parents=True, exist_ok=True)
    # The lock folder is in /tmp by default, where anyone could have left a link.
    if folder.is_symlink():
        raise Unservable(f"{folder} is a symbolic link")
    folder.chmod(0o777)
