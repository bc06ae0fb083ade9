"""The engine's programs and the image's wheels, kept in the user's cache: the machine gains no package."""

import hashlib
import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.containers.support import ROOT
from tests.node.harness.programs import DebianPackage
from tonnage_cli.stack import programs

DEBIAN_PACKAGES = (
    *("docker.io", "containerd", "runc", "tini", "iptables", "libip4tc2", "libip6tc2", "libxtables12"),
    *("libnftnl11", "libmnl0", "libnetfilter-conntrack3", "libnfnetlink0"),
)
COMPOSE = programs.CondaPackage("docker-compose", "5.5.1")
PROMETHEUS = programs.CondaPackage("prometheus", "2.34.0")


@dataclass(frozen=True)
class Wheels:
    """What the Dockerfile of a source tree installs, since the build has no network."""

    source: Path = ROOT

    @property
    def label(self) -> str:
        pins = (self.source / "requirements.txt").read_bytes() + sys.version.encode()
        return f"wheels-{hashlib.sha256(pins).hexdigest()[:12]}"

    def install(self, prefix: Path) -> None:
        project = tomllib.loads((self.source / "pyproject.toml").read_text())
        wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
        download = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={prefix}"]
        pinned = f"--constraint={self.source / 'requirements.txt'}"
        subprocess.run([*download, pinned, *wanted], check=True, timeout=programs.INSTALL_SECONDS)


def debian_files(pattern: str) -> list[Path]:
    return [
        path for name in DEBIAN_PACKAGES for path in programs.installed(DebianPackage(name)).glob(pattern)
    ]


def iptables_environ() -> dict[str, str]:
    """Leads the cache's iptables to its libraries."""
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, debian_files("usr/lib/*-linux-gnu"))),
        "XTABLES_LIBDIR": str(debian_files("usr/lib/*/xtables")[0]),
    }
