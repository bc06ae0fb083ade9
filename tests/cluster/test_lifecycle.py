"""A cluster's first day with Tonnage and its last: install, check, uninstall, and install again."""

import json

from tests.cluster.harness import chart
from tests.cluster.harness.refit import assert_a_pod_is_refitted
from tests.cluster.harness.traffic import arriving
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import Residents, bare_pod, new_namespace
from tonnage.api.view import view_path

# Everything outside its namespace that the chart makes.
CLUSTER_KINDS = (
    "clusterroles,clusterrolebindings,priorityclasses,mutatingwebhookconfigurations,"
    "validatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings,"
    "apiservices"
)


async def test_a_fresh_install_works_and_restarts_no_container(installation, cluster, kube):
    await cluster.run("tonnage", "doctor")

    await installation.install()

    async with arriving(kube):
        await assert_a_pod_is_refitted(cluster, kube)
    # Through the APIService and the real Service, with the view's own NATS account behind it.
    assert (await kube.get(view_path("cards"), dict))["total"]["memory"]
    statuses = [each for pod in await installation.pods() for each in pod["status"]["containerStatuses"]]
    assert [each["name"] for each in statuses if each["restartCount"]] == []
    await installation.assert_healthy()


async def test_the_smoke_test_runs_a_slice_and_does_not_pass_it_without_a_card(tonnage, cluster):
    status, findings = await tonnage.doctor("--smoke")

    assert (status, findings["slice"], findings["limit"]) == (1, {"ok"}, {"failed"})

    async def cleaned_up():
        return not (
            await cluster.run("kubectl", "get", "pods", "--namespace=default", "--output=name")
        ).stdout

    await until("the smoke test's pod to be deleted", cleaned_up)


async def test_running_pods_outlast_an_uninstall_and_are_charged_after_a_new_install(tonnage, cluster, kube):
    residents, namespace = await Residents.start(kube), await new_namespace(kube, "afterwards")

    async def left_outside():
        names = (await tonnage.kubectl("get", CLUSTER_KINDS, "--output=name")).split()
        return [name for name in names if "tonnage" in name]

    async def no_pods():
        return not await tonnage.pods()

    assert await left_outside()
    await cluster.run("helm", "uninstall", "tonnage", f"--namespace={chart.NAMESPACE}", "--wait")
    await until("Tonnage's pods to end", no_pods)

    assert await left_outside() == []
    stored = await kube.post(
        f"/api/v1/namespaces/{namespace}/pods?dryRun=All", bare_pod(namespace, "p", 1), dict
    )
    assert stored["spec"]["schedulerName"] == "default-scheduler"
    await residents.assert_undisturbed(kube)

    await tonnage.install()

    top = json.loads((await cluster.run("tonnage", "top", "--output=json")).stdout)
    assert top["total"]["memory"]["used"] == residents.memory
    async with arriving(kube):
        await residents.assert_undisturbed(kube)
    await tonnage.assert_healthy()
