"""`tonnage doctor` against a real API server, and Tonnage's real webhooks and scheduler."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web

from tests.e2e.operate.cli import data, error, started, text, tonnage
from tests.support.proxy import apply_then_time_out, proxied
from tests.support.waiting import until
from tonnage.kube.client import Rejected
from tonnage_cli.cluster import collection_path, create
from tonnage_cli.manifests import rbac

RBAC = "/apis/rbac.authorization.k8s.io/v1"
LEVEL = "pod-security.kubernetes.io/enforce"


def by_check(report):
    """Each check's last finding."""
    return {finding["check"]: finding for finding in report["findings"]}


def smoke(world, *more):
    return "doctor", "--smoke", "--pod-namespace", world.namespace, *more


async def label_namespace(world, labels):
    await world.kube.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": labels}}, dict)


@asynccontextmanager
async def existing(kube, manifest, path=None):
    path = path or collection_path(manifest)
    await kube.post(path, manifest, dict)
    try:
        yield
    finally:
        await kube.delete(f"{path}/{manifest['metadata']['name']}")


@asynccontextmanager
async def agents_account_with(world, role):
    """The kubeconfig of an account that the audit log records, and that no process of the stack uses."""
    user = rbac.user_name("agent")
    binding = {
        "metadata": {"name": world.namespace},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "User", "name": user}],
    }

    async def in_force(allowed):
        asked = {"user": user, "resourceAttributes": {"verb": "list", "resource": "namespaces"}}
        review = await world.kube.post(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": asked}, dict
        )
        return review["status"]["allowed"] == allowed

    async with existing(world.kube, binding, f"{RBAC}/clusterrolebindings"):
        await until(lambda: in_force(True))
        yield world.stack.kubeconfig_of("agent")
    await until(lambda: in_force(False))


async def test_it_passes_the_local_stack_and_only_reads(world, stack):
    await world.add_node(cards=2)
    start = stack.audit_log.stat().st_size

    # Only the command itself keeps this user from writing.
    async with agents_account_with(world, "cluster-admin") as kubeconfig:
        report = await data("doctor", "--kubeconfig", kubeconfig)

    assert {each["status"] for each in report["findings"]} == {"ok", "skipped"}
    assert [by_check(report)[name]["status"] for name in ("webhook", "nodes", "card-access")] == ["ok"] * 3

    def only_dry_runs():
        lines = stack.audit_log.read_bytes()[start:].split(b"\n")[:-1]
        own = [each for each in map(json.loads, lines) if each["user"]["username"] == rbac.user_name("agent")]
        others = [
            (each["verb"], each["requestURI"].partition("?")[2])
            for each in own
            if each["verb"] not in ("get", "list")
        ]
        assert others == [("create", "dryRun=All")] * 4
        return True

    await until(only_dry_runs)
    assert (await text("doctor", "--dir", stack.root)).endswith("\nNo failures, no warnings.\n")


async def test_a_missing_permission_is_named_and_no_pod_is_left_to_such_a_user(world, tmp_path):
    await world.add_node()

    async with agents_account_with(world, "view") as kubeconfig:
        shown = await text("doctor", "--kubeconfig", kubeconfig, status=2)
    async with proxied(world.stack, world.stack.kubeconfig, tmp_path) as proxy:
        said = f'User "me" cannot delete resource "pods" in API group "" in the namespace "{world.namespace}"'
        proxy.on("DELETE", "/pods/", answer(403, {"message": said}))
        report = await data(*smoke(world, "--kubeconfig", proxy.kubeconfig), status=2)

    assert shown.count("may not get mutatingwebhookconfigurations.admissionregistration.k8s.io") == 1
    assert "Could not check, for the same reason as" in shown
    assert by_check(report)["slice"]["fix"].endswith(f"may delete pods in namespace {world.namespace}")
    assert await world.pods() == []


def answer(status, body):
    async def action(forward):
        return web.json_response(body, status=status)

    return action


def daemon_set(namespace, name, container, folder):
    labels = {"app": name}
    spec = {
        "containers": [{"name": container, "image": "registry.example/nvidia/k8s-device-plugin:v0.17.1"}],
        "volumes": [{"name": "host", "hostPath": {"path": folder}}],
        "nodeSelector": {"test": namespace},
    }
    template = {"metadata": {"labels": labels}, "spec": spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


OPERATOR_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "clusterpolicies.nvidia.com"},
    "spec": {
        "group": "nvidia.com",
        "scope": "Cluster",
        "names": {"kind": "ClusterPolicy", "plural": "clusterpolicies"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {
                    "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
                },
            }
        ],
    },
}


