"""What is wrong with a placement, whoever made it, judged from the cluster and the pod alone."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from tests.comparison import vendors as names
from tests.comparison.allocation import (
    beside,
    charge,
    held,
    load_of,
    parts,
    phases,
    quota_cost,
    quota_room,
    summed,
)
from tests.comparison.model import Card, Case, Json, Load, Node, Placement, Slice
from tests.comparison.pods import Ask, annotations, asks, gpu_policy, roles


def flaws(case: Case, tenants: Sequence[Placement], placed: Placement) -> list[str]:
    node = case.node(placed.node)
    neighbours = [tenant for tenant in tenants if tenant.node == placed.node]
    if any(node.card(one.card).vendor != one.vendor for one in placed.slices):
        return ["vendor"]
    found = {*_overbooked(node, neighbours, placed), *_overlaps(neighbours, placed)}
    wanted = asks(placed.pod)
    if len(placed.slices) != sum(ask.count for ask in wanted):
        found.add("count")
    for ask in wanted:
        found.update(_container_flaws(node, neighbours, placed, ask))
    cost = quota_cost(case, [placed])
    if any(0 < cost[name] > room for name, room in quota_room(case, tenants).items()):
        found.add("quota")
    if len({one.card for one in placed.slices if one.vendor == "Mthreads"}) > max(
        (ask.count for ask in wanted if ask.vendor.word == "Mthreads"), default=0
    ):
        found.add("same card")
    return sorted(found)


def slices_for(placed: Placement, ask: Ask) -> list[Slice]:
    return [one for one in placed.slices if (one.container, one.vendor) == (ask.container, ask.vendor.word)]


def numa_bound(pod: Json) -> bool:
    return annotations(pod).get(names.NUMA_BIND) in ("true", "1")


def selected(pod: Json, card: Card) -> bool:
    notes, vendor = annotations(pod), names.VENDORS[card.vendor]

    def listed(key: str) -> list[str]:
        return [item.strip() for item in notes.get(key, "").split(",") if item.strip()]

    def typed(key: str) -> bool:
        return any(item.upper() in card.type.upper() for item in listed(key))

    return (
        card.id in (listed(vendor.use_ids) or [card.id])
        and card.id not in listed(vendor.avoid_ids)
        and (typed(vendor.use_types) or not listed(vendor.use_types))
        and not typed(vendor.avoid_types)
        and (card.vendor != "NVIDIA" or card.mode in notes.get(names.MODE, card.mode))
    )


def room_of(pod: Json, card: Card) -> Load:
    """Soft slicing counts an Ascend card's cores in percent."""
    soft = card.vendor.startswith("Ascend") and names.VNPU_MODE in annotations(pod)
    return card.size._replace(cores=100) if soft else card.size


def _overbooked(node: Node, neighbours: Sequence[Placement], placed: Placement) -> Iterator[str]:
    before = held(neighbours)
    for card_id, load in charge(placed).items():
        total, size = load.plus(before.get(card_id, Load())), room_of(placed.pod, node.card(card_id))
        if node.card(card_id).mode == "mig":
            # Each instance's share of the cores is rounded up. `_overlaps` judges what they really take.
            size = size._replace(cores=size.cores + total.slots - 1)
        for name, own, used, most in zip(Load._fields, load, total, size, strict=True):
            if own and used > most:
                yield name


def _overlaps(neighbours: Sequence[Placement], placed: Placement) -> Iterator[str]:
    def clash(a: Slice, b: Slice) -> bool:
        return a.card == b.card and bool(parts(a) & parts(b))

    for tenant in neighbours:
        # A MIG instance lasts as long as its pod, for the peer too.
        live = set().union(*phases(roles(tenant.pod), started=tenant.started))
        lasting = (a for a in tenant.slices if a.span or tenant.keeps or a.container in live)
        if any(clash(a, b) for a in lasting for b in placed.slices):
            yield "overlap"
    stages = phases(roles(placed.pod))
    for a, b in combinations(placed.slices, 2):
        if clash(a, b) and any({a.container, b.container} <= stage for stage in stages):
            yield "overlap"
        elif clash(a, b) and a.span != b.span:
            yield "init overlap"


