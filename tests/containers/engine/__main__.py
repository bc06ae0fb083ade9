"""Runs the live tests on an engine in namespaces of its own, with no network. Arguments go to pytest."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.containers.engine import images
from tests.containers.engine.programs import COMPOSE, debian_files
from tests.containers.support import ROOT, WITHOUT
from tests.node.harness import cgroups
from tests.node.harness.programs import busybox
from tonnage_cli.errors import CommandError
from tonnage_cli.stack import programs

_SECONDS = 3600
_JOIN = 'for cgroup in $0; do echo $$ > "$cgroup/cgroup.procs"; done; exec "$@"'
_UNSHARE = (
    "unshare --net --mount --propagation private --pid --fork --kill-child --mount-proc --cgroup --uts --ipc"
)
_PROGRAMS = {
    **{name: name for name in ("docker", "dockerd", "docker-proxy", "containerd", "containerd-shim-runc-v2")},
    "runc": "runc",
    "docker-init": "tini-static",
    "iptables": "xtables-nft-multi",
}


def _furnish(root: Path) -> dict[str, str]:
    """Returns the variables that lead every client to this engine and no other."""
    for folder in ("bin", "client/cli-plugins"):
        (root / folder).mkdir(parents=True)
    for name, file in _PROGRAMS.items():
        (root / "bin" / name).symlink_to(debian_files(f"usr/*bin/{file}")[0])
    (root / "bin/busybox").symlink_to(busybox())
    (root / "client/cli-plugins/docker-compose").symlink_to(
        programs.installed(COMPOSE) / "bin/docker-compose"
    )
    (root / "hierarchies").write_text("".join(" ".join(each[:3]) + "\n" for each in cgroups.hierarchies()))
    (root / "containerd.toml").write_text(
        f'version = 2\nroot = "{root}/containerd"\n'
        'disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]\n'
    )
    socket = f"unix://{root}/docker.sock"
    daemon = {
        "hosts": [socket],
        "data-root": str(root / "docker"),
        "containerd": "/run/containerd/containerd.sock",
        "deprecated-key-path": str(root / "key.json"),
        # Unknown names are asked of nobody.
        "dns": ["127.0.0.1"],
    }
    (root / "daemon.json").write_text(json.dumps(daemon))
    return {
        "PATH": f"{root}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, debian_files("usr/lib/*-linux-gnu"))),
        "XTABLES_LIBDIR": str(debian_files("usr/lib/*/xtables")[0]),
        "DOCKER_HOST": socket,
        "DOCKER_CONFIG": str(root / "client"),
        # Debian has no buildx.
        "DOCKER_BUILDKIT": "0",
        WITHOUT: "grafana",
    }


def main() -> int:
    if os.geteuid():
        raise CommandError("it needs root, to run an engine in namespaces of its own")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="tonnage-engine-") as folder:
        root = Path(folder)
        environ = os.environ | _furnish(root) | images.write_all(root)
        pytest = [sys.executable, "-m", "pytest", str(ROOT / "tests/containers/live"), *sys.argv[1:]]
        inside = ["sh", "-ec", '. ./import.sh; cd "$0"; exec "$@"', str(ROOT), *pytest]
        boot = ["sh", str(Path(__file__).with_name("boot.sh")), *inside]
        with cgroups.child_cgroups() as children:
            command = ["sh", "-ec", _JOIN, " ".join(map(str, children)), *_UNSHARE.split(), *boot]
            # When interrupted, this kills `unshare`, and with it every process and mount inside.
            return subprocess.call(command, cwd=root, env=environ, timeout=_SECONDS)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CommandError as error:
        sys.exit(f"test-containers-isolated: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
