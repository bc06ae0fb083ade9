"""`tonnage explain`: asks why a pod, or a workload's first pod, waits."""

from contextlib import suppress

from msgspec.structs import replace
from nats.aio.client import Client

from tonnage.api.explain import Explanation
from tonnage.inquiry.asking import explain_pod
from tonnage.inquiry.workload_pods import NoSuchWork, find_pod, kind_named
from tonnage.kube.client import Rejected
from tonnage_cli.errors import CommandError
from tonnage_cli.operate.explain_view import draw
from tonnage_cli.options import Format, Target
from tonnage_cli.remote import Remote, run_with_remote
from tonnage_cli.terminal import print_json, report_console
from tonnage_cli.view_client import NotFound, ViewForbidden


def explain_work(target: Target, argument: str, namespace: str, output: Format) -> None:
    """Print why a pod or a workload waits. `namespace` is the option."""
    its_namespace, kind, name = _split(argument, namespace)
    # `job/NAME` is also a pod in a namespace called `job`, and such a pod comes first.
    word = argument.partition("/")[0]
    can_be_namespace = word.isalpha() and word.islower()  # unlike `Job` or `jobs.batch`
    may_be_pod = bool(kind) and can_be_namespace and argument == f"{word}/{name}" and namespace in ("", word)

    async def work(remote: Remote) -> tuple[str, Explanation]:
        if may_be_pod:
            with suppress(NotFound, ViewForbidden, Rejected):
                return await _explain(remote, word, "", name)
        return await _explain(remote, its_namespace or await remote.default_namespace(), kind, name)

    pod, explanation = run_with_remote(target, work)
    if output is Format.JSON:
        print_json(explanation)
    else:
        report_console().print(draw(pod, explanation))


async def _explain(remote: Remote, namespace: str, kind: str, name: str) -> tuple[str, Explanation]:
    """Return the pod that is explained, as NAMESPACE/POD, and its explanation."""

    async def from_view(namespace: str) -> Explanation:
        return await remote.view(
            "explanations", Explanation, namespace=namespace, name=name, query={"kind": kind}
        )

    async def from_bus(client: Client) -> Explanation:
        try:
            pod, summary = await find_pod(await remote.kube(), namespace, kind, name)
        except NoSuchWork as error:
            raise NotFound(str(error)) from error
        return replace(await explain_pod(client, pod), workload=summary)

    explanation = await remote.read(namespace, from_view, from_bus)
    return f"{namespace}/{explanation.workload.pod if explanation.workload else name}", explanation


def split_pod_name(argument: str, namespace: str) -> tuple[str, str]:
    """Return the namespace and name of the pod that is meant. The namespace is empty if not given."""
    *prefix, name = argument.split("/")
    if len(prefix) > 1 or not all((*prefix, name)):
        raise CommandError(f"name the pod as POD or NAMESPACE/POD, not {argument!r}")
    if prefix and namespace not in ("", prefix[0]):
        raise CommandError(f"the pod is in namespace {prefix[0]}, and --namespace says {namespace}")
    return prefix[0] if prefix else namespace, name


def _split(argument: str, namespace: str) -> tuple[str, str, str]:
    """Return the namespace, the kind of workload and the name. For a pod, the kind is empty."""
    *prefix, name = argument.split("/")
    if kind := kind_named(prefix[-1]) if prefix else "":
        prefix.pop()
    namespace, name = split_pod_name("/".join((*prefix, name)), namespace)
    return namespace, kind, name
