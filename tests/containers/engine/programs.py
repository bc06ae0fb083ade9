"""The engine's programs and the image's wheels, kept in the user's cache: the machine gains no package."""

import hashlib
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.containers.support import PROJECT, ROOT
from tests.node.harness.programs import DebianPackage
from tonnage_cli.stack import programs

_DEBIAN = (
    *("docker.io", "containerd", "runc", "tini", "iptables", "libip4tc2", "libip6tc2", "libxtables12"),
    *("libnftnl11", "libmnl0", "libnetfilter-conntrack3", "libnfnetlink0"),
)
COMPOSE = programs.CondaPackage("docker-compose", "5.5.1")
PROMETHEUS = programs.CondaPackage("prometheus", "2.34.0")


@dataclass(frozen=True)
class Wheels:
    """What the Dockerfile installs, since the build has no network."""

    @property
    def label(self) -> str:
        pins = (ROOT / "requirements.txt").read_bytes() + sys.version.encode()
        return f"wheels-{hashlib.sha256(pins).hexdigest()[:12]}"

    def install(self, prefix: Path) -> None:
        wanted = [*PROJECT["project"]["dependencies"], *PROJECT["build-system"]["requires"]]
        download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={prefix}"]
        pinned = f"--constraint={ROOT / 'requirements.txt'}"
        subprocess.run([*download, pinned, *wanted], check=True, timeout=programs.INSTALL_SECONDS)


def debian_files(pattern: str) -> list[Path]:
    return [path for name in _DEBIAN for path in programs.installed(DebianPackage(name)).glob(pattern)]
