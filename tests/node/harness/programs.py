"""The node's programs. Missing ones are unpacked into the user's cache, so the machine gains no package."""

import platform
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tonnage_cli.errors import CommandError
from tonnage_cli.stack import control, programs


@dataclass(frozen=True)
class DebianPackage:
    name: str
    # A Debian release to take it from, in place of the machine's own.
    release: str = ""

    @property
    def label(self):
        return "-".join(filter(None, ("debian", self.release, self.name)))

    def install(self, prefix):
        with tempfile.TemporaryDirectory(dir=prefix) as scratch:
            if self.release:
                self._download_afresh(scratch, *self._other_release(scratch))
            else:
                try:
                    self._run(scratch, "apt-get", "download", self.name)
                except CommandError:
                    self._download_afresh(scratch)
            self._run(scratch, "dpkg", "-x", next(Path(scratch).glob("*.deb")), prefix)

    def _download_afresh(self, scratch, *options):
        """With package lists of its own. The machine's may be stale, and are not ours to replace."""
        Path(scratch, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}/lists", "-o", f"Dir::Cache={scratch}", *options]
        self._run(scratch, *apt, "update")
        self._run(scratch, *apt, "download", self.name)

    def _other_release(self, scratch):
        """apt's options for reading that release from the mirror that the machine uses."""
        query = "indextargets", "--no-release-info", "--format", "$(REPO_URI)", f"Release: {_codename()}"
        mirror = self._run(scratch, "apt-get", *query).split()[0]
        (sources := Path(scratch, "sources.list")).write_text(f"deb {mirror} {self.release} main\n")
        return "-o", f"Dir::Etc::SourceList={sources}", "-o", "Dir::Etc::SourceParts=/dev/null"

    def _run(self, folder, *command):
        if not shutil.which(command[0]):
            raise CommandError(f"cannot fetch Debian's {self.name} without {command[0]}")
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, timeout=programs.INSTALL_SECONDS
        )
        if done.returncode:
            raise CommandError(f"cannot fetch Debian's {self.name}: {done.stderr.strip()}")
        return done.stdout


def _codename():
    return platform.freedesktop_os_release().get("VERSION_CODENAME")


# Debian 12's containerd is from before CDI. Debian 13's runs there too.
_CONTAINERD = DebianPackage("containerd", "trixie" if _codename() == "bookworm" else "")
_SOURCES = {
    "containerd": (_CONTAINERD, "usr/bin"),
    "containerd-shim-runc-v2": (_CONTAINERD, "usr/bin"),
    "ctr": (_CONTAINERD, "usr/bin"),
    "runc": (DebianPackage("runc"), "usr/sbin"),
    "kubelet": (programs.SOURCES["kube-apiserver"], "bin"),
}


def node_programs():
    """By name: the program on PATH or, failing that, the cache's copy."""
    return {
        name: Path(shutil.which(name) or programs.installed(source) / folder / name).absolute()
        for name, (source, folder) in _SOURCES.items()
    }


def busybox():
    """Never the one on PATH, which may need libraries that the image lacks."""
    return next(programs.installed(DebianPackage("busybox-static")).glob("**/bin/busybox"))


def install_all():
    for name in control.PROGRAMS:
        programs.find(name)
    node_programs()
    busybox()
