"""The images on the cluster's nodes: Tonnage's two, built from their Dockerfiles, and stand-ins for the rest.

A stand-in has the name that the chart asks for by default, so the chart is installed with its own values.
"""

import fcntl
import hashlib
import inspect
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.cluster.harness.programs import KUBERNETES, pinned
from tests.containers.engine import images as engine_images
from tests.containers.engine.daemon import run_with_engine
from tests.containers.engine.images import Shelf, write_base
from tests.containers.engine.programs import Wheels
from tests.containers.support import PROJECT, ROOT
from tests.node.harness.image import IDLE
from tests.node.harness.programs import busybox
from tests.support.release import COMMIT, released_source
from tonnage_cli.errors import CommandError
from tonnage_cli.stack import programs

CURRENT = f"tonnage:{PROJECT['project']['version']}"
RELEASED_TAG = COMMIT
WORKLOAD = "tonnage.invalid/workload:1"
COREDNS = "tonnage.invalid/coredns:1"
_BASE = "tonnage.invalid/base:1"
# Any small library will do for HAMi-core: the tests only look for it in a process's memory map.
_LIBRARY = Path(f"/lib/{sysconfig.get_config_var('MULTIARCH')}/libz.so.1")


def build(archive):
    """Writes every image into one archive. Layers that have not changed come from the cache."""
    stand_ins = _stand_in_names()
    storage = programs.installed(_Storage())
    builds = {f"tonnage:{RELEASED_TAG}": released_source(), CURRENT: ROOT}
    print("Building the images", file=sys.stderr)
    with (storage / "lock").open("w") as lock, tempfile.TemporaryDirectory(prefix="tonnage-build-") as folder:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Only one engine at a time can use the storage.
        script = [
            *(f"{_build_command(*each)} & build{n}=$!" for n, each in enumerate(builds.items())),
            *(f"wait $build{n}" for n in range(len(builds))),
            shlex.join(["docker", "save", f"--output={archive}", *builds, *stand_ins]),
            "docker system prune --force --filter until=1h",
        ]
        _run_script("\n".join(script), Path(folder), storage)


def _build_command(name, source):
    """The first stage gets a name too, so that pruning spares its layers."""
    build = [
        "docker",
        "build",
        "--network=none",
        "--force-rm",
        f"--build-arg=BASE_IMAGE={_BASE}",
        str(source),
    ]
    stages = (["--target=build", f"--tag={name}-build"], [f"--tag={name}"])
    return " && ".join(shlex.join(build + stage) for stage in stages)


def _run_script(script, folder, storage):
    if run_with_engine(["sh", "-ec", f"exec > output.log 2>&1\n{script}"], folder, storage / "docker"):
        output = folder / "output.log"
        lines = output.read_text().splitlines()[-30:] if output.exists() else []
        raise CommandError("\n".join(["the images could not be built", *lines]))


@dataclass(frozen=True)
class _Storage:
    """An engine's storage that starts with the base image and the stand-ins, and gains built layers."""

    @property
    def label(self):
        writers = (engine_images, _write_stand_ins, _add_shell, _add_go_program)
        recipes = [inspect.getsource(each) for each in writers]
        inputs = [str(pinned(name)) for name in ("kube-scheduler", "nats-server", "coredns")]
        inputs += [wheels.label for wheels in all_wheels()] + _stand_in_names()
        return f"cluster-images-{hashlib.sha256(repr([recipes, inputs]).encode()).hexdigest()[:12]}"

    def install(self, prefix):
        with tempfile.TemporaryDirectory(prefix="tonnage-build-") as folder:
            shelf = Shelf(Path(folder))
            write_base(shelf, [programs.installed(wheels) for wheels in all_wheels()], _BASE)
            _write_stand_ins(shelf)
            _run_script(". ./import.sh", Path(folder), prefix)


def all_wheels():
    return [Wheels(released_source()), Wheels(ROOT)]


def _defaults(source):
    """The images that a tree's chart names, other than Tonnage's."""
    values = yaml.safe_load((source / "charts/tonnage/values.yaml").read_text())
    return {
        "KUBE_SCHEDULER": f"{values['kubeScheduler']['image']['repository']}:v{KUBERNETES.version}",
        "NATS": values["nats"]["image"],
        "HAMI": values["agent"]["hamiCore"]["image"],
    }


def _stand_in_names():
    return sorted({WORKLOAD, COREDNS, *_defaults(ROOT).values(), *_defaults(released_source()).values()})


def _write_stand_ins(shelf):
    # As in every CUDA image, the variable would show all cards to a container that the plugin passed over.
    idle = f'CMD ["sh", "-c", "{IDLE}"]'
    with shelf.image("WORKLOAD", "ENV NVIDIA_VISIBLE_DEVICES=all", idle, name=WORKLOAD) as image:
        _add_shell(image)
        # Unlike busybox it is linked dynamically, so it obeys /etc/ld.so.preload.
        image.program("usr/local/bin/dynamic-cat", Path(shutil.which("cat")))
    with shelf.image("COREDNS", 'ENTRYPOINT ["coredns"]', name=COREDNS) as image:
        _add_go_program(image, "coredns")
    charts = {pair for source in (released_source(), ROOT) for pair in _defaults(source).items()}
    for number, (kind, name) in enumerate(sorted(charts)):
        with shelf.image(f"{kind}_{number}", name=name) as image:
            if kind == "KUBE_SCHEDULER":
                _add_go_program(image, "kube-scheduler")
            elif kind == "NATS":
                _add_go_program(image, "nats-server")
                _add_shell(image)
            else:
                _add_shell(image)
                image.file(f"k8s-vgpu/lib/nvidia/libvgpu.so.{name.rpartition(':')[2]}", _LIBRARY.read_bytes())


def _add_shell(image):
    image.program("bin/busybox", busybox())
    for applet in subprocess.check_output([busybox(), "--list"], text=True).split():
        if applet != "busybox":
            image.link(f"bin/{applet}", Path("busybox"))


def _add_go_program(image, name):
    image.program(f"usr/local/bin/{name}", pinned(name))
    # conda-forge's builds name a loader, though they need no library.
    image.libraries([Path(shutil.which("cat"))])
