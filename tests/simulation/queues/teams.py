"""Teams that share the cluster through queues, and the controllers that make their evicted pods again."""

from tests.simulation.checker import NVIDIA, USE_TYPE
from tests.simulation.gang_checker import gang_of
from tests.simulation.gang_controllers import as_gang
from tests.simulation.queues.tree import LABEL
from tests.simulation.store import key_of, merged, node_of, uid_of
from tests.simulation.users import Users

_MODELS = "A10", "H100"
_PARENT = "org"
_GATE = {"spec": {"schedulingGates": [{"name": "tonnage.io/queue"}]}}
_MOST_WAITING = 5


class Teams(Users):
    namespaces = "red", "blue", "green", "grey"

    def __init__(self, world):
        super().__init__(world)
        self._by_model = self._random.random() < 0.4
        self._has_parent = self._random.random() < 0.5
        self._has_quotas = self._random.random() < 0.2
        self._is_edited = "edit_queue" in world.plot.deeds
        self._manifests = {}  # by UID, each pod as it was submitted
        self._evicted = set()

    def build(self):
        store = self._world.store
        store.admit = lambda pod: merged(pod, _GATE)
        store.listeners.append(self._remake)
        super().build()
        for namespace in self.namespaces:
            store.create(
                "namespaces", {"metadata": {"name": namespace, "labels": {"team": namespace}}}, "admin"
            )
        for name in self._queue_names():
            if not self._is_edited or self._random.random() < 0.8:
                self._edit_queue(name)

    def rank(self, priority=None):
        random, ranked = self._random, super().rank(priority)
        if random.random() < 0.05:
            ranked = merged(ranked, {"metadata": {"labels": {LABEL: random.choice(self.namespaces)}}})
        if self._by_model and random.random() < 0.4:
            ranked = merged(ranked, {"metadata": {"annotations": {USE_TYPE: random.choice(_MODELS)}}})
        return ranked

    def submit(self, namespace, count, *, gang=False, **spec):
        """So many like pods of one card, or of a slice. Returns them."""
        random, store = self._random, self._world.store
        size = {"memory": random.choice((4000, 8000)), "cores": random.choice((0, 25, 50, 90))}
        pod = self.plain_pod(f"f{store.version}", random.choice((0, 0, 20)), cards=1, cpu=1, **size)
        pod = merged(pod, {"metadata": {"namespace": namespace}, "spec": spec})
        pods = as_gang(pod, count)
        if not gang:
            pods = [merged(pod, {"metadata": {"name": key_of(each)[1]}}) for each in pods]
        return [store.create("pods", each, "user") for each in pods]

    def _flood(self):
        """Meanwhile the owners of the oldest waiting pods give up, since each costs every cycle time."""
        waiting = [pod for pod in self._world.store.objects["pods"].values() if not node_of(pod)]
        for pod in waiting[:-_MOST_WAITING]:
            self.withdraw(pod)
        count = self._random.choice((1, 2, 2, 4))
        self.submit(self.some_namespace(), count, gang=count == 2 and self._random.random() < 0.5)

    def _remake(self, write):
        """A Deployment replaces an evicted pod at once. Other controllers wait until its name is free."""
        if write.kind != "pods":
            return
        pod, later = write.new or write.old, self._world.loop.later
        if write.old is None:
            meta = dict.fromkeys(("uid", "resourceVersion", "creationTimestamp"))
            self._manifests[uid_of(pod)] = merged(pod, {"metadata": meta})
        manifest = self._manifests[uid_of(pod)]
        if write.actor == "eviction" and not gang_of(pod) and key_of(pod)[1].startswith("f"):
            later(0, self._create_again, merged(manifest, {"metadata": {"name": f"f{write.version}-again"}}))
        elif write.actor == "eviction":
            self._evicted.add(uid_of(pod))
        elif write.new is None and uid_of(pod) in self._evicted:
            later(self._world.weather.moment(), self._create_again, manifest)

    def _create_again(self, manifest):
        if not key_of(manifest)[1].startswith("f"):
            self._gangs.enlist(manifest)
        elif key_of(manifest) not in self._world.store.objects["pods"]:
            self._world.store.create("pods", manifest, "user")

    def _queue_names(self):
        """No queue is named after the last namespace."""
        return [_PARENT] * self._has_parent + [*self.namespaces[:-1]]

    def _edit_queue(self, name=None):
        """Makes a queue, or writes its spec anew."""
        store, name = self._world.store, name or self._random.choice(self._queue_names())
        spec = self._parent_spec() if name == _PARENT else self._leaf_spec(name)
        if old := store.objects["queues"].get(("", name)):
            generation = old["metadata"]["generation"] + 1
            patch = {"metadata": {"generation": generation}, "spec": dict.fromkeys(old["spec"]) | spec}
            store.patch("queues", ("", name), patch, "admin")
        else:
            store.create("queues", {"metadata": {"name": name, "generation": 1}, "spec": spec}, "admin")

    def _delete_queue(self):
        if queues := list(self._world.store.objects["queues"]):
            self._world.store.delete("queues", self._random.choice(queues), "admin")

    def _relabel(self):
        patch = {"metadata": {"labels": {"team": self._random.choice(self.namespaces)}}}
        self._world.store.patch("namespaces", ("", self.some_namespace()), patch, "admin")

    def _parent_spec(self):
        limit = self._random.choice((None, None, 2, 3.5))
        return self._some(
            weight=(None, 2), minRuntimeSeconds=(None, 3), cards=(limit and [{"limit": str(limit)}],)
        )

    def _leaf_spec(self, name):
        random = self._random
        spec = self._some(
            parent=(None, _PARENT, _PARENT) if self._has_parent else (None,),
            weight=(None, None, 0, 0.5, 3),
            minRuntimeSeconds=(None, None, 0, 3, 8, 20),
            maxCardsPerPod=(None,) * 7 + ("0.5", "1"),
        )
        if random.random() < 0.3:
            spec["namespaceSelector"] = {"matchLabels": {"team": name}}
        else:
            spec["namespaces"] = [name] + [self.some_namespace()] * (random.random() < 0.2)
        if not self._by_model:
            return spec | {"cards": [self._entry(len(self.nodes))]}
        named = random.sample(_MODELS, random.choice((1, 2, 2)))
        rest = [{"limit": "1.5"}] * (random.random() < 0.2)
        return spec | {
            "cards": [{"model": model} | self._entry(len(self.nodes) / 2) for model in named] + rest
        }

    def _entry(self, scale):
        """The guarantees of three queues come to about the whole fleet."""
        guarantee = scale * self._random.choice((0, 0.5, 0.5, 1, 1, 1.5))
        text = "{:g}".format
        return self._some(
            guarantee=(text(guarantee),),
            reserved=(None,) * 4 + (text(guarantee / 2), text(guarantee)) if guarantee else (None,),
            limit=(None, None, None, text(guarantee + 0.5), text(guarantee + 1)),
        )

    def _some(self, **choices):
        chosen = {name: self._random.choice(each) for name, each in choices.items()}
        return {name: value for name, value in chosen.items() if value is not None}

    def _model(self, vendor):
        return f"NVIDIA-{self._random.choice(_MODELS)}" if vendor is NVIDIA else vendor.word

    def _set_quota(self, namespace=None, times=1):
        super()._set_quota(namespace, times if self._has_quotas else 20)
