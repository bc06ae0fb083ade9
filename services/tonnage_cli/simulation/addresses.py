"""Gives each simulated pod an IP address of its own."""

import zlib
from ipaddress import IPv4Network

from tonnage_cli.simulation.objects import Pod

# Reserved for benchmarks, so the internet does not route it. An EndpointSlice may not list loopback.
_NETWORK = IPv4Network("198.18.0.0/15")
_HOSTS = _NETWORK.num_addresses - 2


class Addresses:
    """The addresses in use, which a restarted stand-in learns again from the pods."""

    def __init__(self) -> None:
        self._by_pod: dict[str, str] = {}
        self._taken: set[str] = set()

    def observe(self, pod: Pod) -> None:
        """Note the address that the pod's status shows, or free it if the pod has ended."""
        if pod.ended:
            self.release(pod.metadata.uid)
        elif pod.status.pod_ip:
            self._take(pod.metadata.uid, pod.status.pod_ip)

    def assign(self, uid: str) -> str:
        """Return the pod's address, choosing a free one if it has none."""
        if uid not in self._by_pod:
            # Starting from a hash keeps a replacement from getting the address of the pod that it replaces.
            start = zlib.crc32(uid.encode())
            candidates = (str(_NETWORK[1 + (start + step) % _HOSTS]) for step in range(len(self._taken) + 1))
            self._take(uid, next((each for each in candidates if each not in self._taken), str(_NETWORK[1])))
        return self._by_pod[uid]

    def release(self, uid: str) -> None:
        """Free the pod's address, if it has one."""
        self._taken.discard(self._by_pod.pop(uid, ""))

    def _take(self, uid: str, address: str) -> None:
        self.release(uid)
        self._by_pod[uid] = address
        self._taken.add(address)
