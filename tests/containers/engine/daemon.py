"""A Docker engine with no network, which lasts as long as one command."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.containers.engine.isolation import run_isolated
from tests.containers.engine.programs import debian_files, iptables_environ
from tests.node.harness import cgroups
from tests.node.harness.programs import busybox

_SECONDS = 3600
_PROGRAMS = {
    **{name: name for name in ("docker", "dockerd", "docker-proxy", "containerd", "containerd-shim-runc-v2")},
    "runc": "runc",
    "docker-init": "tini-static",
    "iptables": "xtables-nft-multi",
}


def run_with_engine(
    command: Sequence[object], root: Path, storage: Path, variables: Mapping[str, str] | None = None
) -> int:
    """Runs the command in `root`, a scratch folder. The engine keeps its images in `storage`."""
    environ = {**os.environ, **_furnish(root, storage), **(variables or {})}
    boot = ["unshare", "--cgroup", "sh", Path(__file__).with_name("boot.sh"), *command]
    return run_isolated(boot, root, environ, _SECONDS)


def _furnish(root: Path, storage: Path) -> dict[str, str]:
    """Returns the variables that lead every client to this engine and no other."""
    (root / "bin").mkdir()
    for name, file in _PROGRAMS.items():
        (root / "bin" / name).symlink_to(debian_files(f"usr/*bin/{file}")[0])
    (root / "bin/busybox").symlink_to(busybox())
    (root / "hierarchies").write_text("".join(" ".join(each[:3]) + "\n" for each in cgroups.hierarchies()))
    (root / "containerd.toml").write_text(
        f'version = 2\nroot = "{root}/containerd"\n'
        'disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]\n'
    )
    socket = f"unix://{root}/docker.sock"
    daemon = {
        "hosts": [socket],
        "data-root": str(storage),
        "containerd": "/run/containerd/containerd.sock",
        "deprecated-key-path": str(root / "key.json"),
        # Unknown names are asked of nobody.
        "dns": ["127.0.0.1"],
    }
    (root / "daemon.json").write_text(json.dumps(daemon))
    return iptables_environ() | {
        "PATH": f"{root}/bin:{os.environ['PATH']}",
        "DOCKER_HOST": socket,
        "DOCKER_CONFIG": str(root / "client"),
        # Debian has no buildx.
        "DOCKER_BUILDKIT": "0",
    }
