"""The extenders under test. They take turns, so that none pays for another's watches."""

import asyncio
import shlex
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
import msgspec

from tests.benchmarks.speed import workload
from tests.benchmarks.speed.cluster import PODS
from tonnage_cli.cluster import wait_for
from tonnage_cli.services import SERVICES
from tonnage_cli.stack.child import Program

OURS, FLOOR, PEER = "Tonnage", "floor", "peer"
_START_SECONDS = 300


@dataclass(frozen=True)
class Contender:
    name: str
    url: str
    programs: tuple[Program, ...]


def contenders(cluster, peer_url, peer_command):
    kubeconfig = cluster.stack.kubeconfig
    ours = cluster.service("accounting"), cluster.service("scheduler")
    floor = cluster.helper("floor", kubeconfig, cluster.ports["floor"])
    found = [
        Contender(FLOOR, cluster.ports.url("floor"), (floor,)),
        Contender(OURS, cluster.commands.service_url(SERVICES["scheduler"]), ours),
    ]
    if peer_url and peer_command:
        peer = Program(PEER, shlex.split(peer_command), {"KUBECONFIG": str(kubeconfig)})
        found.append(Contender(PEER, peer_url, (peer,)))
    elif peer_url:
        print(f"Start the peer at {peer_url}, with KUBECONFIG={kubeconfig}", file=sys.stderr)
        found.append(Contender(PEER, peer_url, ()))
    return found


class Caller:
    """Calls filter as kube-scheduler does: one pod at a time, over one connection, with node names."""

    def __init__(self, session, url):
        self._session, self._url = session, f"{url}/filter"

    @staticmethod
    def request(pod, nodes):
        return msgspec.json.encode({"Pod": pod, "Nodes": None, "NodeNames": nodes})

    async def filter(self, request):
        headers = {"Content-Type": "application/json"}
        async with self._session.post(self._url, data=request, headers=headers) as response:
            return await response.read()


@asynccontextmanager
async def turn(cluster, contender):
    """Yields a caller, once the contender can place a pod on the newest nodes and has gone quiet."""
    (scout,) = await cluster.create(
        PODS, [workload.pod("scout", workload.Shape(1, 5, 1, 1), scheduler="none")]
    )

    async def placed():
        if (peer := cluster.children.get(PEER)) is not None:
            peer.ready()
        try:
            reply = await caller.filter(Caller.request(scout, cluster.nodes[-10:]))
        except aiohttp.ClientConnectionError:
            await asyncio.sleep(0.2)
            return None
        return msgspec.json.decode(reply).get("NodeNames") or None

    async with cluster.running(*contender.programs), aiohttp.ClientSession() as session:
        caller = Caller(session, contender.url)
        await wait_for(f"the {contender.name} to place a pod", placed, _START_SECONDS)
        await cluster.delete_pods(["scout"])
        await cluster.quiet()
        yield caller
