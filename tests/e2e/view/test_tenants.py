"""What someone with only Kubernetes' `view` or `edit` role in one namespace is shown, under real RBAC."""

import json

import msgspec
import pytest

from tests.e2e.operate.cli import data, error, next_line, started, text, tonnage
from tests.e2e.view.two_tenants import busy_cluster, kubeconfig_for
from tests.support.proxy import proxied, refuse
from tests.support.rules import worker
from tests.support.stacks import QUEUES
from tests.support.waiting import until
from tonnage.api.view import ROOT, view_path
from tonnage.kube.client import Rejected
from tonnage_cli.cluster import administer

pytestmark = pytest.mark.stack(QUEUES)

EXPLAINED = "first", "claimant", "late", "gang/wide"
COMMANDS = [
    ("quota",),
    ("queue",),
    ("events", "--tail", 1000),
    ("top",),
    ("usage",),
    ("usage", "--idle"),
    *(("explain", name) for name in EXPLAINED),
]


async def test_a_tenant_learns_all_about_its_own_work_and_no_name_of_another(world, tmp_path):
    async with busy_cluster(world) as both:
        await assert_an_administrator_sees_the_rival(both)
        for role in "view", "edit":
            kubeconfig = await kubeconfig_for(world, role, tmp_path)
            await assert_no_command_names_the_rival(both, kubeconfig)
            async with administer(kubeconfig) as kube:
                await assert_no_resource_names_the_rival(both, kube)
        await assert_the_answers_are_of_use(both, kubeconfig)
        async with administer(kubeconfig) as kube:
            await assert_a_placement_cannot_probe(both, kube)
            await assert_a_search_cannot_probe(both, kube)
            await assert_only_a_preemptions_events_name_the_rival(both, kube)


async def assert_an_administrator_sees_the_rival(both):
    there, own = ("--kubeconfig", both.own.stack.kubeconfig), ("-n", both.own.namespace)
    for command in ("top",), ("quota",), ("queue",), ("queue", *own), ("events", *own):
        assert both.marker in await text(*command, *there), command

    async def recorded():
        return all(
            [both.marker in await text(*command, *there) for command in (("usage",), ("usage", "--idle"))]
        )

    await until(recorded)
    for name in EXPLAINED[1:]:
        assert both.marker in await text("explain", name, *own, *there), name
    assert set((await data("explain", "claimant", *own, *there))["claim"]["victims"]) & both.uids


async def assert_no_command_names_the_rival(both, kubeconfig):
    for command in COMMANDS:
        arguments = *command, "--kubeconfig", kubeconfig
        for output in "text", "json":
            shown = await text(*arguments, "-n", both.own.namespace, "-o", output)
            assert not both.leaks(shown), shown
        assert "you may not see namespace" in await error(*arguments, "-n", both.marker)


async def assert_no_resource_names_the_rival(both, kube):
    """Each resource that discovery lists is asked about with no name, and with those of pods and nodes."""
    own, pod = both.own, both.own.manifest("new", worker())
    for resource in (await kube.get(ROOT, dict))["resources"]:
        answered, body = False, None if "get" in resource["verbs"] else {"pod": pod}
        for name in "", "claimant", "late", *own.nodes:
            status, answer = await ask(kube, view_path(resource["name"], own.namespace, name), body)
            assert not both.leaks(answer), answer
            if status == 200:
                answered = True
                for namespace in both.marker, "":
                    assert (await ask(kube, view_path(resource["name"], namespace, name), body))[0] in (
                        (403,) if namespace or resource["name"] != "explanations" else (400, 403)
                    )
        assert answered == resource["namespaced"], resource


async def ask(kube, path, body=None):
    try:
        answer = await (kube.get(path, msgspec.Raw) if body is None else kube.post(path, body, msgspec.Raw))
    except Rejected as refusal:
        return refusal.status, refusal.message
    return 200, bytes(answer).decode()


async def assert_the_answers_are_of_use(both, kubeconfig):
    space, there = both.own.namespace, ("--kubeconfig", kubeconfig)
    claimant, late = [await data("explain", name, *there) for name in ("claimant", "late")]
    assert (claimant["state"], claimant["victims"]) == ("preempting", ["a pod of another namespace"])
    advice = [change["text"] for each in late["suggestions"] for change in each["changes"]]
    assert "wait for a pod of another namespace to end" in advice
    assert (late["share"]["queue"]["name"], late["share"]["borrowers"]) == ("ours", {"(others)": 1})
    queue = await data("queue", "-n", space, *there)
    assert [each["name"] for each in queue["queues"]] == ["lab", "ours"]
    assert ({each["name"] for each in queue["work"]}, queue["total"]) == ({"claimant", "late", "wide"}, 4)
    quotas = (await data("quota", "-n", space, *there))["quotas"]
    assert [(row["used"], row["limit"]) for row in quotas if row["source"] == "gpu"] == [(1, 10)]
    history = await text("events", "-n", space, "--kind", "pod", *there)
    assert f"{space}/pair-0 is evicted for a pod of another namespace" in history
    assert f"a pod of another namespace is evicted for {space}/claimant" in history
    # Whether the rival has such a pod makes no difference.
    lines = {
        await error("explain", f"{both.marker}/{name}", *there) for name in (f"gang-{both.marker}-0", "x")
    }
    assert len(lines) == 1


