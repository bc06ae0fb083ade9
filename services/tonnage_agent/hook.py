"""HAMi-core's files on the host, and the environment and mounts that hold a container to its slices."""

import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from tonnage.runtime.agent_settings import AgentSettings
from tonnage.vendors.nvidia import PLUGIN_ENV
from tonnage.vendors.selectors import TRUE
from tonnage_agent.errors import Unservable
from tonnage_agent.replicas import Cards
from tonnage_agent.turns import Turn

_CACHE = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})_[-a-z0-9]+")
_REMOVE_SECONDS = 20


@dataclass(frozen=True, slots=True)
class Mount:
    container_path: str
    host_path: Path
    read_only: bool = True


@dataclass(frozen=True, slots=True)
class Setup:
    env: dict[str, str]
    mounts: list[Mount]


def environment(turn: Turn, settings: AgentSettings) -> dict[str, str]:
    env = {
        "NVIDIA_VISIBLE_DEVICES": ",".join(turn.cards),
        **{f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{grant.memory}m" for i, grant in enumerate(turn.grants)},
        "CUDA_DEVICE_SM_LIMIT": str(turn.grants[0].cores),
    }
    if settings.device_memory_scaling > 1:
        env["CUDA_OVERSUBSCRIBE"] = "true"
    if settings.lib_cuda_log_level is not None:
        env["LIBCUDA_LOG_LEVEL"] = str(settings.lib_cuda_log_level)
    if settings.disable_core_limit:
        env["GPU_CORE_UTILIZATION_POLICY"] = "disable"
    return env


class Hook:
    """Its methods touch the disk, so they are called off the event loop."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._folder = Path(settings.hook_path) / "vgpu"
        self._library = self._folder / settings.library_file
        self._caches = self._folder / "containers"

    def problem(self) -> str | None:
        """Why limits that should be enforced cannot be."""
        if self._settings.enforcement == "none" or self._library.is_file():
            return None
        return (
            f"{self._library} is missing, so limits cannot be enforced and only whole cards are served; "
            "install HAMi-core, or set agent.enforcement to none"
        )

    def start(self) -> None:
        """After a reboot, containers restart with no Allocate, and must still be able to take locks."""
        if self._settings.enforcement != "none" and not self.problem():
            with suppress(OSError, Unservable):  # The first Allocate reports it.
                _make_writable(Path(self._settings.lock_dir))

    def prepare(self, turn: Turn, cards: Cards) -> Setup:
        env = environment(turn, self._settings)
        for variable in turn.pod.spec.all_containers[turn.ask.container].env:
            if variable.name.startswith(PLUGIN_ENV):
                raise Unservable(
                    f"container {turn.ask.name} sets {variable.name}, which would override its slice"
                )
        problem = self.problem()
        # Every slice takes some memory, so one that takes it all has the card to itself.
        if problem and any(grant.memory < cards[grant.card].memory for grant in turn.grants):
            raise Unservable(problem)
        if problem or self._settings.enforcement == "none":
            return Setup(env, [])
        env["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = f"{self._folder}/{uuid4()}.cache"
        try:
            return Setup(env, self._mounts(turn))
        except OSError as error:
            raise Unservable(f"HAMi-core's files cannot be prepared: {error}") from error

    def caches(self) -> dict[Path, str]:
        """Each container's folder, with its pod's UID."""
        return {path: match[1] for path in self._caches.glob("*") if (match := _CACHE.fullmatch(path.name))}

    @staticmethod
    def remove(folders: Iterable[Path]) -> list[str]:
        """Returns what went wrong, so that one stuck folder does not keep the others."""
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

    def _mounts(self, turn: Turn) -> list[Mount]:
        name = f"{turn.pod.metadata.uid}_{turn.ask.name}"
        if not _CACHE.fullmatch(name):
            raise Unservable(f"{name!r} cannot name a cache folder")
        cache, locks = self._caches / name, Path(self._settings.lock_dir)
        for folder in (cache, locks):
            _make_writable(folder)
        library = f"{self._folder}/libvgpu.so"
        mounts = [
            Mount(library, self._library),
            Mount(str(self._folder), cache, read_only=False),
            Mount("/tmp/vgpulock", locks, read_only=False),
        ]
        env = turn.pod.spec.all_containers[turn.ask.container].env
        if {var.name: var.value for var in env}.get("CUDA_DISABLE_CONTROL") not in TRUE:
            preload = self._folder / "ld.so.preload"
            if not preload.is_file() or library not in preload.read_text(errors="replace").split():
                preload.write_text(f"{library}\n")
                preload.chmod(0o644)
            mounts.append(Mount("/etc/ld.so.preload", preload))
        if (self._folder / "license").exists():
            mounts.append(Mount("/tmp/license", self._folder / "license"))
            mounts.append(Mount("/usr/bin/vgpuvalidator", self._folder / "vgpuvalidator"))
        return mounts


def _make_writable(folder: Path) -> None:
    """For a container of any user."""
    folder.mkdir(parents=True, exist_ok=True)
    # The lock folder is in /tmp by default, where anyone could have left a link.
    if folder.is_symlink():
        raise Unservable(f"{folder} is a symbolic link")
    folder.chmod(0o777)
