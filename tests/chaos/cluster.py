"""A real control plane with two replicas of each service, as the chart lays them out."""

import asyncio
import dataclasses
import ssl
from contextlib import AsyncExitStack, asynccontextmanager, closing

import aiohttp
import yaml

from tests.chaos.bus import PASSWORD, Bus
from tests.chaos.history import History
from tests.chaos.processes import Processes
from tests.chaos.relay import relay
from tests.chart.helm import render
from tests.support.waiting import until
from tonnage.runtime.settings import load_settings
from tonnage_cli.cluster import administer, create
from tonnage_cli.manifests import NAMESPACE
from tonnage_cli.services import STARTED
from tonnage_cli.simulation.topology_model import simulated_model
from tonnage_cli.stack import bootstrap, credentials
from tonnage_cli.stack.command_lines import CommandLines
from tonnage_cli.stack.layout import Stack
from tonnage_cli.stack.ports import Ports

API = "kube-apiserver"
# The view is left out, so every trial also shows that scheduling does without it.
SERVICES = {name: service for name, service in STARTED.items() if name != "view"}
NODES = ["gpu-0", "gpu-1", "gpu-2", "probe-0", "shared-0", "train-0", "train-1"]


def replicas(service):
    return [f"{service}-0", f"{service}-1"]


def pod_of(replica):
    """The programs that share a pod with it."""
    return [replica, f"kube-{replica}"] if replica.startswith("scheduler") else [replica]


class Cluster(Processes):
    def __init__(self, stack, ports, lease_seconds, queues):
        super().__init__(stack)
        own = {
            "accounting": {"streamReplicas": 3} | ({"leaseSeconds": lease_seconds} if lease_seconds else {}),
            "admission": {"overQuota": "wait"},
            "preemption": {"enabled": True},
            "queues": {"enabled": queues},
            # Short, so that a run sees room being kept, and given up when the load stops.
            "reservations": {"afterSeconds": 2, "lapseSeconds": 3},
            "topology": {"provider": "test", "providerParams": {"modelFileName": "lab.yaml"}},
        }
        stack.settings_file.write_text(yaml.safe_dump(own))
        (stack.models / "lab.yaml").write_text(simulated_model(NODES))
        self.ports, self.settings = ports, load_settings(stack.settings_file, {})
        self.commands = CommandLines(stack, ports, self.settings)
        self.bus = Bus(self, ports)
        chart = render()["ConfigMap", "tonnage-kube-scheduler"]["data"]["config.yaml"]
        self.election = yaml.safe_load(chart)["leaderElection"] | {"resourceNamespace": NAMESPACE}
        self.scheduler_lease = int(self.election.get("leaseDuration", "15s").removesuffix("s"))
        # The services that ended with no signal of ours.
        self.crashed = []

    def configure_api(self, *, watch_cache):
        """It stores JSON, which the history can read."""
        program = self.commands.kube_apiserver()
        flags = "--storage-media-type=application/json", f"--watch-cache={watch_cache}"
        self.add(dataclasses.replace(program, command=[*program.command, *flags]))
        self.watch_cache = watch_cache

    async def lease(self, service):
        path = f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/tonnage-{service}"
        return (await self.kube.get(path, dict))["spec"]

    async def active(self, service):
        """The replica that has the lease, or that the Service tries first."""
        if service in ("admission", "refit"):
            return replicas(service)[0]

        if service == "scheduler":
            return await until(self._last_to_lead)

        async def holder():
            identity = (await self.lease(service)).get("holderIdentity") or ""
            return next((n for n in replicas(service) if identity.endswith(f":{self.ports[n]}")), None)

        return await until(holder)

    def _last_to_lead(self):
        """kube-scheduler's identity is random, so this goes by its log, whose lines start with the time."""
        taken = [
            (line, name)
            for name in replicas("scheduler")
            for line in self.log(f"kube-{name}").splitlines()
            if "successfully acquired lease" in line.lower()
        ]
        return taken and max(taken)[1]

    async def whole(self):
        """Starts whatever is down, and waits until all is ready."""
        await self.up(*self.programs)
        await self.bus.until_whole()

    async def restart_the_dead(self):
        """As a kubelet would. kube-scheduler exits when it cannot renew its lease."""
        while True:
            await asyncio.sleep(0.2)
            for name in [name for name, child in self.children.items() if child.ended()]:
                self.crashed += [] if name.startswith("kube-") else [name]
                self.start(name)

    def add_services(self):
        for service in SERVICES.values():
            for name in replicas(service.name):
                program = self.commands.service(service, self.bus.settings(service.name).url, name)
                login = {"USER": service.name, "PASSWORD": PASSWORD, "CA_FILE": str(self.stack.ca_file)}
                login["PASSWORD_FILE"] = ""
                environ = program.environ | {f"TONNAGE_NATS__{key}": value for key, value in login.items()}
                self.add(dataclasses.replace(program, environ=environ))
        for name in replicas("scheduler"):
            beside, profiles = f"kube-{name}", self.settings.scheduler_names
            self.add(self.commands.extended_kube_scheduler(beside, profiles, self.ports.url(name)))
            file = self.commands.config_file(beside)
            file.write_text(
                yaml.safe_dump(yaml.safe_load(file.read_text()) | {"leaderElection": self.election})
            )
        for name in ("accounting", "scheduler"):
            file = self.stack.kubeconfig_of(name)
            file.write_text(file.read_text().replace(self.commands.api_url, self.ports.url("path", "https")))


