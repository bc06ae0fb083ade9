"""Adds up what bound pods hold from their JSON alone, with none of the product's code."""

from collections import Counter, defaultdict
from math import ceil

ALLOCATED = "hami.io/vgpu-devices-allocated"


def slices(pod):
    """By container name: [(card, memory, cores), ...]."""
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    segments = pod["metadata"]["annotations"][ALLOCATED].split(";")
    return {each["name"]: read_segment(text) for each, text in zip(containers, segments, strict=False)}


def read_segment(text):
    fields = [item.split(",") for item in text.split(":") if item]
    return [(card, int(memory), int(cores)) for card, _, memory, cores in fields]


def recount(pods, size_of=None):
    """By card: (slots, memory, cores). Given each card's memory, the cores are those that quotas count."""
    total = Counter()
    for pod in pods:
        live = pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed")
        if live and ALLOCATED in pod["metadata"].get("annotations", {}):
            total += peak(pod, billed(slices(pod), size_of) if size_of else slices(pod))
    cards = defaultdict(lambda: [0, 0, 0])
    for (card, column), amount in total.items():
        cards[card][column] = amount
    return {card: tuple(amounts) for card, amounts in cards.items()}


def peak(pod, by_container):
    """By card and column."""
    use = {name: Counter() for name in by_container}
    for name, own in by_container.items():
        for card, memory, cores in own:
            use[name] += {(card, 0): 1, (card, 1): memory, (card, 2): cores}
    inits = pod["spec"].get("initContainers", [])
    ordinary = {c["name"] for c in inits if c.get("restartPolicy") != "Always"}
    statuses = pod["status"].get("initContainerStatuses", [])
    done = ordinary <= {s["name"] for s in statuses if s["state"].get("terminated", {}).get("exitCode") == 0}
    running, starting, at_once = Counter(), Counter(), Counter()
    for name, amounts in use.items():
        if name in ordinary:
            starting |= running + amounts
            at_once |= _slots_by_vendor(running + amounts)
        else:
            running += amounts
    if not done:
        return starting | running
    # The kubelet keeps as many devices as the pod ever needed at once.
    for card, column in starting:
        if column == 0:
            missing = (at_once - _slots_by_vendor(running))[_is_nvidia(card)]
            running[card, 0] += min(missing, (starting - running)[card, 0])
    return +running


def _slots_by_vendor(amounts):
    slots = Counter()
    for (card, column), amount in amounts.items():
        slots[_is_nvidia(card)] += amount * (column == 0)
    return slots


def _is_nvidia(card):
    return "Acme" not in card


def billed(by_container, size_of):
    """The slices as quotas count them: an uncapped one has its share of the card's cores."""
    return {
        name: [(card, memory, cores or ceil(100 * memory / size_of(card))) for card, memory, cores in own]
        for name, own in by_container.items()
    }
