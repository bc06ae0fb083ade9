"""The one model of a fabric that every provider yields and every engine reads."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

MAX_HOSTS = 100_000
MAX_TIERS = 32


class Host(Struct, frozen=True):
    """One node's place in the fabric: the switches above it, and its accelerator (such as NVLink) domain."""

    instance: str
    # Switch ids, nearest first. None where discovery did not see the host, which proves nothing.
    tiers: tuple[str, ...] | None = ()
    domain: str = ""
    sub_domain: str = ""
    labels: dict[str, str] = {}


class Graph(Struct, frozen=True):
    """A fabric, as the place of each node in it."""

    hosts: dict[str, Host]  # by node name
    # Nodes that the caller listed and the provider does not know.
    unreported: tuple[str, ...] = ()
    # What Slurm calls a switch, where that is not its id.
    switch_names: dict[str, str] = {}
    # Hosts and switches that hang under several switches. Their tiers follow one of them.
    multi_homed: tuple[str, ...] = ()
    # The graph's nodes were read from the cluster, and not listed by a model or by the caller.
    from_cluster: bool = False

    def renamed(self, names: Mapping[str, str]) -> "Graph":
        """Return the graph with only the hosts that `names` maps, under their new names."""
        return replace(self, hosts={names[name]: host for name, host in self.hosts.items() if name in names})

    def for_instances(self, instances: Mapping[str, str]) -> "Graph":
        """Return the graph with only the caller's instances, under the caller's node names."""
        known = self.hosts | {host.instance: host for host in self.hosts.values()}
        return replace(
            self,
            hosts={
                node: replace(known[id_], instance=id_) for id_, node in instances.items() if id_ in known
            },
            unreported=tuple(sorted(node for id_, node in instances.items() if id_ not in known)),
            from_cluster=False,
        )

    def trimmed(self, outermost: int) -> "Graph":
        """Return the graph without its `outermost` top tiers. The nearest tier always stays."""
        hosts = {
            name: replace(host, tiers=host.tiers[: max(len(host.tiers) - outermost, 1)])
            if host.tiers
            else host
            for name, host in self.hosts.items()
        }
        return replace(self, hosts=hosts)

    def with_numbered_switches(self) -> "Graph":
        """Return the graph with switches named `switch.<tier + 1>.<n>`, from the root down in order of id."""
        names: dict[str, str] = {}
        counts = [0] * MAX_TIERS
        for path in sorted({host.tiers[::-1] for host in self.hosts.values() if host.tiers}):
            for tier, switch in enumerate(reversed(path)):
                if switch not in names:
                    counts[tier] += 1
                    names[switch] = f"switch.{tier + 1}.{counts[tier]}"
        return replace(self, switch_names=names)