@asynccontextmanager
async def running_cluster(folder, *, lease_seconds=None, watch_cache=True, queues=False):
    stack = Stack(folder)
    stack.adopt()
    stack.reset()
    async with AsyncExitStack() as exits:
        enter, ports = exits.enter_async_context, exits.enter_context(closing(Ports()))
        cluster = exits.enter_context(closing(Cluster(stack, ports, lease_seconds, queues)))
        commands = cluster.commands
        credentials.write_keys(stack)
        credentials.write_users(stack, commands.api_url)
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=stack.ca_file))
        cluster.http = await enter(
            aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        )
        cluster.kube = kube = await enter(administer(stack.kubeconfig))
        # The way from accounting and the schedulers to the API server.
        cluster.path = await enter(relay(ports["path"], [ports[API]]))
        for name in ("admission", "refit"):
            await enter(relay(ports[name], [ports[replica] for replica in replicas(name)]))
        tasks = await enter(asyncio.TaskGroup())

        def spawn(coroutine):
            task = tasks.create_task(coroutine)
            exits.callback(task.cancel)
            return task

        cluster.spawn = spawn
        cluster.start(*cluster.bus.names)
        await cluster.up(*cluster.add(commands.etcd()))
        cluster.history = History(cluster.http, ports.url("etcd", "https"), credentials.etcd_client(stack))
        spawn(cluster.history.follow())
        cluster.configure_api(watch_cache=watch_cache)
        await cluster.up(API)
        await bootstrap.create_identities(kube, cluster.settings)
        await bootstrap.define_queues(kube, cluster.settings)
        for manifest in _lease_rights():
            await create(kube, manifest)
        cluster.add(commands.kube_controller_manager())
        cluster.add_services()
        await cluster.whole()
        admission = ports.url("admission", "https")
        await bootstrap.register_webhook(
            kube,
            cluster.settings,
            admission,
            credentials.ca_bundle(stack),
            credentials.admission_token(stack),
        )
        spawn(cluster.restart_the_dead())
        yield cluster


def _lease_rights():
    group, metadata = "rbac.authorization.k8s.io", {"name": "kube-scheduler", "namespace": NAMESPACE}
    common = {"apiVersion": f"{group}/v1", "metadata": metadata}
    rule = {
        "apiGroups": ["coordination.k8s.io"],
        "resources": ["leases"],
        "verbs": ["get", "create", "update"],
    }
    binding = {
        "roleRef": {"apiGroup": group, "kind": "Role", "name": metadata["name"]},
        "subjects": [{"kind": "User", "name": "system:kube-scheduler"}],
    }
    return [common | {"kind": "Role", "rules": [rule]}, common | {"kind": "RoleBinding"} | binding]
