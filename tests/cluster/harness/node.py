"""A node: a kubelet, containerd, kube-proxy and a pod network, in namespaces and cgroups of its own."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.cluster.harness import images
from tests.cluster.harness.network import BRIDGE, ip
from tests.node.harness import cgroups, machine
from tonnage_cli.simulation.nodes import card_id

CARD_MEMORY = 16000
# One card on NUMA node 0, which the kubelet prefers while it has a free slot, and two on NUMA node 1.
NUMA_OF_CARDS = (0, 1, 1)
# In a folder that the agent mounts.
INVENTORY_FILE = "/usr/local/vgpu/cards.yaml"
# Where node.sh shows the run's folder to the node.
_MOUNT = Path("/mnt")


class Node:
    def __init__(self, run_folder, folder, number, network):
        self.name = node_name(number)
        self.root = folder / self.name
        self.address = network.machine(number)
        self.cards = [card_id(self.name, index) for index in range(len(NUMA_OF_CARDS))]
        self._run_folder, self._number, self._network = run_folder, number, network

    @contextmanager
    def running(self, control_plane, node_count):
        self._furnish(control_plane, node_count)
        flags = ["--config=kubelet.yaml", "--kubeconfig=kubelet.kubeconfig", f"--node-ip={self.address}"]
        flags += [f"--hostname-override={self.name}", "--node-labels=gpu=on"]
        unshare = ["unshare", "--net", "--mount", "sh", Path(__file__).with_name("node.sh"), *flags]
        environ = {
            "PATH": f"{self._run_folder}/programs/bin:{os.environ['PATH']}",
            "RUN_FOLDER": str(self._run_folder),
            "NODE": self.name,
            "BRIDGE": BRIDGE,
            "ADDRESS": self._network.interface(self._number),
        }
        command = ["sh", "-ec", machine.JOIN, os.pathsep.join(self._make_cgroups()), *unshare]
        with (
            (self.root / "log/boot.log").open("w") as log,
            subprocess.Popen(
                command, cwd=self.root, env=environ, stdin=subprocess.PIPE, stdout=log, stderr=log
            ) as self._process,
        ):
            try:
                yield self
            finally:
                # The next cluster's node has the same name, and the kernel is slow to drop a dead one's link.
                if self._process.poll() is None:
                    ip("link", "delete", self.name)
                self._process.kill()

    def check(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.name} ended: {(self.root / 'log/boot.log').read_text()}")

    @contextmanager
    def lost(self):
        """While it lasts, nothing reaches the node or leaves it, and no connection is told so."""
        ip("link", "set", self.name, "down")
        try:
            yield
        finally:
            ip("link", "set", self.name, "up")

    def in_network(self, *command):
        """The command line that runs `command` in the node's network namespace."""
        return ["nsenter", f"--target={self._process.pid}", "--net", *map(str, command)]

    def signal_container(self, container_id, signal):
        """`signal` is a name such as KILL. It goes to the container's first process."""
        ctr = [self._run_folder / "programs/bin/ctr", f"--address={self.root}/run/containerd/containerd.sock"]
        kill = ["--namespace=k8s.io", "tasks", "kill", f"--signal={signal}", container_id.partition("://")[2]]
        subprocess.run([*ctr, *kill], check=True, timeout=60)

    def _make_cgroups(self):
        """Below the run's own, which are removed with all that they hold."""
        for parent in map(Path, os.environ[cgroups.VARIABLE].split(os.pathsep)):
            if (parent / "cpuset.cpus").exists():
                (parent / "cgroup.clone_children").write_text("1")  # An empty cpuset admits no process.
            (child := parent / f"{self.root.parent.name}-{self.name}").mkdir()
            yield str(child)

    def _furnish(self, control_plane, node_count):
        root = self.root
        for folder in ("cni", "lib", "log", "run", "tmp", "usr-local/vgpu"):
            (root / folder).mkdir(parents=True)
        (root / "image.tar").symlink_to(_MOUNT / "images.tar")
        shutil.copy(Path(machine.__file__).with_name("boot.sh"), root)
        machine.write_numa_nodes(root / "numa")
        control_plane.write_kubeconfig(root / "kubelet.kubeconfig", f"system:node:{self.name}")
        control_plane.write_kubeconfig(root / "kube-proxy.kubeconfig", "system:kube-proxy")
        cards = [
            {"id": card, "memory": CARD_MEMORY, "numa": numa}
            for card, numa in zip(self.cards, NUMA_OF_CARDS, strict=True)
        ]
        containerd = machine.CONTAINERD.format(
            image=images.WORKLOAD, root=_MOUNT / root.relative_to(self._run_folder)
        )
        files = {
            "hierarchies": "".join(" ".join(each[:3]) + "\n" for each in cgroups.hierarchies()),
            "resolv.conf": "nameserver 127.0.0.1\n",
            "routes": "".join(f"{route}\n" for route in self._routes(node_count)),
            "containerd.toml": f'{containerd}bin_dir = "{_MOUNT}/programs/cni"\n',
            "cni/10-pods.conflist": json.dumps(self._cni()),
            "kubelet.yaml": yaml.safe_dump(self._kubelet()),
            "kube-proxy.yaml": yaml.safe_dump(self._kube_proxy()),
            "usr-local/vgpu/cards.yaml": yaml.safe_dump({"cards": cards}),
        }
        for name, text in files.items():
            (root / name).write_text(text)

    def _routes(self, node_count):
        # kube-proxy rewrites a Service's address only once the packet has some route.
        yield f"{self._network.services} dev eth0"
        for number in range(1, node_count + 1):
            if number != self._number:
                yield f"{self._network.pods_of(number)} via {self._network.machine(number)}"

    def _cni(self):
        network = self._network
        routes = [{"dst": each} for each in (network.machines, network.pods, network.services)]
        addresses = {"type": "host-local", "subnet": network.pods_of(self._number), "routes": routes}
        plugin = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True}
        return {"cniVersion": "0.4.0", "name": "pods", "plugins": [plugin | {"ipam": addresses}]}

    def _kubelet(self):
        return machine.KUBELET | {
            # Kubernetes' default. How late the Node shows that a plugin has gone is part of the test.
            "nodeStatusUpdateFrequency": "10s",
            # For logs, exec and port-forwards. Only this cluster can reach it.
            "enableServer": True,
            "address": self.address,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [self._network.dns],
            "clusterDomain": "cluster.local",
        }

    def _kube_proxy(self):
        return {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": "kube-proxy.kubeconfig"},
            "hostnameOverride": self.name,
            "mode": "iptables",
            "clusterCIDR": self._network.pods,
            "oomScoreAdj": 0,
            # The size of the connection table is the whole machine's.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
            "iptables": {"localhostNodePorts": False},
        }


def node_name(number):
    return f"gpu-{number}"