def _container_flaws(
    node: Node, neighbours: Sequence[Placement], placed: Placement, ask: Ask
) -> Iterator[str]:
    own = slices_for(placed, ask)
    cards = [node.card(one.card) for one in own]
    loads = summed([*held(neighbours).items(), *beside(placed, ask.container).items()])
    if len(own) != ask.count or len({(one.card, one.span) for one in own}) < ask.count:
        yield "count"
    if ask.vendor.word == "NVIDIA" and numa_bound(placed.pod) and len({card.numa for card in cards}) > 1:
        yield "numa"
    if not _connected(node, cards):
        yield "wiring"
    for one, card in zip(own, cards, strict=True):
        load = loads.get(card.id, Load())
        sharers = [tenant.pod for tenant in neighbours if card.id in charge(tenant)]
        checks = {
            "unhealthy": not card.healthy,
            "cordoned": card.cordoned,
            "selector": not selected(placed.pod, card),
            "amount": _short(placed.pod, ask, one, card),
            "exclusive": load.slots > 0 and _wants_it_alone(placed.pod, one, card, load),
            "company": not mixes(placed.pod, one, load, sharers),
        }
        yield from (name for name, failed in checks.items() if failed)


def _short(pod: Json, ask: Ask, one: Slice, card: Card) -> bool:
    if not ask.vendor.memory:
        return ask.vendor.word == "AWSNeuron" and load_of(one).cores < (ask.cores or 2)
    memory = ask.memory or card.size.memory * ask.percent // 100
    cores = min(ask.cores or 0, 100)
    if card.mode == "mig" or annotations(pod).get(names.APP_CLASS) == "online":
        cores = 0
    return one.memory < memory or one.cores < (
        cores * card.size.cores // 100 if card.vendor == "AMD" else cores
    )


def _wants_it_alone(pod: Json, one: Slice, card: Card, load: Load) -> bool:
    if "mutex" in gpu_policy(pod) or card.vendor == "kunlun":
        return True
    if card.vendor in ("Biren", "Vastai") or annotations(pod).get(names.APP_CLASS) == "online":
        return False
    most = room_of(pod, card).cores
    return one.cores == most == 100 or (one.cores == 0 and load.cores == most)


def mixes(pod: Json, one: Slice, load: Load, sharers: Sequence[Json]) -> bool:
    """Whether its vendor lets this slice share a card with those pods."""
    if one.vendor == "XPU":
        return load.memory == load.slots * one.memory
    if one.vendor != "Metax-SGPU":
        return True
    kind, qos = (annotations(pod).get(key) for key in (names.APP_CLASS, names.QOS))
    for notes in map(annotations, sharers):
        other = notes.get(names.APP_CLASS)
        if bool(kind) != bool(other) or (kind, other) == ("offline", "online"):
            return False
        if "online" not in (kind, other) and qos != notes.get(names.QOS):
            return False
    return True


def _connected(node: Node, cards: Sequence[Card]) -> bool:
    indexes, count = sorted(card.index for card in cards), len(cards)
    if count < 2:
        return True
    match cards[0].vendor:
        case "kunlun" | "XPU":
            left, right = [i for i in indexes if i < 4], [i - 4 for i in indexes if i >= 4]
            return count in (2, 4, 8) and (not left or not right or left == right)
        case "AWSNeuron":
            ring = "inf" in node.labels["node.kubernetes.io/instance-type"]
            aligned = count in (4, 8, 16) and indexes[0] % count == 0
            return indexes[-1] - indexes[0] == count - 1 and (ring or aligned)
        case "Ascend910C":
            return all(index ^ 1 in indexes for index in indexes)
    return True
