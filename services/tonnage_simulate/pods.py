"""The pods that arrive, from a dump or a CSV file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from statistics import fmean

import msgspec

from tonnage.model import keys
from tonnage.model.charge import peak_loads
from tonnage.model.devices import MAX_CARDS, Card
from tonnage.model.errors import Invalid, quoted
from tonnage.model.full_objects import FullContainer, FullPod, FullPodSpec
from tonnage.model.objects import Metadata, Pod, Resources
from tonnage.model.policy import Policy
from tonnage.runtime.settings import Settings
from tonnage.scheduling.kubernetes.creation import Denied
from tonnage.scheduling.kubernetes.requirements import requirements_of_pod
from tonnage.scheduling.kubernetes.residents import resident
from tonnage.vendors.registry import Vendors
from tonnage_simulate.api_server import Policies, read_policies
from tonnage_simulate.arrivals import Arrival, PodArrival
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File, Row
from tonnage_simulate.gangs import GANG_COLUMNS, GangId, gang_id, group_into_gangs, with_gang_of_row
from tonnage_simulate.nodes import NVIDIA, UNSIZED

_COLUMNS = "name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"
_NO_PODS = "it has no unfinished pod that asks for a card"
_NO_SIZES = (
    "it asks for MiB, and not every card has a size; "
    "give the nodes a column gpu_memory_mib, or the label nvidia.com/gpu.memory"
)


@dataclass(frozen=True)
class Workload:
    """All that the pods' file holds: what arrives, what is there from the start, and the admission rules."""

    arrivals: list[Arrival]
    # Of DaemonSets, and static: these come with their node.
    residents: list[PodArrival]
    policies: Policies
    notes: list[str]


def read_workload(file: File, settings: Settings, vendors: Vendors, cards: Sequence[Card]) -> Workload:
    """Return the file's unfinished pods, grouped into gangs. At least one must ask for a card."""
    sizes = {
        vendor.spec.name: [card.memory for card in cards if card.vendor == vendor.spec.name]
        for vendor in vendors
    }
    means = {name: fmean(vendor_sizes) for name, vendor_sizes in sizes.items() if vendor_sizes}
    policies, types = read_policies(file), {card.type.upper() for card in cards}
    reader = _PodReader(settings, vendors, policies, means, set(sizes[NVIDIA]), types)
    arrivals: list[PodArrival] = []
    residents: list[PodArrival] = []
    begun: set[GangId] = set()
    if file.is_dump:
        for pod in (pod for pod in file.objects("Pod", FullPod) if not pod.ended):
            where = f"{file.path}, pod {quoted(f'{pod.metadata.namespace}/{pod.metadata.name}')}"
            arrival = reader.admitted(reader.unscheduled(pod), where)
            if UNSIZED in reader.nvidia_sizes and any(
                ask.memory and ask.vendor == NVIDIA for ask in vendors.asks(arrival.pod)
            ):
                raise InputError(f"{where}: {_NO_SIZES}")
            if not arrival.cards and {"DaemonSet", "Node"} & {
                owner.kind for owner in pod.metadata.owner_references
            }:
                residents.append(reader.arrival(pod, where))
            else:
                arrivals.append(arrival)
            if arrival.cards and pod.spec.node_name:
                begun.add(gang_id(pod.metadata))
    else:
        rows = file.rows(_COLUMNS, ("gpu_spec", *GANG_COLUMNS))
        arrivals.extend(
            reader.arrival(with_gang_of_row(row, reader.from_row(row)), row.where) for row in rows
        )
    grouped, notes = group_into_gangs(arrivals, begun)
    if not any(arrival.cards for arrival in grouped):
        why = f"no pod that asks for a card could start: {notes[0]}" if notes else _NO_PODS
        raise InputError(f"{file.path}: {why}")
    return Workload(grouped, residents, policies, notes)


@lru_cache(maxsize=1024)
def _is_model(type_: str, model: str) -> bool:
    """Return whether the card type names the model as whole words, so that `A10` is not `A100`."""
    return re.search(rf"(?<![A-Z0-9]){re.escape(model.upper())}(?![A-Z0-9])", type_) is not None


