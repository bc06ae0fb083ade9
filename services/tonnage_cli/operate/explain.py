"""`tonnage explain`: reads the pod, and asks a scheduler why it waits."""

from contextlib import suppress

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.explain import TIMEOUT_SECONDS, Explain, Explanation, JudgedPod
from tonnage.bus import rpc
from tonnage.kube.client import Absent, Kube, pod_path
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.explain_view import draw
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import print_json, report_console

# NATS picks a replica at random, and one of them knows which nodes kube-scheduler offered.
_TRIES = 20


def explain_pod(target: Target, argument: str, namespace: str, output: Format) -> None:
    """Print why a pod waits. `argument` is POD or NAMESPACE/POD, and `namespace` is the option."""
    namespace, name = split_pod_name(argument, namespace)

    async def work(remote: Remote) -> tuple[JudgedPod, Explanation]:
        pod = await _read_pod(await remote.kube(), namespace or await remote.default_namespace(), name)
        return pod, await ask(await remote.bus(), pod)

    pod, explanation = run_with_remote(target, work)
    if output is Format.JSON:
        print_json(explanation)
    else:
        report_console().print(draw(f"{pod.metadata.namespace}/{name}", explanation))


def split_pod_name(argument: str, namespace: str) -> tuple[str, str]:
    """Return the namespace and name of the pod that is meant. The namespace is empty if not given."""
    *prefix, name = argument.split("/")
    if len(prefix) > 1 or not all((*prefix, name)):
        raise CommandError(f"name the pod as POD or NAMESPACE/POD, not {argument!r}")
    if prefix and namespace not in ("", prefix[0]):
        raise CommandError(f"the pod is in namespace {prefix[0]}, and --namespace says {namespace}")
    return prefix[0] if prefix else namespace, name


async def ask(client: Client, pod: JudgedPod) -> Explanation:
    """Ask for an explanation, preferring the replica that knows which nodes kube-scheduler offered."""
    for _ in range(_TRIES):
        with suppress(rpc.WrongReplica):
            return await rpc.call(
                client, subjects.EXPLAIN, Explain(pod, True), Explanation, TIMEOUT_SECONDS + 5
            )
    return await rpc.call(client, subjects.EXPLAIN, Explain(pod), Explanation, TIMEOUT_SECONDS + 5)


async def _read_pod(kube: Kube, namespace: str, name: str) -> JudgedPod:
    """Return the pod without its containers' variables, which may be secret and have no bearing."""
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
    annotations = {
        key: value for key, value in pod.metadata.annotations.items() if not key.startswith("kubectl.")
    }
    spec = replace(pod.spec, init_containers=inits, containers=apps)
    return replace(pod, spec=spec, metadata=replace(pod.metadata, annotations=annotations))
