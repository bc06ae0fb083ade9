"""`tonnage explain`."""

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.explain import NO_OFFER, TIMEOUT_SECONDS, Explain, Explanation, JudgedPod
from tonnage.bus import rpc
from tonnage.kube.client import Absent, Kube, pod_path
from tonnage_cli import remote
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.explain_view import draw
from tonnage_cli.options import Format, Target
from tonnage_cli.terminal import print_json, report_console

# NATS picks a replica at random, and one of them knows which nodes kube-scheduler offered.
_TRIES = 20


def explain_pod(target: Target, name: str, output: Format) -> None:
    parts = name.split("/")
    if len(parts) != 2 or not all(parts):
        raise CommandError(f"name the pod as NAMESPACE/POD, not {name!r}")

    async def work(way: remote.Remote) -> Explanation:
        pod = await _read_pod(await way.kube(), *parts)
        return await ask(await way.bus(), pod)

    answer = remote.run(target, work)
    if output is Format.JSON:
        print_json(answer)
    else:
        report_console().print(draw(name, answer))


async def ask(client: Client, pod: JudgedPod) -> Explanation:
    for _ in range(_TRIES):
        try:
            return await rpc.call(
                client, subjects.EXPLAIN, Explain(pod, True), Explanation, TIMEOUT_SECONDS + 5
            )
        except rpc.Unavailable as error:
            if str(error) != NO_OFFER:
                raise
    return await rpc.call(client, subjects.EXPLAIN, Explain(pod), Explanation, TIMEOUT_SECONDS + 5)


async def _read_pod(kube: Kube, namespace: str, name: str) -> JudgedPod:
    """Without its containers' variables, which may be secret and have no bearing."""
    try:
        pod = await kube.get(pod_path(namespace, name), JudgedPod)
    except Absent as error:
        raise CommandError(
            f"there is no pod {namespace}/{name}; if admission denied it, its controller's events say why"
        ) from error
    inits, apps = (
        tuple(replace(container, env=()) for container in containers or ())
        for containers in (pod.spec.init_containers, pod.spec.containers)
    )
    notes = {key: value for key, value in pod.metadata.annotations.items() if not key.startswith("kubectl.")}
    spec = replace(pod.spec, init_containers=inits, containers=apps)
    return replace(pod, spec=spec, metadata=replace(pod.metadata, annotations=notes))
