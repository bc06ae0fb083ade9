"""A small, crowded cluster, and the people who keep changing it."""

import asyncio
import json
from functools import partial

from tests.simulation.checker import ACME, NVIDIA, vendor_of
from tests.simulation.evictions import GUARDED, budget
from tests.simulation.gang_checker import LEAF, gang_of
from tests.simulation.gang_controllers import GangControllers, as_gang
from tests.simulation.kubernetes_rules import CPUS, HOST, KEPT_APART
from tests.simulation.preemption_checker import PREEMPTIBLE
from tests.simulation.quotas import CLASSES, MODELS, NARROWED
from tests.simulation.store import key_of, merged, node_of, notes_of

_NAMES = 12
# The deeds that can take away room which a pod was given.
_UPSETTING = "set_quota", "sicken", "edit", "run_inits_again", "delete_node"
_PREFERENCE = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}


class Users:
    namespaces = "red", "blue"

    def __init__(self, world):
        self._world, self._random = world, (random := world.random)
        gangs, self._narrowed = "gangs" in world.features, "narrowed quotas" in world.features
        sizes = (2, 3, 4) if gangs and "preemption" not in world.features else (1, 2, 2, 3)
        self.nodes = [f"n{number}" for number in range(random.choice(sizes))]
        self.leaves = {node: random.choice((*"aaabbb", None)) for node in self.nodes if gangs}
        self.disruptions = random.choice((0, 1, 1)) if "preemption" in world.features else 0
        self._gangs = GangControllers(world, self)
        self.cards = {}
        self.held_back = set()  # the UIDs of pods that kube-scheduler will not bind, for reasons of its own
        words = world.plot.vendors or random.choice((["NVIDIA"], ["NVIDIA"], ["NVIDIA", "Acme"], ["Acme"]))
        self._vendors = [vendor for vendor in (NVIDIA, ACME) if vendor.word in words]
        self._edits = []
        self._limits = 0
        rare = random.sample(("touch", "touch", "replace", *_UPSETTING), random.randint(0, 5))
        deeds = ["create"] * world.plot.loners + ["delete"] * random.choice((1, 3))
        deeds += rare if world.plot.deeds is None else world.plot.deeds
        deeds += ["gang", "gang", "rejoin", "restart_member"] * gangs
        deeds += ["narrow", "add_deadline"] * self._narrowed
        # Whether room that a pod was given stays there.
        self.steady = not {"narrow", *_UPSETTING} & set(deeds)
        controllers = self._gangs
        of_gangs = {"gang": controllers.create, "rejoin": controllers.rejoin}
        of_gangs |= {"rerun": controllers.rerun, "complete": controllers.complete}
        self._deeds = [of_gangs.get(deed) or getattr(self, f"_{deed}") for deed in deeds]

    def build(self):
        random, store = self._random, self._world.store
        store.listeners += self._envy, self._repent
        for node in self.nodes:
            allocatable = {vendor.count: "30" for vendor in self._vendors} | {"cpu": str(CPUS), "pods": "110"}
            meta = {
                "name": node,
                "labels": {HOST: node} | ({LEAF: leaf} if (leaf := self.leaves.get(node)) else {}),
            }
            store.create("nodes", {"metadata": meta, "status": {"allocatable": allocatable}}, "admin")
            for vendor in self._vendors:
                self.cards[node, vendor] = [
                    {
                        "id": f"{node}-{vendor.word}{index}",
                        "index": index,
                        "type": self._model(vendor),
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
        for namespace in self.namespaces:
            store.create("resourcequotas", {"metadata": {"name": "q", "namespace": namespace}}, "admin")
            named = {"metadata": {"name": "b", "namespace": namespace}}
            store.create("poddisruptionbudgets", named | budget(self._world, namespace), "admin")
            if random.random() < 0.6:
                self._set_quota(namespace)
            if self._narrowed:
                self._narrow(namespace)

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

    def supplant(self, key):
        """As a controller that replaces a pod just when it is being evicted."""
        pod = self._world.store.objects["pods"].get(key)
        if pod and self._world.weather.strikes("a victim that is replaced", (0, 0, 0.1)):
            self._replace(pod)

    def crowd(self):
        for _ in range(3):
            self._create()

    def lift_quotas(self):
        for namespace in self.namespaces:
            self._set_quota(namespace, 10)
        for key in [key for key in self._world.store.objects["resourcequotas"] if key[1] in NARROWED]:
            self._world.store.delete("resourcequotas", key, "admin")

    def finish_a_pod(self):
        if running := self._running():
            self.finish(self._random.choice(running))

    def replace_a_pod_by_a_small_one(self):
        self.finish_a_pod()
        pod = self.plain_pod("small", 0, cards=1, memory=1000, cores=10, cpu=4)
        self._world.loop.later(0.15, self._world.store.create, "pods", pod, "user")

    def finish(self, pod):
        self._set_status(pod, phase="Succeeded")

    def withdraw_waiting_pods(self):
        for pod in [pod for pod in self._world.store.objects["pods"].values() if not node_of(pod)]:
            self.withdraw(pod)

    def plain_pod(self, name, priority, *, cards, memory, cores, cpu):
        """A pod of one container, with no rules."""
        vendor = self._vendors[0]
        limits = {vendor.count: cards, vendor.memory: memory, vendor.cores: cores, "cpu": cpu}
        app = {"name": "app", "resources": {"limits": {key: str(value) for key, value in limits.items()}}}
        spec = {"containers": [app], "initContainers": [], "priority": priority}
        spec |= {"schedulerName": "tonnage-scheduler", "terminationGracePeriodSeconds": 1}
        meta = {"name": name, "namespace": self.some_namespace(), "labels": {"nodes": " ".join(self.nodes)}}
        return {"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}

    def some_namespace(self):
        return self._random.choice(self.namespaces)

    def add_urgent_pod(self):
        self._create((self.some_namespace(), "urgent"), priority=20)

    def nodes_for(self, pod):
        return [node for node in pod["metadata"]["labels"]["nodes"].split() if node in self.nodes]

    def _create(self, key=None, priority=None):
        random = self._random
        namespace, name = key = key or (random.choice(self.namespaces), f"p{random.randrange(_NAMES)}")
        if old := self._world.store.objects["pods"].get(key):
            if old["status"]["phase"] not in ("Succeeded", "Failed"):
                return
            self._world.store.delete("pods", key, "user")
        inits = [self.container("init")] * (random.random() < 0.2)
        if inits and random.random() < 0.3:
            inits[0]["restartPolicy"] = "Always"
        apps = [self.container(f"app{number}") for number in range(random.choice((1, 1, 1, 2)))]
        if len(inits + apps) == 1 and random.random() < 0.2:
            apps[0]["resources"]["limits"][vendor_of(apps[0]).cores] = "0"
        spec = {"containers": apps, "initContainers": inits, "priority": random.choice((0, 0, 0, 10))}
        spec |= {"schedulerName": "tonnage-scheduler"} | (
            {"affinity": _PREFERENCE} if random.random() < 0.2 else {}
        )
        spec["terminationGracePeriodSeconds"] = random.choice((0, 1, 4))
        if self._narrowed and random.random() < 0.3:
            spec["activeDeadlineSeconds"] = 3600
        nodes = random.choice((self.nodes, self.nodes, random.sample(self.nodes, 1)))
        # Otherwise only kube-scheduler knows the pod's nodes, as with a rule that Tonnage does not model.
        if len(nodes) == 1 and (self._world.plot.checks_turns or random.random() < 0.5):
            spec["nodeSelector"] = {HOST: nodes[0]}
        meta = {"name": name, "namespace": namespace, "labels": {"nodes": " ".join(nodes)}}
        pod = {"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}
        pod = merged(pod, KEPT_APART if random.random() < 0.1 else {})
        self._world.store.create("pods", merged(pod, self.rank(priority)), "user")

    def rank(self, priority=None):
        """What a pod has of a PriorityClass and a disruption budget."""
        random = self._random
        if not self._narrowed and "preemption" not in self._world.features:
            return {}
        priority = priority or random.choice((0, 0, 0, 10, 10, 20))
        spec = {"priority": priority, "priorityClassName": CLASSES[priority] or None}
        spec["preemptionPolicy"] = "Never" if random.random() < 0.2 else None
        labels = random.choice(({},) * 7 + (GUARDED, GUARDED, {PREEMPTIBLE: "false"}))
        return {"spec": spec, "metadata": {"labels": labels}}

    def _displace_gang(self):
        """Urgent work comes for a while that needs all of a node's CPU, if a gang runs."""
        if sum(map(bool, map(gang_of, self._running()))) > 1:
            store, size = self._world.store, self._random.choice((1, 2))
            pod = self.plain_pod(f"big{store.version}", 20, cards=1, memory=2000, cores=10, cpu=CPUS // size)
            for member in as_gang(pod, size):
                self._world.loop.later(8, self.withdraw, store.create("pods", member, "user"))

    def _restart_member(self):
        pods = self._world.store.objects["pods"].values()
        if running := [pod for pod in pods if gang_of(pod) and pod["status"]["phase"] == "Running"]:
            self._replace(self._random.choice(running))

    def _envy(self, write):
        """A gang's first Binding brings pods that want just what its other members hold."""
        pod, world = write.new, self._world
        landed = write.kind == "pods" and pod and write.old and node_of(pod) and not node_of(write.old)
        if landed and gang_of(pod) and world.weather.strikes("a gang's rival", (0, 0.3)):
            meta = {"name": f"r{write.version}", "namespace": key_of(pod)[0]}
            meta["labels"] = {"nodes": " ".join(self.nodes)}
            rival = {"metadata": meta, "spec": write.old["spec"], "status": {"phase": "Pending"}}
            world.loop.later(0, self._gangs.enlist, rival)

    def _repent(self, write):
        """Whoever may be the preemptor is deleted, with a gang half evicted."""
        world, victim = self._world, write.old
        if write.actor == "eviction" and gang_of(victim) and world.weather.strikes("a preemptor that goes"):
            for pod in world.store.objects["pods"].values():
                if not node_of(pod) and pod["spec"]["priority"] > victim["spec"]["priority"]:
                    world.loop.later(0, self.withdraw, pod)

    def withdraw(self, pod):
        if self._world.store.current(pod):
            self._world.store.delete("pods", key_of(pod), "user")

    def _model(self, vendor):
        return f"NVIDIA-{self._random.choice(MODELS)}" if self._narrowed and vendor is NVIDIA else vendor.word

    def container(self, name):
        random = self._random
        vendor = random.choice(self._vendors)
        limits = {vendor.count: random.choice((1, 1, 1, 2)), vendor.cores: random.choice((10, 30, 60))}
        limits["cpu"] = random.choice((1, 1, 4, 6))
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

    def _replace(self, pod=None):
        if pod := pod or self._some_pod():
            self._world.store.delete("pods", key_of(pod), "user")
            if member := self._gangs.manifest_of(pod):
                self._gangs.enlist(member)
            else:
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

    def _running(self):
        pods = self._world.store.objects["pods"].values()
        return [pod for pod in pods if pod["status"]["phase"] == "Running" and node_of(pod) in self.nodes]

    def _add_deadline(self):
        """The one edit that changes which scopes a running pod is in."""
        if pods := [pod for pod in self._running() if "activeDeadlineSeconds" not in pod["spec"]]:
            patch = {
                "spec": {"activeDeadlineSeconds": 3600},
                "metadata": {"labels": {"late-deadline": "yes"}},
            }
            self._world.store.patch("pods", key_of(self._random.choice(pods)), patch, "user")

    def _run_inits_again(self):
        """As a kubelet does for a while after it has lost the pod's sandbox."""
        if pods := [pod for pod in self._running() if pod["status"].get("initContainerStatuses")]:
            pod = self._random.choice(pods)
            self._set_status(pod, initContainerStatuses=[])
            done = partial(
                self._set_status, pod, initContainerStatuses=pod["status"]["initContainerStatuses"]
            )
            self._world.loop.later(self._world.weather.while_(4), done)

    def _set_status(self, pod, **status):
        if self._world.store.current(pod):
            self._world.store.patch("pods", key_of(pod), {"status": status}, "kubelet")

    def _delete_node(self):
        """As an autoscaler or a cloud does. Kubernetes removes its pods some time later."""
        world = self._world
        if len(self.nodes) > 1 and self._random.random() < 0.3:
            self.nodes.remove(node := self._random.choice(self.nodes))
            world.weather.tally["node deleted"] += 1
            world.checker.node_deleted(node)
            world.store.delete("nodes", ("", node), "admin")
            self._collect_orphans(node)

    def _collect_orphans(self, node):
        """For ever, since a Binding can still land on a node that is gone."""
        store = self._world.store
        for pod in [pod for pod in store.objects["pods"].values() if node_of(pod) == node]:
            if self._random.random() < 0.5:
                self._set_status(pod, phase="Failed")
                store.delete("pods", key_of(pod), "pod collector")
        self._world.loop.later(2, self._collect_orphans, node)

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
            hard[f"limits.{vendor.count}"] = str(times * random.choice((3, 6, 100)))
        key = namespace or random.choice(self.namespaces), "q"
        self._world.store.patch("resourcequotas", key, {"spec": {"hard": hard}}, "admin")

    def _narrow(self, namespace=None):
        """Makes, changes or deletes a quota on one model or one PriorityClass."""
        random, store = self._random, self._world.store
        namespace, name = key = namespace or random.choice(self.namespaces), random.choice([*NARROWED])
        self._limits += 1
        amounts = {
            vendor.memory: random.choice((3000, 8000, 14000)) + self._limits for vendor in self._vendors
        }
        amounts |= {vendor.cores: random.choice((60, 200)) for vendor in self._vendors}
        hard = {"spec": {"hard": {f"limits.{resource}": str(n) for resource, n in amounts.items()}}}
        if key not in store.objects["resourcequotas"]:
            quota = merged(NARROWED[name][1], {"metadata": {"name": name, "namespace": namespace}} | hard)
            store.create("resourcequotas", quota, "admin")
        elif random.random() < 0.5:
            store.patch("resourcequotas", key, hard, "admin")
        else:
            store.delete("resourcequotas", key, "admin")

    def _sicken(self):
        node, vendor = self._random.choice(list(self.cards))
        card = self._random.choice(self.cards[node, vendor])
        card["health"] = not card["health"]
        self._register(node, vendor)

    def _register(self, node, vendor):
        annotations = {vendor.register: json.dumps(self.cards[node, vendor])}
        if node in self.nodes:
            self._world.store.patch("nodes", ("", node), {"metadata": {"annotations": annotations}}, "plugin")
