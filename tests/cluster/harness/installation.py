"""Tonnage as it is installed in the cluster: what an operator looks at, and does to it."""

import json
from collections import defaultdict

from tests.cluster.harness import chart
from tests.cluster.harness.waiting import PATIENCE_SECONDS, until
from tests.cluster.harness.workloads import is_ready, pods_in, summary


class Installation:
    def __init__(self, cluster, kube):
        self.cluster, self.kube = cluster, kube

    async def install(self, values=None, *, released=False):
        """Installs or upgrades, and returns once every node offers its cards."""
        await chart.install(self.cluster, values, released=released)
        await self.until_settled()

    async def kubectl(self, *words):
        return (await self.cluster.run("kubectl", f"--namespace={chart.NAMESPACE}", *words)).stdout

    async def pods(self, component=None):
        selector = f"app.kubernetes.io/component={component}" if component else ""
        return await pods_in(self.kube, chart.NAMESPACE, selector)

    async def node(self, name):
        return await self.kube.get(f"/api/v1/nodes/{name}", dict)

    async def secrets(self):
        """The data of each, by name. Helm's own records are left out."""
        secrets = (await self.kube.get(f"/api/v1/namespaces/{chart.NAMESPACE}/secrets", dict))["items"]
        return {each["metadata"]["name"]: each["data"] for each in secrets if "helm.sh" not in each["type"]}

    async def restart(self, workload):
        await self.kubectl("rollout", "restart", workload)
        await self.kubectl("rollout", "status", workload, f"--timeout={PATIENCE_SECONDS}s")

    async def until_settled(self):
        """Every pod of Tonnage's is Ready, no old one is left, and every kubelet lists its cards."""

        async def settled():
            pods = [pod for pod in await self.pods() if pod["status"]["phase"] != "Succeeded"]
            assert all(map(is_ready, pods)), [summary(pod) for pod in pods if not is_ready(pod)]
            for name in self.cluster.nodes:
                allocatable = (await self.node(name))["status"]["allocatable"]
                assert allocatable.get("nvidia.com/gpu", "0") != "0", f"{name} offers no card"
            return True

        await until("Tonnage to settle", settled)

    async def until_unreachable(self, node):
        async def noticed():
            conditions = (await self.node(node))["status"]["conditions"]
            return {each["type"]: each["status"] for each in conditions}["Ready"] == "Unknown"

        await until(f"Kubernetes to notice that {node} is lost", noticed)

    async def doctor(self, *options):
        """Its exit status, and the statuses of its findings by check."""
        done = await self.cluster.run("tonnage", "doctor", "--output=json", *options, check=False)
        print(done.stdout, done.stderr)
        statuses = defaultdict(set)
        for finding in json.loads(done.stdout)["findings"]:
            statuses[finding["check"]].add(finding["status"])
        return done.returncode, statuses

    async def assert_healthy(self):
        await self.until_settled()
        audit = json.loads((await self.cluster.run("tonnage", "audit", "--output=json")).stdout)
        assert (audit["installed"], audit["nodes"]) == (True, len(self.cluster.nodes))
        await self.cluster.run("tonnage", "doctor")
