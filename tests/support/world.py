"""One test's corner of a running stack: its own namespace, and nodes that only its pods select."""

import asyncio
import json
import os
import signal
import ssl
import uuid
from contextlib import asynccontextmanager, contextmanager, suppress

import aiohttp
import nats

from tests.support.recount import recount
from tests.support.tenant import exempt
from tests.support.waiting import until
from tonnage.kube.client import Rejected
from tonnage_cli.cluster import administer, create
from tonnage_cli.simulation.nodes import SIMULATED_LABEL, card_id, simulated_node
from tonnage_cli.stack.processes import living

LOCK = "hami.io/mutex.lock"
HOLD = "tonnage.io/simulated-hold"
# No kube-scheduler has this name, so the test itself calls filter and bind.
BY_HAND = "by-hand"


def container(name="app", *, gpu=1, sidecar=False, **amounts):
    names = {"mem": "gpumem", "percent": "gpumem-percentage", "cores": "gpucores"}
    limits = {
        f"nvidia.com/{names[key]}" if key in names else key: str(value) for key, value in amounts.items()
    }
    if gpu:
        limits["nvidia.com/gpu"] = str(gpu)
    extra = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "image": "none", "resources": {"limits": limits}, **extra}


def waiting_reason(pod):
    conditions = pod["status"].get("conditions", [])
    return "".join(c.get("message", "") for c in conditions if c["type"] == "PodScheduled")


