"""Stand-ins for the official images, made from local programs.

Each keeps what the compose file must allow for: the original's user, entry point and file capabilities.
Only the two with Python have a shell.
"""

import io
import re
import shlex
import shutil
import struct
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.containers.engine.programs import PROMETHEUS, Wheels
from tests.node.harness.programs import busybox
from tonnage_cli.stack import programs

# cap_net_bind_service=+ep
_BINDS_LOW_PORTS = struct.pack("<5I", 0x02000001, 1 << 10, 0, 0, 0).decode("utf-8", "surrogateescape")
# What a manylinux wheel may take for granted.
_WHEEL_LIBRARIES = ("stdc++.so.6", "gcc_s.so.1", "dl.so.2", "pthread.so.0", "rt.so.1", "util.so.1", "z.so.1")
# Parts of Python's folder that no image needs.
_NOT_STANDARD = re.compile(r"site-packages|test|idlelib|config-3\..*|.*\.opt-[12]\.pyc")
_NOBODY = 65534


class Image:
    def __init__(self, archive: tarfile.TarFile) -> None:
        self._archive = archive
        self._added: set[str] = set()
        self.folder("tmp", mode=0o1777)

    def folder(self, name: str, *, mode: int = 0o755, owner: int = 0) -> None:
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode, entry.uid, entry.gid = tarfile.DIRTYPE, mode, owner, owner
        self._archive.addfile(entry)

    def file(self, name: str, content: bytes, capability: str = "") -> None:
        entry = tarfile.TarInfo(name.lstrip("/"))
        entry.size, entry.mode = len(content), 0o755
        entry.pax_headers = {"SCHILY.xattr.security.capability": capability} if capability else {}
        self._archive.addfile(entry, io.BytesIO(content))

    def link(self, name: str, target: Path) -> None:
        entry = tarfile.TarInfo(name)
        entry.type, entry.linkname = tarfile.SYMTYPE, str(target)
        self._archive.addfile(entry)

    def tree(self, source: Path, name: str) -> None:
        self._archive.add(
            source, name, filter=lambda e: None if _NOT_STANDARD.fullmatch(Path(e.name).name) else e
        )

    def program(self, name: str, source: Path, capability: str = "") -> None:
        self.file(name, source.read_bytes(), capability)
        self.libraries([source])

    def libraries(self, users: Iterable[Path]) -> None:
        listing = subprocess.run(["ldd", *users], capture_output=True, text=True, timeout=60).stdout
        self.copies(re.findall(r"(/\S+) \(0x", listing))

    def copies(self, paths: Iterable[str]) -> None:
        for path in set(paths) - self._added:
            self.file(path, Path(path).read_bytes())
            self._added.add(path)


class Shelf:
    """Archives in a folder, and the script that imports them."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.names: dict[str, str] = {}

    @contextmanager
    def image(self, variable: str, *instructions: str, name: str = "") -> Iterator[Image]:
        name = self.names[variable] = name or f"tonnage.invalid/{variable.lower()}:1"
        with tarfile.open(self._root / variable, "w") as archive:
            yield Image(archive)
        changes = [f"--change={each}" for each in ("ENV PATH=/usr/local/bin:/bin", *instructions)]
        with (self._root / "import.sh").open("a") as script:
            print(shlex.join(["docker", "import", *changes, variable, name]), "> /dev/null", file=script)


def write_all(root: Path) -> dict[str, str]:
    """Returns the variables that make compose use them."""
    shelf = Shelf(root)
    # The original's entry point, which is left out here, would swallow the program's own flags.
    runner = 'ENTRYPOINT ["/go-runner"]'
    for name in ("kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        with shelf.image(f"{name.upper().replace('-', '_')}_IMAGE", runner) as image:
            capability = _BINDS_LOW_PORTS if name == "kube-apiserver" else ""
            image.program(f"usr/local/bin/{name}", programs.find(name), capability)
            # conda-forge's builds name a loader, though they need no library.
            image.libraries([Path(sys.executable)])
    with shelf.image("ETCD_IMAGE") as image:
        image.program("usr/local/bin/etcd", programs.find("etcd"))
    with shelf.image("NATS_SERVER_IMAGE", 'ENTRYPOINT ["/nats-server"]') as image:
        image.program("nats-server", programs.find("nats-server"))
    with shelf.image("NATS_CLI_IMAGE", 'ENTRYPOINT ["/entrypoint.sh"]') as image:
        image.program("usr/local/bin/nats", programs.find("nats"))
    with shelf.image("PROMETHEUS_IMAGE", 'ENTRYPOINT ["/bin/prometheus"]', f"USER {_NOBODY}") as image:
        image.program("bin/prometheus", programs.installed(PROMETHEUS) / "bin/prometheus")
        image.folder("prometheus", owner=_NOBODY)
    write_base(shelf, [programs.installed(Wheels())])
    with shelf.image("JAEGER_IMAGE", 'ENTRYPOINT ["python3", "/viewer.py"]', "USER 10001") as image:
        _add_python(image)
        image.file("viewer.py", Path(__file__).with_name("viewer.py").read_bytes())
    return shelf.names


def write_base(shelf: Shelf, wheel_folders: Iterable[Path], name: str = "") -> None:
    """What the Dockerfile builds on: Python, and a pip that finds these wheels."""
    with shelf.image("BASE_IMAGE", "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels", name=name) as image:
        _add_python(image)
        wheels = {wheel.name: wheel for folder in wheel_folders for wheel in folder.glob("*.whl")}
        for file, wheel in wheels.items():
            image.file(f"wheels/{file}", wheel.read_bytes())


def _add_python(image: Image) -> None:
    """This interpreter, at its own paths."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    image.program("bin/sh", busybox())
    image.program("bin/rm", Path(shutil.which("rm")))  # The agent runs it.
    image.program(str(python), python)
    image.link("usr/local/bin/python3", python)
    image.tree(library, str(library))
    image.libraries(library.glob("lib-dynload/*.so"))
    image.copies(f"/lib/{sysconfig.get_config_var('MULTIARCH')}/lib{name}" for name in _WHEEL_LIBRARIES)
    image.file("etc/passwd", b"root:x:0:0::/root:/bin/sh\n")
