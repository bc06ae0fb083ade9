"""What nodes and quotas allow, and reports of when reality exceeds it."""

from collections.abc import Callable, Iterable, Sequence

from tonnage.ledger.books import NodeChange, QuotaChange
from tonnage.ledger.desk import Desk
from tonnage.ledger.events import Event
from tonnage.ledger.hosts import Hosts
from tonnage.ledger.limits import lowest_of, read_limits
from tonnage.model.objects import Metadata, Node, ResourceQuota
from tonnage.model.quota import Limit


class Nodes:
    def __init__(self, desk: Desk, hosts: Hosts, on_cards_changed: Callable[[str], None]) -> None:
        self._desk = desk
        self._hosts = hosts
        self._cards_changed = on_cards_changed
        self._problems: dict[str, list[str]] = {}
        self._exceeded: dict[str, set[str]] = {}

    @property
    def exceeded(self) -> int:
        return sum(map(len, self._exceeded.values()))

    def seen(self, node: Node) -> None:
        desk, name = self._desk, node.metadata.name
        inventory, problems = desk.vendors.inventory(node)
        reported = self._problems.pop(name, [])
        if problems:
            self._problems[name] = problems
        desk.outcome.events += [
            Event("node.invalid", text, node=name) for text in problems if text not in reported
        ]
        if inventory:
            desk.labels[name] = node.metadata.labels
        else:
            desk.labels.pop(name, None)
        if inventory != desk.books.nodes.get(name):
            desk.write(NodeChange(name, inventory))
            desk.outcome.nodes.add(name)
            self._cards_changed(name)
            if narrowed := desk.books.narrowed:
                claims = desk.books.claims.values()
                desk.price_again(
                    claim for claim in claims if claim.node == name and claim.namespace in narrowed
                )
        self._hosts.node_seen(node)

    def gone(self, name: str) -> None:
        """Its pods stay charged until they go too: the node may register again with them still running."""
        self.seen(Node(Metadata(name)))

    def relisted(self, nodes: Sequence[Node]) -> None:
        for name in sorted(
            {*self._desk.books.nodes, *self._problems} - {node.metadata.name for node in nodes}
        ):
            self.gone(name)
        for node in nodes:
            self.seen(node)

    def report_excess(self, name: str) -> None:
        books = self._desk.books
        loads = books.loads.get(name, {})
        cards = books.nodes[name].by_id if name in books.nodes else {}
        over = {id_ for id_, load in loads.items() if id_ not in cards or load.exceeds(cards[id_])}
        for id_ in _newly(self._exceeded, name, over):
            message = f"pods hold more of card {id_} than the node registers"
            self._desk.outcome.events.append(
                Event("card.exceeded", message, node=name, cards={id_: loads[id_]})
            )


class Quotas:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        # By namespace, then by the ResourceQuota's name.
        self._objects: dict[str, dict[str, dict[str, Limit]]] = {}
        self._problems: dict[tuple[str, str], str] = {}
        self._exceeded: dict[str, set[str]] = {}

    @property
    def exceeded(self) -> int:
        return sum(map(len, self._exceeded.values()))

    def seen(self, quota: ResourceQuota) -> None:
        limits, problem = read_limits(quota, self._desk.vendors.tariff)
        self._complain(quota.metadata.namespace, quota.metadata.name, problem)
        self._set(quota.metadata.namespace, quota.metadata.name, limits)

    def gone(self, namespace: str, name: str) -> None:
        self._complain(namespace, name, "")
        self._set(namespace, name, {})

    def relisted(self, quotas: Sequence[ResourceQuota]) -> None:
        # New limits go in before old ones come out, so that no replica sees a moment without either.
        for quota in quotas:
            self.seen(quota)
        known = {(namespace, name) for namespace, objects in self._objects.items() for name in objects}
        known |= {key for key in self._problems if key[1]}
        for namespace, name in sorted(known - {(q.metadata.namespace, q.metadata.name) for q in quotas}):
            self.gone(namespace, name)

    def report_excess(self, namespace: str) -> None:
        over = {room.resource: room for room in self._desk.books.room(namespace) if room.free < 0}
        for resource in _newly(self._exceeded, namespace, set(over)):
            limit = over[resource].limit
            used = limit.amount - over[resource].free
            message = f"pods hold {used} of {resource}, and quota {limit.source} allows {limit.amount}"
            self._desk.outcome.events.append(
                Event("quota.exceeded", message, namespace=namespace, quota={resource: used})
            )

    def _complain(self, namespace: str, name: str, problem: str) -> None:
        """Once, though Kubernetes rewrites a quota's status with every pod."""
        if problem != self._problems.pop((namespace, name), "") and problem:
            self._desk.outcome.events.append(Event("quota.invalid", problem, namespace=namespace))
        if problem:
            self._problems[namespace, name] = problem

    def _set(self, namespace: str, name: str, own: dict[str, Limit]) -> None:
        books, objects = self._desk.books, self._objects.pop(namespace, {}) | {name: own}
        if objects := {source: limits for source, limits in objects.items() if limits}:
            self._objects[namespace] = objects
        lowest, problem = lowest_of(objects)
        self._complain(namespace, "", problem)
        before = books.limits.get(namespace, {})
        self._desk.write(QuotaChange(namespace, lowest))
        if any((before | lowest)[account].of for account in before.keys() ^ lowest.keys()):
            self._desk.price_again(claim for claim in books.claims.values() if claim.namespace == namespace)
        self._desk.outcome.namespaces.add(namespace)


def _newly(reported: dict[str, set[str]], key: str, current: set[str]) -> Iterable[str]:
    """Remembers `current`, and returns the part of it that was not there last time."""
    if not current and key not in reported:
        return ()
    new = current - reported.pop(key, set())
    if current:
        reported[key] = current
    return sorted(new)
