"""An agent in the test's own process, on a real API server, with a stand-in for the kubelet's gRPC side."""

import asyncio
import tempfile
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import grpc
import msgspec
import pytest
import yaml

from tests.support.proxy import proxied
from tests.support.waiting import until
from tests.support.world import BY_HAND
from tonnage.runtime.settings import Settings
from tonnage_agent.kubelet import api
from tonnage_agent.main import serve
from tonnage_cli.stack.ports import Ports

ALLOCATED = "hami.io/vgpu-devices-allocated"
TO_ALLOCATE = "hami.io/vgpu-devices-to-allocate"
REGISTER = "hami.io/node-nvidia-register"
PHASE = "hami.io/bind-phase"


async def refusal(call):
    """The reason that the kubelet is given."""
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    assert caught.value.code() == grpc.StatusCode.FAILED_PRECONDITION, caught.value.details()
    return caught.value.details()


def slice_of(env):
    return env["NVIDIA_VISIBLE_DEVICES"], env["CUDA_DEVICE_MEMORY_LIMIT_0"]


class Kubelet:
    def __init__(self, folder):
        self.folder = folder
        self.registrations = []
        self.devices = {}
        self.channel = self.watching = None
        self._lister = None

    async def list_pods(self, *pods, served=()):
        """From now on its pod resources API lists these pods. Those in `served` have devices."""

        def containers(pod):
            devices = [{"resource_name": "nvidia.com/gpu"}] if pod in served else []
            return [{"name": each["name"], "devices": devices} for each in pod["spec"]["containers"]]

        async def answer(request, context):
            return self._listed.SerializeToString()

        self._listed = api.ListPodResourcesResponse(
            pods=[
                {key: pod["metadata"][key] for key in ("name", "namespace")} | {"containers": containers(pod)}
                for pod in pods
            ]
        )
        if self._lister is None:
            methods = {"List": grpc.unary_unary_rpc_method_handler(answer)}
            handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
            (folder := self.folder.with_name("pod-resources")).mkdir(exist_ok=True)
            self._lister = grpc.aio.server(handlers=[handler])
            self._lister.add_insecure_port(f"unix:{folder}/kubelet.sock")
            await self._lister.start()

    async def start(self, *, wipe=True):
        for socket in self.folder.glob("*.sock") if wipe else ():
            socket.unlink()
        register = grpc.unary_unary_rpc_method_handler(self._register, api.RegisterRequest.FromString)
        handler = grpc.method_handlers_generic_handler("v1beta1.Registration", {"Register": register})
        self.server = grpc.aio.server(handlers=[handler])
        self.server.add_insecure_port(f"unix:{self.folder}/kubelet.sock")
        await self.server.start()

    async def stop(self):
        await self.server.stop(None)
        if self._lister:
            await self._lister.stop(None)
            self._lister = None
        await self._hang_up()

    async def _hang_up(self):
        if self.watching:
            self.watching.cancel()
            await asyncio.wait([self.watching])
        if self.channel:
            await self.channel.close()
        self.devices = {}

    async def _register(self, request, context):
        await self._hang_up()
        options = [("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.aio.insecure_channel(f"unix:{self.folder}/{request.endpoint}", options)
        # As the real one does, before it answers.
        self.options = await self.call("GetDevicePluginOptions", api.Empty(), api.DevicePluginOptions)
        self.registrations.append(request)
        self.watching = asyncio.create_task(self._watch())
        return b""

    async def _watch(self):
        with suppress(grpc.aio.AioRpcError):
            async for raw in self.channel.unary_stream("/v1beta1.DevicePlugin/ListAndWatch")(b""):
                self.devices = {d.id: d for d in api.ListAndWatchResponse.FromString(raw).devices}

    async def call(self, method, request, reply):
        send = self.channel.unary_unary(f"/v1beta1.DevicePlugin/{method}")
        return reply.FromString(await send(request.SerializeToString(), timeout=40))

    async def prefer(self, available, must_include=(), size=1):
        one = {"available": available, "must_include": must_include, "size": size}
        request = api.PreferredAllocationRequest(containers=[one])
        reply = await self.call("GetPreferredAllocation", request, api.PreferredAllocationResponse)
        return list(reply.containers[0].ids)

    async def allocate(self, *ids):
        """The container's environment. Its mounts are left in `mounts`."""
        request = api.AllocateRequest(containers=[{"ids": ids}])
        (reply,) = (await self.call("Allocate", request, api.AllocateResponse)).containers
        self.mounts = {m.container_path: (m.host_path, m.read_only) for m in reply.mounts}
        return {env.key: env.value for env in reply.envs}


class Rig:
    """Four cards of 16000 MiB: two on NUMA node 0, then two on node 1."""

    def __init__(self, world, node, folder, proxy):
        self.world, self.node, self.folder, self.proxy = world, node, folder, proxy
        self.cards = [world.card(node, index) for index in range(4)]
        (folder / "plugins").mkdir()
        self.kubelet = Kubelet(folder / "plugins")
        self.vgpu = folder / "hook" / "vgpu"
        self.vgpu.mkdir(parents=True)
        (self.vgpu / "libvgpu.so").touch()
        self.list_cards(self.cards)
        (folder / "cgroups/kubepods").mkdir(parents=True)
        (folder / "cgroups/cgroup.controllers").touch()
        self.task = None

    def set_running(self, pod, running):
        """What cgroup v2 would show."""
        (cgroup := self.folder / f"cgroup-of-{pod['metadata']['uid']}").mkdir()
        (cgroup / "cgroup.events").write_text(f"populated {int(running)}\n")
        if (place := self.folder / f"cgroups/kubepods/pod{pod['metadata']['uid']}").exists():
            (cgroup / "cgroup.events").replace(place / "cgroup.events")
            cgroup.rmdir()
        else:
            cgroup.rename(place)

    def list_cards(self, ids):
        cards = [{"id": id_, "memory": 16000, "numa": self.cards.index(id_) // 2} for id_ in ids]
        self.write_inventory(yaml.safe_dump({"cards": cards}))

    def write_inventory(self, text):
        (new := self.folder / "cards.new").write_text(text)
        new.replace(self.folder / "cards.yaml")

    def slot(self, card, number=0):
        return f"{self.cards[card]}-{number}"

    async def start(self, *, ready=True, telemetry=None, **settings):
        with closing(Ports()) as ports:
            self.url = ports.url("agent", "http")
        agent = {
            "listen": self.url.removeprefix("http://"),
            "nodeName": self.node,
            "pluginDir": str(self.kubelet.folder),
            "cgroupDir": str(self.folder / "cgroups"),
            "hookPath": str(self.folder / "hook"),
            "lockDir": str(self.folder / "locks"),
            "cdiSpecDirs": [str(self.folder / "cdi")],
            "inventoryFile": str(self.folder / "cards.yaml"),
            "refitTokenFile": str(self.folder / "token"),
            **settings,
        }
        config = {"agent": agent, "kubeClient": {"kubeconfig": str(self.proxy.kubeconfig)}}
        config["telemetry"] = telemetry or {}
        self.task = asyncio.create_task(serve(msgspec.convert(config, Settings)))
        if ready:
            await self.until_readyz("OK")
            await until(lambda: self.kubelet.devices)

    async def stop(self):
        if self.task:
            self.task.cancel()
            with suppress(asyncio.CancelledError):
                await self.task

    async def until_readyz(self, text):
        async def says():
            if self.task.done():
                self.task.result()
            assert await self.world.status_of(f"{self.url}/healthz") == 200
            async with self.world.http.get(f"{self.url}/readyz") as response:
                assert text in await response.text()
                return response.status == (200 if text == "OK" else 503)

        await until(says)

    async def bound(self, name, *containers, on=None, annotations=None, **rest):
        """A pod that our scheduler has bound, and that holds the node's lock."""
        pinned = {"nvidia.com/use-gpuuuid": ",".join(self.cards[i] for i in on)} if on else {}
        annotations = pinned | (annotations or {})
        pod = await self.world.add_pod(name, *containers, scheduler=BY_HAND, annotations=annotations, **rest)
        await self.world.hold(pod, self.node)
        assert await self.world.bind(pod, self.node) == ""
        return await self.world.pod(name)

    async def stranger(self, name, **rest):
        """A pod that is on the node without a grant, as a namespace's exemption allows."""
        return await self.world.add_exempt_pod(name, spec={"nodeName": self.node}, **rest)

    async def set_status(self, name, **status):
        await self.world.kube.patch(f"{self.world.pods_path}/{name}/status", {"status": status}, dict)

    async def annotations(self, name):
        return (await self.world.pod(name))["metadata"]["annotations"]

    async def node_annotations(self):
        return (await self.world.kube.get(f"/api/v1/nodes/{self.node}", dict))["metadata"]["annotations"]

    async def move(self, name, old, new):
        """What a refit writes."""
        now = await self.annotations(name)
        lists = {key: now[key].replace(self.cards[old], self.cards[new]) for key in (ALLOCATED, TO_ALLOCATE)}
        await self.world.annotate(name, lists)

    def sent(self, method, path):
        return [request for request in self.proxy.requests if request[0] == method and path in request[1]]


@asynccontextmanager
async def rigged(world):
    node = await world.add_node(cards=4, kubelet=False)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="agent-", dir="/tmp") as name:
        async with proxied(world.stack, world.stack.kubeconfig_of("agent"), Path(name)) as proxy:
            rig = Rig(world, node, Path(name), proxy)
            await rig.kubelet.start()
            try:
                yield rig
            finally:
                await rig.kubelet.stop()
                await rig.stop()