async def assert_a_placement_cannot_probe(both, kube):
    path, pod = view_path("placements", both.own.namespace), both.own.manifest("new", worker())
    plain = await kube.post(path, {"pod": pod}, dict)
    assert (plain["node"], plain["tenant"]) == (None, both.own.namespace)
    for uid in both.uids:
        posing = pod | {"metadata": {"name": "new", "namespace": both.marker, "uid": uid}}
        assert await kube.post(path, {"pod": posing, "tenant": ""}, dict) == plain
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    for rules in (
        {"requiredDuringSchedulingIgnoredDuringExecution": [term | {"namespaces": [both.marker]}]},
        {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"podAffinityTerm": term | {"namespaceSelector": {}}}
            ]
        },
    ):
        near = pod | {"spec": pod["spec"] | {"affinity": {"podAffinity": rules}}}
        status, answer = await ask(kube, path, {"pod": near})
        assert (status, "selects other namespaces" in answer) == (400, True)


async def assert_a_search_cannot_probe(both, kube):
    async def found(client, text, namespace=both.own.namespace):
        return (await client.get(view_path("fleet", namespace), dict, {"find": text}))["found"]

    assert (await found(both.own.kube, both.marker, ""))["pods"]
    assert (await found(kube, "first"))["pods"]
    assert await found(kube, both.marker) == await found(kube, "nobody")
    history = await kube.get(view_path("events", both.own.namespace), dict, {"pod": f"gang-{both.marker}-0"})
    assert history["events"] == []


async def assert_only_a_preemptions_events_name_the_rival(both, kube):
    home = f"/api/v1/namespaces/{both.own.namespace}"
    events, quotas = [await kube.get(f"{home}/{kind}", dict) for kind in ("events", "resourcequotas")]
    naming = {event["reason"] for event in events["items"] if both.leaks(json.dumps(event))}
    assert naming == {"Preempted", "Preempting"}
    assert not both.leaks(json.dumps(quotas))


async def test_a_tenant_who_names_no_namespace_gets_the_contexts_and_can_follow_it(world, tmp_path):
    await world.add_node()
    own, lost = [await kubeconfig_for(world, "view", tmp_path, name) for name in (world.namespace, "default")]
    note = f"Showing namespace {world.namespace}, since you may not see all. -n NAME picks another.\n"

    async with started("events", "-f", "--kind", "claim.bound", "--kubeconfig", own) as events:
        assert await next_line(events.stderr) == note
        for name in "a", "b":
            await world.add_pod(name, worker(mem=1000))
            assert f"{world.namespace}/{name} on" in await next_line(events.stdout)

    status, out, err = await tonnage("quota", "-o", "json", "--kubeconfig", own)
    assert (status, {row["namespace"] for row in json.loads(out)["quotas"]}, err) == (
        0,
        {world.namespace},
        note,
    )
    for command in ("queue",), ("explain", "a"):
        assert "-n NAME" in await error(*command, "--kubeconfig", lost)
    assert f"there is no pod {world.namespace}/c" in await error("explain", "c", "--kubeconfig", own)
    for kind in "job", "Job", "job.batch":
        assert "there is no pod of job/c" in await error("explain", f"{kind}/c", "--kubeconfig", own)


@pytest.mark.parametrize(("status", "words"), [(404, "is not installed"), (503, "is down")])
async def test_without_the_view_an_operator_uses_nats_and_a_tenant_is_told(world, tmp_path, status, words):
    await world.add_node()
    await world.add_pod("p", worker())
    await world.running("p")
    commands = [(*command, "-n", world.namespace) for command in (*COMMANDS[:3], ("explain", "p"))]
    with_view = [await text(*command, "--kubeconfig", world.stack.kubeconfig) for command in commands]
    tenant = await kubeconfig_for(world, "edit", tmp_path)

    async with proxied(world.stack, world.stack.kubeconfig, tmp_path) as proxy:
        proxy.on("GET", ROOT, refuse(status))
        assert [await text(*command, "--kubeconfig", proxy.kubeconfig) for command in commands] == with_view
    async with proxied(world.stack, tenant, tmp_path) as proxy:
        proxy.on("GET", ROOT, refuse(status))
        for command in commands:
            assert words in await error(*command, "--kubeconfig", proxy.kubeconfig)