class World:
    def __init__(self, stack, kube, bus, http):
        self.stack, self.kube, self.bus, self.http = stack, kube, bus, http
        self.urls = stack.status().urls
        self.namespace = f"t{uuid.uuid4().hex[:8]}"
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        self.nodes = []
        self.events = []
        self.controllers = []  # by path

    async def add_node(
        self,
        *,
        cards=1,
        memory=16000,
        kubelet=True,
        annotations=None,
        cpu=None,
        labels=None,
        resources=None,
        **rest,
    ):
        name = f"{self.namespace}-{len(self.nodes)}"
        self.nodes.append(name)
        node = simulated_node(name, cards=cards, memory=memory, **rest)
        node["metadata"]["labels"] |= {"test": self.namespace, SIMULATED_LABEL: str(kubelet).lower()}
        node["metadata"]["annotations"] |= annotations or {}
        node["metadata"]["labels"] |= labels or {}
        for side in ("capacity", "allocatable"):
            node["status"][side] |= {name: str(amount) for name, amount in (resources or {}).items()}
        if cpu:
            node["status"]["allocatable"]["cpu"] = cpu
        await create(self.kube, node)
        if not annotations:
            await self.until_placeable(name)
        return name

    async def until_placeable(self, node, subject="tonnage.scheduler.place"):
        async def known():
            pod = {"spec": {"containers": [container(mem=1)]}}
            return (await self.request(subject, {"pod": pod, "nodes": [node]})).get("node")

        await until(known)

    def card(self, node, index=0):
        return card_id(node, index)

    async def set_quota(self, name="gpu", *, factor=1, **limits):
        names = {"gpu": "nvidia.com/gpu", "mem": "nvidia.com/gpumem", "cores": "nvidia.com/gpucores"}
        spec = {"hard": {f"limits.{names[key]}": str(value) for key, value in limits.items()}}
        path = f"/api/v1/namespaces/{self.namespace}/resourcequotas"
        try:
            await self.kube.post(path, {"metadata": {"name": name}, "spec": spec}, dict)
        except Rejected:
            await self.kube.patch(f"{path}/{name}", {"spec": spec}, dict)

        async def seen():
            known = await self.limits()
            return all(
                (limit := known.get(names[key]))
                and (
                    limit["amount"] == value * factor or (limit["source"] != name and limit["amount"] < value)
                )
                for key, value in limits.items()
            )

        await until(seen)

    async def limits(self):
        quotas = (await self.query(namespace=self.namespace)).get("quotas")
        return quotas[0]["limits"] if quotas else {}

    def manifest(self, name, *containers, inits=(), annotations=None, labels=None, spec=None, **amounts):
        return {
            "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
            "spec": {
                "containers": list(containers) or [container(**amounts)],
                "initContainers": list(inits),
                "nodeSelector": {"test": self.namespace},
                **(spec or {}),
            },
        }

    async def add_pod(self, name, *containers, scheduler=None, spec=None, **rest):
        spec = (spec or {}) | ({"schedulerName": scheduler} if scheduler else {})
        return await self.kube.post(self.pods_path, self.manifest(name, *containers, spec=spec, **rest), dict)

    async def add_exempt_pod(self, name, *containers, **rest):
        """A pod that is stored as written, as in a namespace that an administrator has exempted."""
        async with exempt(self.kube, self.namespace):
            return await self.add_pod(name, *containers, **rest)

    async def pod(self, name):
        return await self.kube.get(f"{self.pods_path}/{name}", dict)

    async def pods(self):
        return (await self.kube.get(self.pods_path, dict))["items"]

    async def annotate(self, name, annotations):
        return await self.kube.patch(
            f"{self.pods_path}/{name}", {"metadata": {"annotations": annotations}}, dict
        )

    async def annotate_node(self, node, annotations):
        await self.kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"annotations": annotations}}, dict)

    async def delete(self, name, grace=0):
        """With no grace period, it ends the pod first, as a kubelet does that has stopped its containers."""
        if not grace and (await self.pod(name))["spec"].get("nodeName"):
            await self.kube.patch(f"{self.pods_path}/{name}/status", {"status": {"phase": "Failed"}}, dict)
        await self.kube.delete(f"{self.pods_path}/{name}", {"gracePeriodSeconds": grace})

    async def delete_by_force(self, name):
        await self.kube.delete(f"{self.pods_path}/{name}", {"gracePeriodSeconds": 0})

    async def lock(self, node, key=LOCK):
        return (await self.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"]["annotations"].get(key)

    async def until_unlocked(self, node, key=LOCK):
        async def unlocked():
            return await self.lock(node, key) is None

        await until(unlocked)

    async def until_pod(self, name, condition):
        async def check():
            pod = await self.pod(name)
            assert condition(pod), json.dumps(pod["status"])
            return pod

        return await until(check)

    async def running(self, name):
        return await self.until_pod(name, lambda pod: pod["status"]["phase"] == "Running")

    async def waiting(self, name, reason):
        pod = await self.until_pod(name, lambda pod: reason in waiting_reason(pod))
        assert "nodeName" not in pod["spec"]
        return waiting_reason(pod)

    async def request(self, subject, body):
        """The reply, or {} while the service is away."""
        try:
            return json.loads((await self.bus.request(subject, json.dumps(body).encode(), 5)).data)
        except nats.errors.Error:
            return {}

    async def query(self, **query):
        return await until(lambda: self.request("tonnage.accounting.query", query))

    async def claims(self):
        return {claim["name"]: claim for claim in (await self.query(namespace=self.namespace))["claims"]}

    async def accounts(self):
        """The ledger's totals: by card (slots, memory, cores), and the namespace's (memory, cores)."""
        cards = {}
        for node in self.nodes:
            for account in (await self.query(node=node))["nodes"]:
                cards |= {id_: (u["slots"], u["memory"], u["cores"]) for id_, u in account["used"].items()}
        quotas = (await self.query(namespace=self.namespace))["quotas"]
        used = quotas[0]["used"] if quotas else {}
        return cards, (used.get("nvidia.com/gpumem", 0), used.get("nvidia.com/gpucores", 0))

    async def until_accounts(self, expected):
        async def equal():
            assert await self.accounts() == expected
            return True

        await until(equal)

    async def card_sizes(self):
        nodes = (await self.kube.get("/api/v1/nodes", dict, {"labelSelector": f"test={self.namespace}"}))[
            "items"
        ]
        texts = (node["metadata"]["annotations"].get("hami.io/node-nvidia-register", "[]") for node in nodes)
        return {card["id"]: card["devmem"] for text in texts for card in json.loads(text)}

    async def until_ledger_equals_recount(self):
        async def equal():
            pods, sizes = await self.pods(), await self.card_sizes()
            cards, billed = recount(pods), recount(pods, lambda card: sizes[card])
            quota = tuple(sum(load[column] for load in billed.values()) for column in (1, 2))
            assert await self.accounts() == (cards, quota)
            return (cards,)

        return (await until(equal))[0]

    async def call(self, route, body, url=None):
        async with self.http.post(f"{url or self.urls['scheduler']}/{route}", json=body) as response:
            assert response.status == 200, await response.text()
            return await response.json()

    async def filter(self, pod, nodes=None, url=None):
        return await self.call(
            "filter", {"Pod": pod, "NodeNames": self.nodes if nodes is None else nodes}, url
        )

    async def hold(self, pod, node, url=None):
        """Filters until that replica has heard of the node."""

        async def held():
            return (await self.filter(pod, [node], url)).get("NodeNames") == [node]

        await until(held)

    async def bind(self, pod, node, url=None):
        """The error, which is empty on success."""
        meta = pod["metadata"]
        body = {
            "PodName": meta["name"],
            "PodNamespace": meta["namespace"],
            "PodUID": meta["uid"],
            "Node": node,
        }
        return (await self.call("bind", body, url))["Error"]

    async def status_of(self, url):
        try:
            async with self.http.get(url) as response:
                return response.status
        except aiohttp.ClientError:
            return None

    async def until_ready(self, *services):
        async def ready():
            return all([await self.status_of(f"{self.urls[name]}/readyz") == 200 for name in services])

        await until(ready)

    def pid(self, service):
        return self.stack.status().pids[service][0]

    @contextmanager
    def paused(self, service):
        pid = living(self.stack)[service].pid
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)

    async def restart(self, service, how=signal.SIGKILL):
        """Ends the process, and waits until the stack has replaced it."""
        old = self.pid(service)
        os.kill(old, how)
        await until(lambda: self.stack.status().pids[service] not in ([], [old]))

    async def kubernetes_events(self, reason, namespace=None):
        path = f"/api/v1/namespaces/{namespace or self.namespace}/events"
        return (await self.kube.get(path, dict, {"fieldSelector": f"reason={reason}"}))["items"]

    def heard(self, kind):
        return [event for event in self.events if event["event"].startswith(kind)]

    async def _hear(self, message):
        event = json.loads(message.data)
        if event.get("namespace") == self.namespace or event.get("node") in self.nodes:
            self.events.append(event)


@asynccontextmanager
async def world_in(stack):
    async def ignore(error):
        pass

    url = stack.status().urls["nats"]
    bus = await nats.connect(url, max_reconnect_attempts=-1, reconnect_time_wait=0.1, error_cb=ignore)
    connector = aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=stack.ca_file))
    async with administer(stack.kubeconfig) as kube, aiohttp.ClientSession(connector=connector) as http:
        world = World(stack, kube, bus, http)
        await world.until_ready("accounting", "scheduler", "admission")
        await bus.subscribe("tonnage.events.>", cb=world._hear)
        await kube.post("/api/v1/namespaces", {"metadata": {"name": world.namespace}}, dict)
        with suppress(Rejected):  # The controller may be first.
            account = {"metadata": {"name": "default"}}
            await kube.post(f"/api/v1/namespaces/{world.namespace}/serviceaccounts", account, dict)
        try:
            yield world
        finally:
            await bus.close()
            for path in world.controllers:
                await kube.delete(path)
            await kube.delete(world.pods_path, {"gracePeriodSeconds": 0})
            await asyncio.gather(
                *(kube.delete(f"/api/v1/nodes/{n}") for n in world.nodes), return_exceptions=True
            )
