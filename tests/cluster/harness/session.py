"""A cluster for a developer: it runs one command, or stays up until it is interrupted."""

import os
import shlex
import signal
import subprocess
import sys

import yaml

from tests.cluster.harness import chart, images
from tests.cluster.harness.cluster import run_folder, running_cluster
from tests.cluster.harness.network import IPV4, IPV6
from tests.containers.engine.isolation import TARGET

_ENTER = """\
#!/bin/sh
exec nsenter --target {target} --net --mount --pid=/proc/{target}/ns/pid_for_children \\
    --wd="$PWD" env {variables} "$@"
"""
_INTRODUCTION = """\
The cluster is ready, and Ctrl-C ends it. From another terminal:
  {enter} install-current
  {enter} kubectl get pods --all-namespaces
  {enter} bash"""


def main(family, *command):
    folder = run_folder()
    with running_cluster("session", {"ipv4": IPV4, "ipv6": IPV6}[family]) as cluster:
        (values := folder / "values.yaml").write_text(yaml.safe_dump(chart.VALUES))
        for name, released in {"install-current": False, "install-released": True}.items():
            helm = shlex.join(["helm", *chart.helm_arguments(released), f"--values={values}"])
            _write_script(cluster.commands / name, f'#!/bin/sh\nexec {helm} "$@"\n')
        variables = cluster.variables | {"WORKLOAD_IMAGE": images.WORKLOAD, "LOGS": str(cluster.logs)}
        assignments = shlex.join(f"{name}={value}" for name, value in variables.items())
        _write_script(folder / "enter", _ENTER.format(target=os.environ[TARGET], variables=assignments))
        if command:
            return subprocess.call(command, env=os.environ | variables)
        print(_INTRODUCTION.format(enter=folder / "enter"), flush=True)
        return signal.pause()


def _write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
