"""A cluster of two nodes, started inside the namespaces that `python -m tests.cluster` makes."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.cluster.harness import dns, logs
from tests.cluster.harness.control_plane import ControlPlane
from tests.cluster.harness.network import IPV4, bridge
from tests.cluster.harness.node import Node, node_name
from tests.cluster.harness.programs import pinned
from tests.cluster.harness.waiting import PATIENCE_SECONDS, wait_until

# How the launcher names the run's folder, which holds `programs`, `images.tar` and `logs`.
FOLDER_VARIABLE = "CLUSTER_TEST_FOLDER"
_NODE_COUNT = 2


def run_folder():
    return Path(os.environ[FOLDER_VARIABLE])


class Cluster:
    def __init__(self, folder, kubeconfig, nodes, log_folder):
        self.kubeconfig, self.logs = kubeconfig, log_folder
        self.nodes = {node.name: node for node in nodes}
        self.commands = folder / "bin"
        self.commands.mkdir()
        for name in ("kubectl", "helm"):
            (self.commands / name).symlink_to(pinned(name))
        (self.commands / "tonnage").symlink_to(Path(sys.executable).with_name("tonnage"))
        # What leads the three commands to this cluster, and keeps their caches out of the user's home.
        self.variables = {
            "PATH": f"{self.commands}:{os.environ['PATH']}",
            "KUBECONFIG": str(kubeconfig),
            "KUBECACHEDIR": str(folder / "kubectl"),
            **{f"HELM_{kind}_HOME": str(folder / "helm") for kind in ("CACHE", "CONFIG", "DATA")},
        }
        self._folder = folder

    def run_blocking(self, *command, stdin=None, check=True):
        """Runs kubectl, helm or tonnage. `stdin` is sent as JSON."""
        done = subprocess.run(
            [str(word) for word in command],
            input=json.dumps(stdin),
            env=os.environ | self.variables,
            cwd=self._folder,  # Where `tonnage` finds no local stack.
            capture_output=True,
            text=True,
            timeout=3 * PATIENCE_SECONDS,
        )
        if check and done.returncode:
            raise AssertionError(
                f"{' '.join(done.args)} exited {done.returncode}:\n{done.stdout}{done.stderr}"
            )
        return done

    async def run(self, *command, stdin=None, check=True):
        return await asyncio.to_thread(self.run_blocking, *command, stdin=stdin, check=check)

    def describe(self):
        """For the report of a failure."""
        views = (
            "get nodes",
            "get pods -A --output=wide --field-selector=status.phase!=Succeeded",
            "get events -A --field-selector=type=Warning,reason!=Unhealthy --sort-by=lastTimestamp",
        )
        outputs = [self.run_blocking("kubectl", *view.split(), check=False).stdout for view in views]
        return "\n".join("\n".join(output.splitlines()[-60:]) + "\n" for output in outputs)


@contextmanager
def running_cluster(name, network=IPV4):
    """Once DNS answers on both nodes. `name` is that of its folder of logs."""
    folder = Path(tempfile.mkdtemp(prefix="c", dir=run_folder()))
    numbers = range(1, _NODE_COUNT + 1)
    with ExitStack() as stack:
        # In memory, since a disk can take a minute to write and delete the nodes' unpacked images.
        subprocess.run(["mount", "-n", "-t", "tmpfs", "cluster", folder], check=True, timeout=30)
        stack.callback(subprocess.run, ["umount", "-n", "--lazy", folder], check=True, timeout=60)
        (log_folder := folder / "logs").mkdir()
        stack.callback(shutil.copytree, log_folder, run_folder() / "logs" / name)
        stack.enter_context(bridge(network, _NODE_COUNT))
        control_plane = ControlPlane(folder / "control-plane", network)
        stack.enter_context(control_plane.running(map(node_name, numbers), log_folder))
        nodes = [Node(run_folder(), folder, number, network) for number in numbers]
        for node in nodes:
            stack.enter_context(node.running(control_plane, _NODE_COUNT))
        stack.enter_context(logs.collecting(nodes, log_folder))
        cluster = Cluster(folder, control_plane.kubeconfig, nodes, log_folder)
        manifests = {"apiVersion": "v1", "kind": "List", "items": dns.manifests(network)}
        cluster.run_blocking("kubectl", "create", "--filename=-", stdin=manifests)
        wait_until("DNS on every node", lambda: _dns_is_ready(cluster))
        yield cluster


def _dns_is_ready(cluster):
    for node in cluster.nodes.values():
        node.check()
    query = "get daemonset coredns --namespace=kube-system --output=jsonpath={.status.numberReady}"
    return cluster.run_blocking("kubectl", *query.split()).stdout == str(_NODE_COUNT)
