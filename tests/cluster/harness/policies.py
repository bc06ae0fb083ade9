"""Enforces NetworkPolicies with kube-router. It takes minutes to compile, so only `--all` installs it."""

import os
import subprocess
from contextlib import ExitStack, contextmanager

from tests.cluster.harness.cluster import run_folder
from tests.containers.engine.programs import iptables_environ
from tests.node.harness.programs import DebianPackage
from tonnage_cli.stack import programs

# This version has known security flaws. It runs only in the cluster's namespaces, which nothing can reach.
_KUBE_ROUTER = programs.GoCommand(
    "kube-router", "github.com/cloudnativelabs/kube-router/v2/cmd/kube-router", "2.1.0"
)
_IPSET = DebianPackage("ipset"), DebianPackage("libipset13")
_ONLY_POLICIES = "--run-firewall", "--run-router=false", "--run-service-proxy=false", "--enable-cni=false"


def install():
    return [programs.installed(source) for source in (_KUBE_ROUTER, *_IPSET)]


@contextmanager
def enforced(cluster, network):
    """They take hold within seconds."""
    router, ipset, library = install()
    environ = iptables_environ()
    environ["LD_LIBRARY_PATH"] += f":{next(library.glob('**/libipset.so.13')).parent}"
    environ["PATH"] = f"{run_folder()}/programs/bin:{next(ipset.glob('**/sbin'))}:{os.environ['PATH']}"
    flags = [
        *_ONLY_POLICIES,
        f"--kubeconfig={cluster.kubeconfig}",
        f"--service-cluster-ip-range={network.services}",
    ]
    with ExitStack() as stack:
        for node in cluster.nodes.values():
            command = node.in_network(router / "bin/kube-router", *flags, f"--hostname-override={node.name}")
            log = stack.enter_context((cluster.logs / f"{node.name}.kube-router.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, env=environ, stdout=log, stderr=log))
            stack.callback(process.kill)
        yield
