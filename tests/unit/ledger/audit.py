"""A second count of what pods hold, from their JSON alone. It shares no code with the ledger.

A tally is a Counter keyed by (card, "slots" | "memory" | "cores").
"""

from collections import Counter
from math import ceil

CAPACITY = {"slots": "count", "memory": "devmem", "cores": "devcore"}
QUOTA = {"slots": "nvidia.com/gpu", "memory": "nvidia.com/gpumem", "cores": "nvidia.com/gpucores"}


def containers(pod):
    return pod["spec"]["initContainers"] + pod["spec"]["containers"]


def device_list(pod, grants):
    """The annotation with which a scheduler would bind the pod to these grants."""
    return "".join(
        "".join(f"{g.card},NVIDIA,{g.memory},{g.cores}:" for g in grants if g.container == position) + ";"
        for position in range(len(containers(pod)))
    )


def slices(text):
    """For each container: its (card, memory, cores) triples."""
    segments = [[item.split(",") for item in part.split(":")[:-1]] for part in text.split(";")[:-1]]
    return [[(card, int(memory), int(cores)) for card, _, memory, cores in part] for part in segments]


def wanted(container, cards):
    """The triples that would give a container what it asks for, on these registered cards."""
    limits = {key.partition("/")[2]: int(value) for key, value in container["resources"]["limits"].items()}
    percent, cores = limits.get("gpumem-percentage", 100), limits.get("gpucores", 0)
    triples = [(c["id"], limits.get("gpumem") or c["devmem"] * percent // 100, cores) for c in cards]
    return limits.get("gpu", 0), triples


def tally(pod, text, sizes=None):
    """The larger, for each card and amount, of every moment in the pod's life that is still to come.

    With each card's memory in `sizes`, it is as quotas count: an uncapped slice has its share of the cores.
    """
    inits = pod["spec"]["initContainers"]
    ordinary = [i for i, container in enumerate(inits) if "restartPolicy" not in container]
    lasting = [i for i in range(len(containers(pod))) if i not in ordinary]
    finished = {status["name"] for status in pod["status"].get("initContainerStatuses", ())}
    moments = [lasting]
    starts = [[i, *(earlier for earlier in lasting if earlier < i)] for i in ordinary]
    if any(inits[i]["name"] not in finished for i in ordinary):
        moments += starts
    segments, most = slices(text), Counter()
    for moment in moments:
        now = Counter()
        for card, memory, cores in (triple for position in moment for triple in segments[position]):
            if sizes is not None and not cores:
                cores = ceil(100 * memory / sizes.get(card, memory))
            now.update({(card, "slots"): 1, (card, "memory"): memory, (card, "cores"): cores})
        most |= now
    # The kubelet keeps as many slots as the pod ever needed at once. No shape here leaves more than one idle.
    kept = max(sum(len(segments[position]) for position in moment) for moment in [lasting, *starts])
    if kept > sum(amount for (_, kind), amount in most.items() if kind == "slots"):
        most[segments[ordinary[0]][0][0], "slots"] += 1
    return most


def against_quota(amounts):
    total = Counter()
    for (_, kind), amount in amounts.items():
        if kind in QUOTA:
            total[QUOTA[kind]] += amount
    return total


def lowest_limit(quotas, namespace, resource):
    hards = [quota["spec"]["hard"] for quota in quotas if quota["metadata"]["namespace"] == namespace]
    return min((int(h[f"limits.{resource}"]) for h in hards if f"limits.{resource}" in h), default=None)


def as_tally(loads):
    """The ledger's loads, in the form that compares with a tally."""
    return Counter({(card, kind): getattr(load, kind) for card, load in loads.items() for kind in CAPACITY})
