"""The cluster's programs. They are installed into the user's cache, and copied from there for each run."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.containers.engine.programs import DEBIAN_PACKAGES, debian_files
from tests.node.harness.programs import DebianPackage, busybox, node_programs
from tonnage_cli.stack import programs

KUBERNETES = programs.SOURCES["kube-apiserver"]
COREDNS = programs.CondaPackage("coredns", "1.8.4")
_CNI = DebianPackage("containernetworking-plugins")
_IPTABLES = [f"{family}tables{action}" for family in ("ip", "ip6") for action in ("", "-save", "-restore")]
# Never those on PATH, whose versions may not suit the cluster's.
_PINNED = {
    "etcd": programs.SOURCES["etcd"],
    "kube-apiserver": KUBERNETES,
    "kube-controller-manager": KUBERNETES,
    "kube-scheduler": KUBERNETES,
    "kube-proxy": KUBERNETES,
    "kubectl": programs.SOURCES["kubectl"],
    "helm": programs.SOURCES["helm"],
    "nats-server": programs.SOURCES["nats-server"],
    "coredns": COREDNS,
}


def pinned(name):
    return programs.installed(_PINNED[name]) / "bin" / name


def install_all(*others):
    """Installs side by side, with any other sources. Inside the cluster's namespaces there is no network."""
    debian = [DebianPackage(name) for name in (*DEBIAN_PACKAGES, "busybox-static")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(programs.installed, dict.fromkeys([*_PINNED.values(), *others, _CNI, *debian])))


def init():
    """A process 1 that reaps orphans."""
    return debian_files("usr/bin/tini-static")[0]


def copy_for_nodes(folder):
    """Copies, since a node hides parts of the machine where the originals may be, such as /tmp."""
    for each in ("bin", "cni", "lib"):
        (folder / each).mkdir(parents=True)
    binaries = node_programs() | {
        "kubelet": programs.installed(KUBERNETES) / "bin/kubelet",
        "kube-proxy": pinned("kube-proxy"),
        "busybox": busybox(),
        "xtables-nft-multi": debian_files("usr/sbin/xtables-nft-multi")[0],
    }
    for name, path in binaries.items():
        shutil.copy(path, folder / "bin" / name)
    for name in _IPTABLES:
        (folder / "bin" / name).symlink_to("xtables-nft-multi")
    for name in ("bridge", "host-local", "loopback"):
        shutil.copy(programs.installed(_CNI) / "usr/lib/cni" / name, folder / "cni")
    for libraries in debian_files("usr/lib/*-linux-gnu"):
        shutil.copytree(libraries, folder / "lib", symlinks=True, dirs_exist_ok=True)
