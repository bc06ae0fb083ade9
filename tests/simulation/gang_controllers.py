"""The Jobs and the people that make gangs' pods, and replace them."""

from tests.simulation.gang_checker import GROUP, LEAF, PREFERRED, REQUIRED, SIZE, gang_of, owner_of
from tests.simulation.kubernetes_rules import KEPT_APART
from tests.simulation.store import has_ended, key_of, merged, node_of


class GangControllers:
    def __init__(self, world, users):
        self._world, self._random, self._users = world, world.random, users
        self._gangs = []  # the pods of each, whether or not they exist
        self._made = 0

    def create(self):
        """Now and then it is a member short, has one to spare, or has a leader unlike the rest."""
        random, users, name = self._random, self._users, self._new_name()
        size = random.choice((2, 2, 3))
        topology = dict.fromkeys(random.choice(((), (REQUIRED,), (REQUIRED,), (PREFERRED,))), LEAF)
        meta = {"namespace": users.some_namespace(), "annotations": {SIZE: str(size)} | topology}
        meta["labels"] = {GROUP: name, "nodes": " ".join(users.nodes)}
        spec = {"containers": [users.container("app")], "initContainers": [], "priority": 0}
        spec |= {"schedulerName": "tonnage-scheduler", "terminationGracePeriodSeconds": 1}
        pod = merged({"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}, users.rank())
        if random.random() < 0.5:
            pod = merged(pod, {"spec": {"priority": 0, "priorityClassName": None}})
        pod = merged(pod, KEPT_APART if random.random() < 0.15 else {})
        pod = merged(pod, _of_job(name) if random.random() < 0.7 else {})
        count = size + random.choice((-1, 0, 0, 0, 0, 0, 1))
        members = [merged(pod, {"metadata": {"name": f"{name}-{n}"}}) for n in range(max(count, size))]
        if random.random() < 0.2:
            members[0] = merged(members[0], {"spec": {"containers": [users.container("app")]}})
        self._start(members, count)

    def rejoin(self):
        """As a Job, which replaces the members that have ended or are missing."""
        for member in self._random.choice(self._gangs[-3:] or [()]):
            self.enlist(member)

    def rerun(self):
        """Makes a second Job under a gang's name. The first makes no more pods, and its bound ones stay."""
        if members := self._some_job():
            self._gangs.remove(members)
            for pod in self._pods_of(members):
                if not node_of(pod):
                    self._users.withdraw(pod)
            name = self._new_name()
            renamed = (merged(each, {"metadata": {"name": f"{name}-{n}"}}) for n, each in enumerate(members))
            members = [merged(member, _of_job(name)) for member in renamed]
            self._start(members, len(members) - self._random.choice((0, 0, 1)))

    def complete(self):
        """A Job's running pods all succeed, and it then makes one more."""
        if (members := self._some_job()) and (pods := self._pods_of(members)):
            running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
            for pod in running:
                self._users.finish(pod)
            if running:
                last = merged(members[-1], {"metadata": {"name": f"{self._new_name()}-last"}})
                self._world.store.create("pods", last, "user")

    def manifest_of(self, pod):
        """What a pod's controller would make in its place, or None."""
        return next((each for gang in self._gangs for each in gang if key_of(each) == key_of(pod)), None)

    def enlist(self, manifest):
        store = self._world.store
        if GROUP in manifest["metadata"]["labels"] and not self.manifest_of(manifest):
            return
        if (old := store.objects["pods"].get(key_of(manifest))) and has_ended(old):
            store.delete("pods", key_of(old), "user")
        if key_of(manifest) not in store.objects["pods"]:
            store.create("pods", manifest, "user")

    def _start(self, members, count):
        self._gangs.append(members)
        for member in members[:count]:
            self._world.loop.later(self._world.weather.while_(1), self.enlist, member)

    def _new_name(self):
        self._made += 1
        return f"g{self._made}"

    def _some_job(self):
        return self._random.choice([gang for gang in self._gangs[-3:] if owner_of(gang[0])] or [None])

    def _pods_of(self, members):
        pods = self._world.store.objects["pods"].values()
        return [pod for pod in pods if gang_of(pod) == gang_of(members[0])]


def _of_job(name):
    return {"metadata": {"ownerReferences": [{"kind": "Job", "name": name, "uid": name, "controller": True}]}}


def as_gang(pod, size):
    """So many copies of a pod, as a gang of its name unless there is only one."""
    name = pod["metadata"]["name"]
    marks = {"labels": {GROUP: name}, "annotations": {SIZE: str(size)}} if size > 1 else {}
    return [merged(pod, {"metadata": marks | {"name": f"{name}-{n}"}}) for n in range(size)]
