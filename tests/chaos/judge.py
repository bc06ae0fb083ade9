"""Replays the API server's writes, and checks every limit after each. It uses none of the product's code."""

import json
from collections import Counter, defaultdict
from math import inf

from tests.support.recount import ALLOCATED, recount, slices

COLUMNS = "slots", "memory", "cores"
QUOTAS = {1: "limits.nvidia.com/gpumem", 2: "limits.nvidia.com/gpucores"}
LIMITS = (*(f"card {column}" for column in COLUMNS), "quota memory", "quota cores")
QUEUE_LIMIT = "queue limit"
GIVEN = "tonnage.io/simulated-env"
GROUP, SIZE = "scheduling.x-k8s.io/pod-group", "tonnage.io/gang-size"
EARMARKS = "tonnage.io/earmark", "tonnage.io/gang-earmark"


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
        # By namespace: its queue's guarantee and limit, in cards. Each queue has one namespace and one model.
        self._queues = {}
        # The UIDs that a waiting pod which may evict them has named, and those named from another queue.
        self._lawful, self._reclaimed = set(), set()
        # The gangs that have had a member bound, and those whose owner has deleted one.
        self._begun, self._ended = set(), set()
        readers = {"Pod": self._pod, "Node": self._node, "ResourceQuota": self._quota, "Queue": self._queue}
        for self._revision, kind, key, body in writes:
            readers[kind](key, body)

    def locks(self):
        return [name for name, node in self.nodes.items() if "hami.io/mutex.lock" in _notes(node)]

    def left_waiting(self):
        """The unbound pods of one container that would fit, with their gangs, if lower priorities went."""
        waiting = [key for key, pod in self.pods.items() if "nodeName" not in pod["spec"]]
        members = Counter(_gang(self.pods[key]) for key in waiting)
        return [
            key
            for key in waiting
            if len((pod := self.pods[key])["spec"]["containers"]) == 1
            and members[_gang(pod)] >= _size(pod)
            and self._fits(pod, _size(pod))
        ]

    def broken_gangs(self):
        """Those that are partly started or partly evicted, through no doing of their owners."""
        running = Counter(
            (_gang(pod), _size(pod))
            for pod in self.pods.values()
            if "nodeName" in pod["spec"] and not is_evicted(pod)
        )
        return [gang for (gang, size), count in running.items() if count < size and gang not in self._ended]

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

    def _queue(self, _, queue):
        [namespace], [entry] = queue["spec"]["namespaces"], queue["spec"]["cards"]
        self._queues[namespace] = float(entry["guarantee"]), float(entry["limit"])

    def _pod(self, key, pod):
        before, old, new = self.pods.pop(key, None), self._charges.pop(key, Counter()), Counter()
        namespace = key.partition("/")[0]
        if pod is None and _gang(before) and not is_evicted(before):
            self._ended.add(_gang(before))
        if pod is not None:
            self.pods[key] = pod
            self._check_eviction(key, before, pod)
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
        if namespace in self._queues and new - old:
            pods = [each for each in self._in(namespace) if recount([each])]
            used, (_, limit) = self._in_cards(pods), self._queues[namespace]
            self.reached[QUEUE_LIMIT] += used == limit
            if used > limit:
                self._fault(f"{QUEUE_LIMIT} of {namespace}: {used:g} of {limit:g}")

    def _in(self, namespace):
        return [pod for key, pod in self.pods.items() if key.partition("/")[0] == namespace]

    def _in_cards(self, pods):
        """The larger of their memory and their cores. All cards are of one size."""
        card = next(iter(self._cards.values()))[0]
        asks = [ask for pod in pods for ask in _asks(pod).values()]
        return max(
            sum(ask[0] * ask[column] for ask in asks) / self._limits[card, column] for column in (1, 2)
        )

    def _queue_of(self, pod):
        return namespace if (namespace := pod["metadata"]["namespace"]) in self._queues else None

    def _may_evict(self, pod, victim):
        """Cards that are kept for a waiting pod count as its queue's, and only the ledger knows of those."""
        if (queue := self._queue_of(victim)) == self._queue_of(pod):
            return _priority(pod) > _priority(victim)
        self._reclaimed.add(victim["metadata"]["uid"])
        return queue is None or self._in_cards(self._in(queue)) > self._queues[queue][0]

    def _check_eviction(self, key, before, pod):
        if "nodeName" not in pod["spec"]:
            for earmark in filter(None, map(_notes(pod).get, EARMARKS)):
                named = earmark.rpartition(";")[2].split(",")
                victims = [each for each in self.pods.values() if each["metadata"]["uid"] in named]
                self._lawful |= {each["metadata"]["uid"] for each in victims if self._may_evict(pod, each)}
        if is_evicted(pod) and not (before and is_evicted(before)):
            self.tally["evictions"] += 1
            is_reclaim = (uid := pod["metadata"]["uid"]) in self._reclaimed
            self.tally.update(["reclaims"] * is_reclaim)
            if uid not in self._lawful:
                why = (
                    "though its queue had borrowed nothing" if is_reclaim else "and not for a higher priority"
                )
                self._fault(f"{key} was evicted, {why}")

    def _check(self, key, before, pod):
        notes, earlier = _notes(pod), _notes(before) if before else {}
        if ALLOCATED not in notes:
            self._fault(f"{key} was bound without cards")
            return
        self.tally["binds"] += ALLOCATED not in earlier
        if (gang := _gang(pod)) and gang not in self._begun:
            self._begun.add(gang)
            self.tally["gangs"] += 1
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

    def _fits(self, pod, copies):
        """A gang's members are all alike, and take one card each."""
        [(count, memory, cores)] = _asks(pod).values()
        used = self.used.copy()
        queue, staying = self._queue_of(pod), []
        for key, other in self.pods.items():
            if self._queue_of(other) == queue and _priority(other) < _priority(pod):
                used.subtract(self._charges[key])
            elif self._queue_of(other) == queue and self._charges[key]:
                staying.append(other)
        if queue and self._in_cards([*staying, *[pod] * copies]) > self._queues[queue][1]:
            return False

        def room(account, amounts):
            """For how many times those amounts."""
            return min(
                (self._limits[account, column] - used[account, column]) // amount
                if (account, column) in self._limits
                else inf
                for column, amount in enumerate(amounts)
            )

        def seats(node):
            slices = [room(card, (1, memory, cores)) for card in self._cards[node]]
            return sum(slices) if count == 1 else sum(map(bool, slices)) // count

        selector = pod["spec"]["nodeSelector"].items()
        nodes = [name for name, node in self.nodes.items() if selector <= node["metadata"]["labels"].items()]
        quota = room(pod["metadata"]["namespace"], (count, count * memory, count * cores))
        return min(quota, sum(map(seats, nodes))) >= copies

    def _fault(self, text):
        self.faults.setdefault(text, self._revision)


def is_evicted(pod):
    """The API server marks a pod so for an eviction, as kube-scheduler does for a preemption of its own."""
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("DisruptionTarget", "True") for each in conditions)


def _gang(pod):
    name = pod["metadata"].get("labels", {}).get(GROUP)
    return name and f"{pod['metadata']['namespace']}/{name}"


def _size(pod):
    return int(_notes(pod).get(SIZE, 1))


def _priority(pod):
    return pod["spec"].get("priority", 0)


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
