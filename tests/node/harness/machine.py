"""A real kubelet and containerd that see two NUMA nodes, and can change nothing outside their folder."""

import json
import os
import resource
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.node.harness import cgroups, programs
from tests.node.harness.image import IMAGE, write_image

NODE = "real-node"
ADDRESS = "192.0.2.1"

JOIN = 'for cgroup in $(echo "$0" | tr : " "); do echo $$ > "$cgroup/cgroup.procs"; done; exec "$@"'
_UNSHARE = "unshare --mount --propagation private --pid --fork --kill-child --mount-proc --cgroup --uts --ipc"

CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # It would write under /opt.
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true  # Root may lack CAP_SYS_RESOURCE.
disable_apparmor = true  # It would load a profile for the whole machine.
enable_cdi = true
cdi_spec_dirs = ["/run/cdi"]
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "{root}/cni"
"""
# Enough for the node to be ready. With no CNI programs, only pods with `hostNetwork` start.
_CNI = {"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]}

_SIGNALS = "memory.available nodefs.available nodefs.inodesFree imagefs.available imagefs.inodesFree"
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "enableServer": False,
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
    "evictionHard": dict.fromkeys(_SIGNALS.split(), "0%"),
    "imageGCHighThresholdPercent": 100,
    "resolvConf": "",
    "volumePluginDir": "/var/lib/kubelet/volumeplugins",
    "nodeStatusUpdateFrequency": "1s",
    "topologyManagerPolicy": "single-numa-node",
}


class Machine:
    def __init__(self, root, process):
        self.root, self._process = root, process
        self.plugin_dir = root / "lib/kubelet/device-plugins"
        # As the node sees them. The agent is in another PID namespace, as it is in a pod.
        self.cgroup_dir = Path(f"/proc/{process.pid}/root/sys/fs/cgroup")
        self._checkpoint = self.plugin_dir / "kubelet_internal_checkpoint"

    def check(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"the node ended: {(self.root / 'log/boot.log').read_text()}")

    def restart_kubelet(self):
        self._process.stdin.write(b"\n")

    @contextmanager
    def kubelet_paused(self):
        self._process.stdin.write(b"STOP\n")
        try:
            yield
        finally:
            self._process.stdin.write(b"CONT\n")

    def forget_plugins(self):
        """The next kubelet starts as if no plugin had ever registered."""
        self._checkpoint.unlink()

    def registrations(self):
        """How often a device plugin has registered."""
        return (
            (self.root / "log/kubelet.log").read_text().count("Got registration request from device plugin")
        )

    def has_devices(self):
        """Whether this kubelet has a plugin's list, which it saves at once. The Node's status lags."""
        return self._checkpoint.stat().st_mtime_ns >= (self.plugin_dir / "kubelet.sock").stat().st_mtime_ns

    def output(self, pod, container):
        """The lines that the container has printed so far."""
        log = (
            self.root
            / "log/pods"
            / "{namespace}_{name}_{uid}".format(**pod["metadata"])
            / container
            / "0.log"
        )
        whole = log.read_text().split("\n")[:-1] if log.exists() else []
        return [line.split(" ", 3)[3] for line in whole]  # After the time, the stream and a flag.

    def kubelet_choice(self, pod):
        """The card of each device that the kubelet counts as this pod's."""
        checkpoint = json.loads(self._checkpoint.read_text())
        entries = [e for e in checkpoint["Data"]["PodDeviceEntries"] if e["PodUID"] == pod["metadata"]["uid"]]
        return [id_.rpartition("-")[0] for e in entries for ids in e["DeviceIDs"].values() for id_ in ids]


@contextmanager
def running_machine(root, kubeconfig):
    _furnish(root)
    flags = ["--config=kubelet.yaml", f"--kubeconfig={kubeconfig}", f"--hostname-override={NODE}"]
    boot = ["sh", Path(__file__).with_name("boot.sh"), *flags, f"--node-ip={ADDRESS}"]
    with (
        (root / "log/boot.log").open("w") as log,
        subprocess.Popen(
            ["sh", "-ec", JOIN, os.environ[cgroups.VARIABLE], *_UNSHARE.split(), *boot],
            cwd=root,
            env={"PATH": f"{root}/bin:{os.environ['PATH']}"},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            bufsize=0,
        ) as process,
    ):
        try:
            yield Machine(root, process)
        finally:
            process.kill()


def _furnish(root):
    for folder in ("bin", "cni", "lib", "log", "run", "run/cdi"):
        (root / folder).mkdir()
    for name, path in programs.node_programs().items():
        (root / "bin" / name).symlink_to(path)
    write_image(root / "image.tar", programs.busybox())
    (root / "hierarchies").write_text("".join(" ".join(each[:3]) + "\n" for each in cgroups.hierarchies()))
    (root / "containerd.toml").write_text(CONTAINERD.format(image=IMAGE, root=root))
    (root / "cni/10-lo.conflist").write_text(json.dumps(_CNI))
    (root / "kubelet.yaml").write_text(yaml.safe_dump(KUBELET))
    write_numa_nodes(root / "numa")


def write_numa_nodes(folder):
    cpus = sorted(Path("/sys/devices/system/cpu").glob("cpu[0-9]*"))
    for number, distance in enumerate(("10 20", "20 10")):
        node = folder / f"node{number}"
        (node / "hugepages").mkdir(parents=True)
        (node / "meminfo").write_text(f"Node {number} MemTotal: 12000000 kB\n")
        (node / "distance").write_text(f"{distance}\n")
        for cpu in cpus[number::2]:
            (node / cpu.name).symlink_to(cpu)
