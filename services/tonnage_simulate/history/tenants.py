"""The tenants of a history and their queues, from a CSV file of sizes or from Queue manifests."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tonnage.accounts.queues.building import Memberships, build_tree
from tonnage.accounts.queues.specs import read_spec
from tonnage.model.errors import quoted
from tonnage.model.objects import Metadata
from tonnage.model.queue import MAX_QUEUES, CardsEntry, Namespace, Queue, QueueMetadata, QueueSpec
from tonnage_simulate.errors import InputError
from tonnage_simulate.files import File
from tonnage_simulate.history.amounts import read_amounts
from tonnage_simulate.history.fleet import Fleet
from tonnage_simulate.history.tenant_names import name_in, respelt

_COLUMNS = "vc", "node num"
_OTHER_NAMES = dict.fromkeys(("tenant", "cluster"), "vc")
_OTHER_NAMES |= dict.fromkeys(("node_num", "nodes", "size"), "node num")
_LARGEST = 10**9
_NAME_LABEL = "kubernetes.io/metadata.name"


@dataclass(frozen=True)
class Tenants:
    """Whose jobs are replayed, and under which queues."""

    namespaces: Mapping[str, Namespace]  # by the tenant's name
    queues: Sequence[Queue]
    # The tenant that each name in the jobs' file stands for. A name that is not here is not listed.
    listed: Mapping[str, str]

    @property
    def model(self) -> str:
        """The model of the cluster's cards: the first that a queue names."""
        named = (entry.models for queue in self.queues for entry in read_spec(queue).entries)
        return next(filter(None, named), ("GPU",))[0]


def read_sizes(file: File, fleet: Fleet, in_jobs: Iterable[str]) -> Tenants:
    """Return a queue for each tenant in a CSV file, whose guarantee and weight follow its size."""
    rows, sizes = list(file.table(_COLUMNS, _OTHER_NAMES)), dict[str, float]()
    for row, size in zip(rows, read_amounts(rows, "node num", _LARGEST), strict=True):
        if not (name := name_in(row, "vc")):
            raise row.error("vc is empty; it must name the tenant")
        if name in sizes:
            raise row.error(f"the tenant {quoted(name)} is listed twice")
        if len(sizes) == MAX_QUEUES:
            raise row.error(f"there may be {MAX_QUEUES} tenants at most")
        sizes[name] = size
    if not any(sizes.values()):
        raise InputError(f"{file.path}: it has no tenant with a size above 0")
    return _with_sizes(sizes, fleet, in_jobs)


def of_equal_size(in_jobs: Collection[str], fleet: Fleet) -> Tenants:
    """Return one queue for each tenant that has a job, all with the same guarantee."""
    if len(in_jobs) > MAX_QUEUES:
        raise InputError(f"the jobs have over {MAX_QUEUES} tenants; choose some with --tenants or --queues")
    return _with_sizes(dict.fromkeys(in_jobs, 1), fleet, in_jobs)


def _with_sizes(sizes: Mapping[str, float], fleet: Fleet, in_jobs: Iterable[str]) -> Tenants:
    # A tenant's name may be any text, and a namespace's may not.
    namespaces = {name: f"tenant-{number:03}" for number, name in enumerate(sorted(sizes))}
    queues = [
        Queue(
            QueueMetadata(own),
            QueueSpec("", (own,), weight=sizes[name], cards=(CardsEntry(guarantee=cards),)),
        )
        for (name, own), cards in zip(namespaces.items(), _whole_cards(sizes, fleet.gpus), strict=True)
    ]
    return Tenants(
        {name: Namespace(Metadata(own)) for name, own in namespaces.items()}, queues, respelt(in_jobs, sizes)
    )


def read_queues(file: File, in_jobs: Iterable[str]) -> Tenants:
    """Return a file's Queues, with each tenant as a namespace. Namespaces in the file give their labels."""
    if not file.is_dump or not (queues := list(file.objects("Queue", Queue))):
        raise InputError(f"{file.path}: it has no Queue in YAML or JSON; for a table of sizes, use --tenants")
    specs, counts = list(map(read_spec, queues)), Counter(queue.metadata.name for queue in queues)
    for spec in specs:
        if not (name := spec.queue.metadata.name):
            raise InputError(f"{file.path}: a Queue has no metadata.name")
        if mistakes := spec.mistakes + ["it is there twice"] * (counts[name] > 1):
            raise InputError(f"{file.path}, queue {quoted(name)}: {mistakes[0]}")
    if len(queues) > MAX_QUEUES:
        raise InputError(f"{file.path}: there may be {MAX_QUEUES} queues at most")
    labels = {each.metadata.name: each.metadata.labels for each in file.objects("Namespace", Namespace)}
    memberships, namespaces = Memberships(specs, build_tree(specs, {}, 0)), {}
    names = {name: name for name in in_jobs}
    names |= respelt(names, {*memberships.named, *labels})
    for name in sorted({*names.values(), *memberships.named}):
        if memberships.of(name, own := labels.get(name, {}) | {_NAME_LABEL: name}):
            namespaces[name] = Namespace(Metadata(name, labels=own))
    return Tenants(namespaces, queues, {each: name for each, name in names.items() if name in namespaces})


def _whole_cards(sizes: Mapping[str, float], gpus: int) -> list[int]:
    """Divide the cards in proportion to the sizes, in the order of the names.

    Jobs take whole cards, so part of one would be of no use. The largest remainders get what is left over.
    """
    exact = [gpus * sizes[name] / sum(sizes.values()) for name in sorted(sizes)]
    cards = list(map(int, exact))
    for position in sorted(range(len(exact)), key=lambda each: cards[each] - exact[each])[
        : gpus - sum(cards)
    ]:
        cards[position] += 1
    return cards
