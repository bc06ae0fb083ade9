"""The chart's NetworkPolicies, enforced."""

from tests.cluster.harness import policies
from tests.cluster.harness.refit import assert_a_pod_is_refitted
from tests.cluster.harness.traffic import arriving
from tests.cluster.harness.waiting import until
from tests.cluster.harness.workloads import bare_pod, new_namespace
from tonnage_cli.cluster import create


async def test_they_keep_a_users_pod_from_nats_and_hinder_no_service(tonnage, cluster, kube, network):
    namespace = await new_namespace(kube, "tenant")
    await create(kube, bare_pod(namespace, "shell", 100))

    async def reaches(component, port):
        [pod, *_] = await tonnage.pods(component)
        connect = "nc", "-w", "3", pod["status"]["podIP"], port, "-e", "true"
        done = await cluster.run(
            "kubectl", "exec", f"--namespace={namespace}", "shell", "--", *connect, check=False
        )
        return done.returncode == 0

    async def kept_out():
        return not await reaches("nats", 4222)

    await until("the pod to reach NATS while nothing is enforced", lambda: reaches("nats", 4222))
    with policies.enforced(cluster, network):
        await until("the pod to be kept from NATS", kept_out)
        assert not await reaches("scheduler", 10259)
        assert await reaches("accounting", 9395)

        # New pods, since a connection that was open before the policies may outlast them.
        async with arriving(kube):
            await tonnage.install({"podLabels": {"revision": "second"}})
            await assert_a_pod_is_refitted(cluster, kube)
        await tonnage.assert_healthy()
