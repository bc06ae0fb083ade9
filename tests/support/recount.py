"""Adds up what bound pods hold from their JSON alone, with none of the product's code."""

from collections import Counter, defaultdict

ALLOCATED = "hami.io/vgpu-devices-allocated"


def slices(pod):
    """By container name: [(card, memory, cores), ...]."""
    containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
    segments = pod["metadata"]["annotations"][ALLOCATED].split(";")
    return {each["name"]: read_segment(text) for each, text in zip(containers, segments, strict=False)}


def read_segment(text):
    fields = [item.split(",") for item in text.split(":") if item]
    return [(card, int(memory), int(cores)) for card, _, memory, cores in fields]


def recount(pods):
    """By card: (slots, memory, cores)."""
    total = Counter()
    for pod in pods:
        live = pod["spec"].get("nodeName") and pod["status"]["phase"] not in ("Succeeded", "Failed")
        if live and ALLOCATED in pod["metadata"].get("annotations", {}):
            total += peak(pod, slices(pod))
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
    running, highest = Counter(), Counter()
    for name, amounts in use.items():
        if name not in ordinary:
            running += amounts
        elif not done:
            highest |= running + amounts
    return highest | running
