"""A small, crowded cluster, and the people who keep changing it."""

import asyncio
import json

from tests.simulation.checker import ACME, NVIDIA
from tests.simulation.store import key_of, notes_of

_NAMESPACES = "red", "blue"
_NAMES = 12
_CPUS = 16
_PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}


class Users:
    def __init__(self, world):
        self._world, self._random = world, (random := world.random)
        self.nodes = [f"n{number}" for number in range(random.choice((1, 2, 2, 3)))]
        self.cards = {}
        self.held_back = set()  # the UIDs of pods that kube-scheduler will not bind, for reasons of its own
        words = world.plot.vendors or random.choice((["NVIDIA"], ["NVIDIA"], ["NVIDIA", "Acme"], ["Acme"]))
        self._vendors = [vendor for vendor in (NVIDIA, ACME) if vendor.word in words]
        self._edits = []
        self._limits = 0
        rare = random.sample(
            ("touch", "touch", "set_quota", "sicken", "edit", "replace"), random.randint(0, 4)
        )
        deeds = ["create"] * 6 + ["delete"] * random.choice((1, 3))
        deeds += rare if world.plot.deeds is None else world.plot.deeds
        self._deeds = [getattr(self, f"_{deed}") for deed in deeds]

    def build(self):
        random, store = self._random, self._world.store
        for node in self.nodes:
            allocatable = {vendor.count: "30" for vendor in self._vendors} | {"cpu": str(_CPUS)}
            store.create(
                "nodes", {"metadata": {"name": node}, "status": {"allocatable": allocatable}}, "admin"
            )
            for vendor in self._vendors:
                self.cards[node, vendor] = [
                    {
                        "id": f"{node}-{vendor.word}{index}",
                        "index": index,
                        "type": vendor.word,
                        "health": True,
                    }
                    | {
                        "count": random.choice((1, 2, 4)),
                        "devmem": random.choice((8000, 16000)),
                        "devcore": 100,
                    }
                    for index in range(random.choice((2, 2, 3)))
                ]
                self._register(node, vendor)
        for namespace in _NAMESPACES:
            store.create("resourcequotas", {"metadata": {"name": "q", "namespace": namespace}}, "admin")
            if random.random() < 0.6:
                self._set_quota(namespace)

    async def run(self):
        random, weather = self._random, self._world.weather
        while weather.stormy:
            for _ in range(random.choice((1, 1, 1, 4))):
                random.choice(self._deeds)()
            await asyncio.sleep(random.expovariate(1.5))
        for pod, annotations in reversed(self._edits):
            self._annotate(pod, annotations)

    def meddle(self, key):
        """As a controller that annotates a pod just when Tonnage is writing to it."""
        pod = self._world.store.objects["pods"].get(key)
        if pod and self._world.weather.strikes("a write to a pod that is being bound"):
            self._touch(pod)

    def crowd(self):
        for _ in range(3):
            self._create()

    def lift_quotas(self):
        for namespace in _NAMESPACES:
            self._set_quota(namespace, 10)

    def nodes_for(self, pod):
        return pod["metadata"]["labels"]["nodes"].split()

    def _create(self, key=None):
        random = self._random
        namespace, name = key = key or (random.choice(_NAMESPACES), f"p{random.randrange(_NAMES)}")
        if old := self._world.store.objects["pods"].get(key):
            if old["status"]["phase"] not in ("Succeeded", "Failed"):
                return
            self._world.store.delete("pods", key, "user")
        inits = [self._container("init")] * (random.random() < 0.2)
        if inits and random.random() < 0.3:
            inits[0]["restartPolicy"] = "Always"
        apps = [self._container(f"app{number}") for number in range(random.choice((1, 1, 1, 2)))]
        spec = {"containers": apps, "initContainers": inits, "priority": random.choice((0, 0, 0, 10))}
        spec |= {"schedulerName": "tonnage-scheduler"} | (
            {"affinity": _PREFERENCE} if random.random() < 0.2 else {}
        )
        nodes = random.choice((self.nodes, self.nodes, random.sample(self.nodes, 1)))
        meta = {"name": name, "namespace": namespace, "labels": {"nodes": " ".join(nodes)}}
        self._world.store.create(
            "pods", {"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}, "user"
        )

    def _container(self, name):
        random = self._random
        vendor = random.choice(self._vendors)
        limits = {vendor.count: random.choice((1, 1, 1, 2)), vendor.cores: random.choice((10, 30, 60))}
        limits["cpu"] = random.choice((1, 4))
        if vendor is NVIDIA and random.random() < 0.3:
            limits[vendor.percent] = random.choice((25, 50, 75))
        else:
            limits[vendor.memory] = random.choice((2000, 3000, 5000, 8000))
        return {"name": name, "resources": {"limits": {key: str(value) for key, value in limits.items()}}}

    def _some_pod(self):
        """Most often one that is on its way, since that is where the races are."""
        pods = list(self._world.store.objects["pods"].values())
        fresh = [pod for pod in pods if "startTime" not in pod["status"]]
        return self._random.choice(self._random.choice((pods, fresh)) or pods or [None])

    def _delete(self):
        if pod := self._some_pod():
            if pod["spec"].get("nodeName") and self._random.random() < 0.7:
                self._world.store.patch(
                    "pods", key_of(pod), {"metadata": {"deletionTimestamp": "now"}}, "user"
                )
            else:
                self._world.store.delete("pods", key_of(pod), "user")

    def _replace(self):
        if pod := self._some_pod():
            self._world.store.delete("pods", key_of(pod), "user")
            self._create(key_of(pod))

    def _touch(self, pod=None):
        if pod := pod or self._some_pod():
            self._annotate(pod, {"note": str(self._world.store.version)})

    def _edit(self):
        """Understates a running pod's allocation, or removes it, until the storm ends."""
        pods = self._world.store.objects["pods"].values()
        running = [p for p in pods if p["status"]["phase"] == "Running" and NVIDIA.allocated in notes_of(p)]
        if running:
            text = notes_of(pod := self._random.choice(running))[NVIDIA.allocated]
            self._edits.append((pod, {NVIDIA.allocated: text}))
            self._annotate(pod, {NVIDIA.allocated: self._random.choice((text.replace("000,", ","), None))})

    def _annotate(self, pod, annotations):
        if self._world.store.current(pod):
            self._world.store.patch("pods", key_of(pod), {"metadata": {"annotations": annotations}}, "user")

    def _set_quota(self, namespace=None, times=1):
        random, hard = self._random, {}
        # No two are equal, so that the checker can tell which one a ledger has heard of.
        self._limits += 1
        for vendor in self._vendors:
            hard[f"limits.{vendor.memory}"] = str(times * random.choice((8000, 14000, 24000)) + self._limits)
            hard[f"limits.{vendor.cores}"] = str(times * random.choice((100, 200, 1000)))
        key = namespace or random.choice(_NAMESPACES), "q"
        self._world.store.patch("resourcequotas", key, {"spec": {"hard": hard}}, "admin")

    def _sicken(self):
        node, vendor = self._random.choice(list(self.cards))
        card = self._random.choice(self.cards[node, vendor])
        card["health"] = not card["health"]
        self._register(node, vendor)

    def _register(self, node, vendor):
        annotations = {vendor.register: json.dumps(self.cards[node, vendor])}
        self._world.store.patch("nodes", ("", node), {"metadata": {"annotations": annotations}}, "plugin")
