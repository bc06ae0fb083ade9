"""The floor: an extender that picks the first node and binds, on the HTTP stack that Tonnage uses."""

import asyncio
import sys

import msgspec
import uvloop
from aiohttp import web

from tests.benchmarks.speed import workload
from tonnage.kube.client import connect, pod_path
from tonnage.model.objects import KubeObject
from tonnage.runtime.http import json_response

# The same for every pod, so that the stand-in plugin has its usual work.
_ALLOCATION = {workload.TO_ALLOCATE: workload.slices("any", [0], workload.shape_of(0))}


class _Filter(msgspec.Struct, rename="pascal"):
    pod: KubeObject
    node_names: list[str]


async def _serve(kubeconfig, port):
    async def filter_(request):
        args = msgspec.json.decode(await request.read(), type=_Filter)
        if workload.UNSCHEDULABLE in args.pod.metadata.labels:
            refused = dict.fromkeys(args.node_names, "no")
            return json_response({"NodeNames": [], "FailedAndUnresolvableNodes": refused})
        return json_response({"NodeNames": args.node_names[:1]})

    async def bind(request):
        args = msgspec.json.decode(await request.read())
        metadata = {"name": args["PodName"], "annotations": _ALLOCATION}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": args["Node"]}}
        await kube.post(f"{pod_path(args['PodNamespace'], args['PodName'])}/binding", binding, msgspec.Raw)
        return json_response({"Error": ""})

    app = web.Application(client_max_size=64 << 20)
    app.add_routes([web.post("/filter", filter_), web.post("/bind", bind)])
    async with connect(kubeconfig, qps=500, burst=1000, timeout=30) as kube:
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1], int(sys.argv[2])))
