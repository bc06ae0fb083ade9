"""What is simulated: the nodes, the quotas, and the pods in their order of arrival."""

from dataclasses import dataclass
from pathlib import Path
from random import Random

from tonnage.model.objects import Pod, ResourceQuota
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage_cli.errors import CommandError
from tonnage_cli.whatif.files import File
from tonnage_cli.whatif.nodes import NVIDIA, Machine, copies, read_machines
from tonnage_cli.whatif.pods import Arrival, read_workload

_MAX_LOAD = 10
_MAX_PODS = 1_000_000


@dataclass(frozen=True)
class Scenario:
    settings: Settings
    machines: list[Machine]
    quotas: list[ResourceQuota]
    residents: list[Pod]
    arrivals: list[Arrival]
    seed: int

    @property
    def capacity(self) -> int:
        return sum(len(machine.cards) for machine in self.machines)


def read(
    settings: Settings, nodes: Path, pods: Path, *, load: float | None, seed: int, added: int, like: str
) -> Scenario:
    if load is not None and not 0 < load <= _MAX_LOAD:
        raise CommandError(f"--load is a ratio above 0 and up to {_MAX_LOAD}, such as 1.3 for 130%")
    if like and not added:
        raise CommandError("--like needs --add-nodes")
    if NVIDIA not in (vendors := Vendors(settings)):
        raise CommandError("the settings must leave NVIDIA cards enabled")
    node_file = File.read(nodes)
    machines = read_machines(node_file, vendors)
    cards = [card for machine in machines for card in machine.cards]
    pod_file = node_file if pods == nodes else File.read(pods)
    workload = read_workload(pod_file, vendors, cards)
    arrivals = workload.arrivals if load is None else drawn(workload.arrivals, load * len(cards), seed)
    quotas = list(pod_file.objects("ResourceQuota", ResourceQuota)) if pod_file.is_dump else []
    machines += list(copies(machines, like, added))
    return Scenario(settings, machines, quotas, workload.residents, arrivals, seed)


def drawn(pods: list[Arrival], cards: float, seed: int) -> list[Arrival]:
    """All of them shuffled, with some dropped or more drawn, until one more would ask for over `cards`."""
    random, asked = Random(seed), sum(each.cards for each in pods)
    if len(pods) * cards / asked > _MAX_PODS:
        raise CommandError(f"that load would take over {_MAX_PODS:,} of these pods")
    arrivals = random.sample(pods, len(pods))
    limit = cards + 1e-6
    if asked > limit:
        while asked > limit:
            asked -= arrivals.pop().cards
        return arrivals
    while (asked := asked + (extra := random.choice(pods)).cards) <= limit:
        arrivals.append(extra)
    return arrivals
