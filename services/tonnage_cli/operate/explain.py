"""`tonnage explain`: reads the pod, or a workload's first pod, and asks a scheduler why it waits."""

from contextlib import suppress

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api import subjects
from tonnage.api.explain import TIMEOUT_SECONDS, Explain, Explanation, JudgedPod, WorkloadSummary
from tonnage.inquiry.asking import ask_scheduler
from tonnage.inquiry.workload_pods import first_pod_of, kind_named
from tonnage.kube.client import Absent, Kube, Rejected, pod_path
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.explain_view import draw
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import print_json, report_console


def explain_work(target: Target, argument: str, namespace: str, output: Format) -> None:
    """Print why a pod or a workload waits. `namespace` is the option."""
    its_namespace, kind, name = _split(argument, namespace)
    # This named a pod before it could name a workload, so such a pod comes first.
    word = argument.partition("/")[0]
    may_be_pod = bool(kind) and argument == f"{word}/{name}" and namespace in ("", word)

    async def work(remote: Remote) -> tuple[JudgedPod, Explanation]:
        kube, pod, summary = await remote.kube(), None, None
        if may_be_pod:
            with suppress(Absent, Rejected):
                pod = await kube.get(pod_path(word, name), JudgedPod)
        if pod is None:
            pod, summary = await _find(kube, its_namespace or await remote.default_namespace(), kind, name)
        return pod, replace(await ask(await remote.bus(), _without_secrets(pod)), workload=summary)

    pod, explanation = run_with_remote(target, work)
    if output is Format.JSON:
        print_json(explanation)
    else:
        report_console().print(draw(f"{pod.metadata.namespace}/{pod.metadata.name}", explanation))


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
    return await ask_scheduler(client, subjects.EXPLAIN, Explain(pod), Explanation, TIMEOUT_SECONDS + 5)


def _split(argument: str, namespace: str) -> tuple[str, str, str]:
    """Return the namespace, the kind of workload and the name. For a pod, the kind is empty."""
    *prefix, name = argument.split("/")
    if kind := kind_named(prefix[-1]) if prefix else "":
        prefix.pop()
    namespace, name = split_pod_name("/".join((*prefix, name)), namespace)
    return namespace, kind, name


async def _find(kube: Kube, namespace: str, kind: str, name: str) -> tuple[JudgedPod, WorkloadSummary | None]:
    if kind and (found := await first_pod_of(kube, namespace, kind, name)):
        return found
    if not kind:
        with suppress(Absent):
            return await kube.get(pod_path(namespace, name), JudgedPod), None
    if kind == "job":
        raise CommandError(
            f"there is no pod of job/{name} in namespace {namespace}; a suspended Job has none, and if "
            "admission denied them, the Job's events say why"
        )
    missing = f"pod of {kind}/{name} in namespace {namespace}" if kind else f"pod {namespace}/{name}"
    raise CommandError(f"there is no {missing}; if admission denied it, its controller's events say why")


def _without_secrets(pod: JudgedPod) -> JudgedPod:
    """Return the pod without its containers' variables, which may be secret and have no bearing."""
    inits, apps = (
        tuple(replace(container, env=()) for container in containers or ())
        for containers in (pod.spec.init_containers, pod.spec.containers)
    )
    annotations = {
        key: value for key, value in pod.metadata.annotations.items() if not key.startswith("kubectl.")
    }
    spec = replace(pod.spec, init_containers=inits, containers=apps)
    return replace(pod, spec=spec, metadata=replace(pod.metadata, annotations=annotations))