@dataclass(frozen=True)
class _PodReader:
    """Turns a dump's pods and a CSV file's rows into arrivals, given the cluster's cards."""

    settings: Settings
    vendors: Vendors
    policies: Policies
    mean_sizes: dict[str, float]
    nvidia_sizes: set[int]
    types: set[str]

    def admitted(self, pod: FullPod, where: str) -> PodArrival:
        try:
            return self.arrival(self.policies.admitted(pod, self.settings, self.vendors), where)
        except Denied as denial:
            return self.arrival(pod, where, str(denial))
        except Invalid as error:
            raise InputError(f"{where}: {error}") from error

    def arrival(self, pod: FullPod, where: str, denied: str = "") -> PodArrival:
        ignored = self.vendors.resource_names
        without_volumes = FullPod(pod.metadata, msgspec.structs.replace(pod.spec, volumes=None))
        try:
            demand, as_resident = self.vendors.demand(pod, Policy()), resident(pod, ignored)
            requirements = requirements_of_pod(without_volumes, ignored)
        except Invalid as error:
            raise InputError(f"{where}: {error}") from error
        return PodArrival(pod, as_resident, requirements, sum(self._shares(pod)) if demand else 0, denied)

    def unscheduled(self, pod: FullPod) -> FullPod:
        """Return the pod as it was before it was scheduled.

        Its scheduler and its node policy are removed too, since the policies are what is being compared.
        """
        written = {
            keys.NODE_POLICY,
            keys.GANG_SEAT,
            keys.EARMARK,
            *(key for vendor in self.vendors for key in vendor.spec.written_keys),
        }
        annotations = {key: value for key, value in pod.metadata.annotations.items() if key not in written}
        labels = {key: value for key, value in pod.metadata.labels.items() if key != keys.WEBHOOK}
        meta = Metadata(
            pod.metadata.name,
            pod.metadata.namespace or "default",
            labels=labels,
            annotations=annotations,
            creation_timestamp=pod.metadata.creation_timestamp,
        )
        return FullPod(meta, msgspec.structs.replace(pod.spec, node_name="", scheduler_name=""))

    def from_row(self, row: Row) -> FullPod:
        spec = self.vendors[NVIDIA].spec
        cpu, memory = row.number("cpu_milli", 10**9), row.number("memory_mib", 10**9)
        limits: dict[str, str | int] = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
        if count := row.number("num_gpu", MAX_CARDS):
            if not (share := row.number("gpu_milli", 1000)):
                raise row.error("gpu_milli is 0, though num_gpu is not")
            limits |= {spec.count_resource: count, spec.cores_resource: 0}
            if share % 10 and self.nvidia_sizes == {UNSIZED}:
                limits[spec.memory_resource] = ceil(UNSIZED * share / 1000 / spec.memory_factor)
            else:
                limits[spec.percent_resource] = ceil(share / 10)
        models = [model for model in map(str.strip, row.cells.get("gpu_spec", "").split("|")) if model]
        types = [
            card_type for card_type in self.types if any(_is_model(card_type, model) for model in models)
        ]
        if models and not types:
            raise row.error(f"no card is of the model {quoted(row.cells['gpu_spec'])}")
        annotations = {spec.selector_keys.types: ",".join(sorted(types))} if models else {}
        container = FullContainer("app", Resources(limits))
        return FullPod(
            Metadata(row.cells.get("name", ""), "default", annotations=annotations), FullPodSpec((container,))
        )

    def _shares(self, pod: Pod) -> Iterator[float]:
        """Yield what the pod asks of each vendor, in cards of that vendor's mean size."""
        grants = []
        for ask in self.vendors.asks(pod):
            size = self.mean_sizes.get(ask.vendor)
            memory = ask.memory / size if size else 0
            share = max(memory or ask.percent / 100, ask.cores / 100) or 1
            grants.append(ask.grant(ask.vendor, round(ask.count * share * UNSIZED), 0))
        return (load.memory / UNSIZED for load in peak_loads(grants).values())