async def test_before_the_install_it_finds_what_is_in_the_way(world, stack, tmp_path):
    node, name = await world.add_node(), world.namespace
    plugin = daemon_set(name, "nvdp", "nvidia-device-plugin-ctr", "/var/lib/kubelet/device-plugins")
    for each in (plugin, daemon_set(name, "gfd", "gpu-feature-discovery", "/sys")):
        await create(world.kube, each)
        world.controllers.append(f"{collection_path(each)}/{each['metadata']['name']}")
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}}
    policy["spec"] = {"cdi": {"enabled": True}, "operator": {"runtimeClass": "gpu"}}

    async def plugins_run():
        return [pod["status"]["phase"] for pod in await world.pods()] == ["Running"] * 2

    await until(plugins_run)
    await label_namespace(world, {LEVEL: "baseline"})
    async with existing(world.kube, OPERATOR_CRD), proxied(stack, stack.kubeconfig, tmp_path) as proxy:
        absent = {"details": {"kind": "mutatingwebhookconfigurations", "name": "tonnage"}}
        proxy.on("GET", "mutatingwebhookconfigurations/tonnage", answer(404, absent))

        async def policy_made():
            with suppress(Rejected):
                await create(world.kube, policy)
                return await world.kube.get("/apis/nvidia.com/v1", dict)

        await until(policy_made)
        report = await data("doctor", "--smoke", "-n", name, "--kubeconfig", proxy.kubeconfig, status=1)

    found = {each["check"]: (each["status"], each["fix"]) for each in report["findings"] if each["fix"]}
    assert report["installed"] is False
    assert found == {
        "pod-security": ("failed", f"kubectl label --overwrite namespace {name} {LEVEL}=privileged"),
        "runtime": ("warning", "install with --set agent.runtimeClassName=gpu"),
        "device-plugins": ("failed", f"kubectl -n {name} delete daemonset nvdp"),
        "nodes": ("warning", f"kubectl label --overwrite node {node} gpu=on"),
        "slice": ("unchecked", "install it, and run this again"),
    }


async def test_a_webhook_that_hangs_is_reported_in_the_api_servers_words(world, stack):
    with world.paused("admission"):
        found = by_check(await data("doctor", "--dir", stack.root, status=1))

    assert "The API server cannot call it" in found["webhook"]["message"]
    assert (found["webhook"]["status"], found["card-access"]["status"]) == ("failed", "failed")


async def test_smoke_runs_a_restricted_pod_and_says_what_a_simulated_node_cannot_show(world, stack, tmp_path):
    _, node = await world.add_node(), await world.add_node()
    await label_namespace(world, {LEVEL: "restricted"})

    async with proxied(stack, stack.kubeconfig, tmp_path) as proxy:
        found = by_check(
            await data(*smoke(world, "--node", node, "--image", "mine:1", "--kubeconfig", proxy.kubeconfig))
        )

    assert found["slice"]["message"] == f"A pod was placed on {node}, and given a limit of 2,048 MiB."
    assert (found["limit"]["status"], "no container ran" in found["limit"]["message"]) == ("skipped", True)
    assert await world.pods() == []
    (sent,) = [json.loads(body)["spec"]["containers"][0] for body in proxy.bodies if b"mine:1" in body]
    # What the container would run is a whole program, which reports to the file that the kubelet reads.
    _, flag, source, limit = sent["command"]
    source = source.replace("/dev/termination-log", str(tmp_path / "log")).replace(
        "libcuda.so.1", "absent.so"
    )
    await asyncio.to_thread(subprocess.run, [sys.executable, "-I", "-S", flag, source, limit], check=False)
    assert "did not add the CUDA driver" in json.loads((tmp_path / "log").read_text())["problem"]


async def test_a_pod_that_finds_no_room_is_removed_at_its_deadline(world, stack):
    node = await world.add_node(memory=1000)

    code, out, _ = await tonnage(*smoke(world, "--node", node, "--timeout", 1, "--dir", stack.root))

    assert (code != 0, "the pod in 1 s" in out) == (True, True)
    assert await world.pods() == []


async def test_a_pod_whose_creation_was_not_answered_is_removed(world, stack, tmp_path):
    await world.add_node()

    async with proxied(stack, stack.kubeconfig, tmp_path) as proxy:
        rule = proxy.on("POST", "/pods$", apply_then_time_out)
        await data(*smoke(world, "--kubeconfig", proxy.kubeconfig), status=2)

    assert (len(rule.hits), await world.pods()) == (1, [])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
async def test_an_interrupted_smoke_removes_its_pod(world, stack, how):
    node = await world.add_node(memory=1000)

    async with started(*smoke(world, "--node", node, "--dir", stack.root)) as child:
        await until(world.pods)
        child.send_signal(how)

        assert (await child.wait(), await child.stderr.read()) == (130, b"")
    assert await world.pods() == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--image", "x"], "go with --smoke"),
        (["-n", "a/b"], "cannot name a namespace"),
        ([], "no kubeconfig"),
    ],
)
async def test_a_run_that_cannot_start_exits_2(options, words):
    assert words in await error("doctor", *options, status=2)
