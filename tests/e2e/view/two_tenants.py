"""Two namespaces that fight over four cards. Every name of the rival's holds its namespace's, the marker."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import yaml

from tests.support.gangs import member_of, priority
from tests.support.queued_cluster import queue_json
from tests.support.rules import until_listed, worker
from tests.support.waiting import until
from tests.support.world import HOLD, World, world_in
from tonnage.model.queue import QUEUES_PATH
from tonnage_cli.cluster import administer

HELD = {HOLD: "terminating"}
_RBAC = "/apis/rbac.authorization.k8s.io/v1"


@dataclass
class TwoTenants:
    own: World
    rival: World
    uids: set = field(default_factory=set)  # of the rival's pods and their owners

    @property
    def marker(self):
        return self.rival.namespace

    def leaks(self, text):
        return [secret for secret in (self.marker, *self.uids) if secret in text]

    async def add_rival_pods(self, what, count=1, *, spec=None, annotations=None):
        name, rival = f"{what}-{self.marker}", self.rival
        marks = member_of(name, count) if count > 1 else {"annotations": {}}
        marks["annotations"] |= (annotations or {}) | {
            "tonnage.io/simulated-use": "memory=100,cores=0,idle=9000"
        }
        spec = {"nodeSelector": {"test": self.own.namespace}} | (spec or {})
        names = [f"{name}-{index}" for index in range(count)]
        for each in names:
            self.uids.add((await rival.add_pod(each, worker(), spec=spec, **marks))["metadata"]["uid"])
        return names

    async def add_own_gang(self, name, annotations=None):
        marks = member_of(name, 2)
        marks["annotations"] |= annotations or {}
        for index in range(2):
            await self.own.add_pod(f"{name}-{index}", worker(), **marks)

    async def lose_a_gang_to_the_rival(self):
        own = self.own
        for name in "first", "second":
            await own.add_pod(name, worker(), annotations={"tonnage.io/preemptible": "false"})
        await self.add_own_gang("pair", HELD)
        for name in "first", "second", "pair-0", "pair-1":
            await own.running(name)
        members = await self.add_rival_pods("gang", 2)
        for name in "pair-0", "pair-1":
            await own.until_pod(name, lambda pod: "deletionTimestamp" in pod["metadata"])
        for name in "pair-0", "pair-1":
            await own.annotate(name, {HOLD: None})
        for name in members:
            await self.rival.running(name)

    async def begin_to_reclaim_a_card(self):
        await self.own.delete("second")
        [borrower] = await self.add_rival_pods("borrower", annotations=HELD)
        await self.rival.running(borrower)
        await self.own.add_pod("claimant", worker())
        await until(lambda: self.own.kubernetes_events("Preempting"))

    async def wait_behind_the_rival(self):
        await self.add_rival_pods("waiter", 2, spec=await priority(self.own, 1000, "Never"))
        await self.own.add_pod(
            "late", worker(), spec={"nodeSelector": {"kubernetes.io/hostname": await self._rivals_node()}}
        )
        await self.add_own_gang("wide")
        await until_listed(self.rival, f"waiter-{self.marker}", lambda work: work["state"] == "waiting")
        for name in "late", "wide":
            await until_listed(self.own, name, lambda work: work["state"] == "waiting")

    async def _rivals_node(self):
        return (await self.rival.pod(f"gang-{self.marker}-0"))["spec"]["nodeName"]


@asynccontextmanager
async def busy_cluster(own):
    """The own namespace has lost pods to the rival, is evicting one of its, and has more that wait."""
    async with world_in(own.stack) as rival:
        both = TwoTenants(own, rival)
        queues = [
            queue_json("lab", namespaces=[], guarantee=4),
            queue_json("ours", namespaces=[own.namespace], parent="lab", guarantee=2),
            queue_json(both.marker, parent="lab", guarantee=2),
        ]
        for _ in range(4):
            await own.add_node()
        await own.set_quota(gpu=10)
        await rival.set_quota(both.marker, gpu=10)
        try:
            for queue in queues:
                await own.kube.post(QUEUES_PATH, queue, dict)
            await until(lambda: _has_status(own, both.marker))
            await both.lose_a_gang_to_the_rival()
            await both.begin_to_reclaim_a_card()
            await both.wait_behind_the_rival()
            yield both
        finally:
            await own.kube.delete(QUEUES_PATH)


async def _has_status(world, queue):
    return (await world.kube.get(f"{QUEUES_PATH}/{queue}", dict)).get("status", {}).get("guarantee") == "2"


async def kubeconfig_for(world, role, folder, context_namespace=""):
    """The kubeconfig of an account that has one of Kubernetes' own roles in the world's namespace."""
    home, name = f"namespaces/{world.namespace}", f"{role}-{len(list(folder.iterdir()))}"
    await world.kube.post(f"/api/v1/{home}/serviceaccounts", {"metadata": {"name": name}}, dict)
    binding = {
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": world.namespace}],
    }
    await world.kube.post(f"{_RBAC}/{home}/rolebindings", binding, dict)
    made = await world.kube.post(f"/api/v1/{home}/serviceaccounts/{name}/token", {"spec": {}}, dict)
    config = yaml.safe_load(world.stack.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": made["status"]["token"]}
    config["contexts"][0]["context"]["namespace"] = context_namespace or world.namespace
    (path := folder / name).write_text(yaml.safe_dump(config))
    async with administer(path) as kube:
        asked = {
            "spec": {"resourceAttributes": {"namespace": world.namespace, "verb": "list", "resource": "pods"}}
        }

        async def authorized():
            review = await kube.post("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", asked, dict)
            return review["status"]["allowed"]

        await until(authorized)
    return path
