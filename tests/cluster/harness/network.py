"""The cluster's addresses, and the bridge that joins its machines. No route leads anywhere else."""

import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_network

from tests.node.harness.programs import busybox

BRIDGE = "lan"


@dataclass(frozen=True)
class Network:
    """Machine 0 is the control plane's, and the nodes are numbered from 1."""

    machines: str
    pods: str
    services: str

    def machine(self, number):
        return str(ip_network(self.machines)[number + 1])

    def interface(self, number):
        """The machine's address with its prefix length."""
        return f"{self.machine(number)}/{ip_network(self.machines).prefixlen}"

    def pods_of(self, number):
        return str(list(ip_network(self.pods).subnets(8))[number])

    def service(self, number):
        return str(ip_network(self.services)[number])

    @property
    def dns(self):
        return self.service(10)

    @property
    def api_url(self):
        return f"https://{bracketed(self.machine(0))}:6443"


IPV4 = Network("192.0.2.0/24", "10.244.0.0/16", "10.96.0.0/24")
IPV6 = Network("2001:db8::/64", "fd00:244::/56", "fd00:96::/112")


def bracketed(address):
    """As the host of a URL."""
    return f"[{address}]" if ":" in address else address


def ip(*words):
    subprocess.run([busybox(), "ip", *words], check=True, timeout=30)


@contextmanager
def bridge(network, node_count):
    """The control plane's side of the network, in this process's namespace."""
    # Otherwise an IPv6 address cannot be used for its first seconds.
    subprocess.run([busybox(), "sysctl", "-qw", "net.ipv6.conf.default.accept_dad=0"], timeout=30)
    ip("link", "set", "lo", "up")
    # A fixed address, or the bridge's would change as nodes join it.
    ip("link", "add", "name", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    try:
        ip("address", "add", network.interface(0), "dev", BRIDGE)
        ip("link", "set", BRIDGE, "up")
        for number in range(1, node_count + 1):
            ip("route", "add", network.pods_of(number), "via", network.machine(number))
        yield
    finally:
        ip("link", "delete", BRIDGE)
