"""Replays the API server's writes, and checks every limit after each. It uses none of the product's code."""

import json
from collections import Counter, defaultdict

from tests.support.recount import ALLOCATED, recount, slices

COLUMNS = "slots", "memory", "cores"
QUOTAS = {1: "limits.nvidia.com/gpumem", 2: "limits.nvidia.com/gpucores"}
LIMITS = (*(f"card {column}" for column in COLUMNS), "quota memory", "quota cores")
GIVEN = "tonnage.io/simulated-env"


class Judge:
    def __init__(self, writes):
        # By what is wrong: the revision at which it first was.
        self.faults = {}
        # By limit: how many times a grant brought it to exactly full.
        self.reached = Counter()
        self.tally = Counter()
        self.pods, self.nodes = {}, {}
        # These are keyed by (card or namespace, column).
        self.used, self._limits = Counter(), {}
        self._charges = defaultdict(Counter)
        self._cards = {}
        for self._revision, kind, key, body in writes:
            {"Pod": self._pod, "Node": self._node, "ResourceQuota": self._quota}[kind](key, body)

    def locks(self):
        return [name for name, node in self.nodes.items() if "hami.io/mutex.lock" in _notes(node)]

    def left_waiting(self):
        """The unbound pods of one container that would fit."""
        return [
            key
            for key, pod in self.pods.items()
            if "nodeName" not in pod["spec"] and len(pod["spec"]["containers"]) == 1 and self._fits(pod)
        ]

    def _node(self, name, node):
        self.nodes[name] = node
        cards = json.loads(_notes(node)["hami.io/node-nvidia-register"])
        self._cards[name] = [card["id"] for card in cards]
        for card in cards:
            for column, field in enumerate(("count", "devmem", "devcore")):
                self._limits[card["id"], column] = card[field]

    def _quota(self, key, quota):
        for column, name in QUOTAS.items():
            self._limits[key.partition("/")[0], column] = _amount(quota["spec"]["hard"][name])

    def _pod(self, key, pod):
        before, old, new = self.pods.pop(key, None), self._charges.pop(key, Counter()), Counter()
        namespace = key.partition("/")[0]
        if pod is not None:
            self.pods[key] = pod
            if "nodeName" in pod["spec"] and _asks(pod):
                self._check(key, before, pod)
            for card, amounts in recount([pod]).items():
                for column, amount in enumerate(amounts):
                    new[card, column] += amount
                    new[namespace, column] += amount
            self._charges[key] = new
        self.used.subtract(old)
        self.used.update(new)
        for account in (new - old).keys() & self._limits.keys():
            limit = f"{'quota' if account[0] == namespace else 'card'} {COLUMNS[account[1]]}"
            self.reached[limit] += self.used[account] == self._limits[account]
            if self.used[account] > self._limits[account]:
                self._fault(f"{limit} of {account[0]}: {self.used[account]} of {self._limits[account]}")

    def _check(self, key, before, pod):
        notes, earlier = _notes(pod), _notes(before) if before else {}
        if ALLOCATED not in notes:
            self._fault(f"{key} was bound without cards")
            return
        self.tally["binds"] += ALLOCATED not in earlier
        self.tally["moves"] += earlier.get(ALLOCATED, notes[ALLOCATED]) != notes[ALLOCATED]
        granted, given = slices(pod), json.loads(notes.get(GIVEN, "{}"))
        self.tally["containers"] += 0 if GIVEN in earlier else len(given)
        for name, (count, memory, cores) in _asks(pod).items():
            own = granted.get(name, [])
            if [part[1:] for part in own] != [(memory, cores)] * count:
                self._fault(f"{key} was not granted what {name} asked for")
            if not {part[0] for part in own} <= set(self._cards[pod["spec"]["nodeName"]]):
                self._fault(f"{key} was granted a card of another node")
            if (given or pod["status"]["phase"] == "Running") and _read(given.get(name)) != own:
                self._fault(f"container {name} of {key} was given a slice that is not its own")

    def _fits(self, pod):
        [(count, memory, cores)] = _asks(pod).values()

        def room(account, amounts):
            return all(
                self.used[account, column] + amount <= self._limits.get((account, column), float("inf"))
                for column, amount in enumerate(amounts)
            )

        selector = pod["spec"]["nodeSelector"].items()
        return room(pod["metadata"]["namespace"], (count, count * memory, count * cores)) and any(
            sum(room(card, (1, memory, cores)) for card in self._cards[name]) >= count
            for name, node in self.nodes.items()
            if selector <= node["metadata"]["labels"].items()
        )

    def _fault(self, text):
        self.faults.setdefault(text, self._revision)


def _notes(item):
    return item["metadata"].get("annotations", {})


def _amount(quantity):
    """The API server writes 4000 as 4k."""
    return int(quantity.replace("k", "000"))


def _asks(pod):
    """By container: cards, and the memory and cores of each."""
    limits = {c["name"]: c.get("resources", {}).get("limits") for c in pod["spec"]["containers"]}
    return {
        name: tuple(_amount(own[f"nvidia.com/{what}"]) for what in ("gpu", "gpumem", "gpucores"))
        for name, own in limits.items()
        if own
    }


def _read(variables):
    cards = variables["NVIDIA_VISIBLE_DEVICES"].split(",") if variables else []
    return [
        (
            card,
            int(variables[f"CUDA_DEVICE_MEMORY_LIMIT_{index}"][:-1]),
            int(variables["CUDA_DEVICE_SM_LIMIT"]),
        )
        for index, card in enumerate(cards)
    ]
