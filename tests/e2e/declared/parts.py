"""Manifests that declare gangs without Tonnage's size annotation."""

from contextlib import suppress

from tests.support.rules import worker
from tests.support.waiting import until
from tests.support.world import container
from tonnage.kube.client import KubeError

SETTINGS = (
    "{preemption: {enabled: true}, gangs: {timeoutSeconds: 5, brokenSeconds: 4},"
    " accounting: {leaseSeconds: 3}, admission: {overQuota: wait,"
    " schedulerAliases: [volcano, kai-scheduler]}}"
)
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PLUGINS, VOLCANO = "scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1"
GANG = {"tonnage.io/gang": "true"}


class Kinds:
    def __init__(self, world):
        self._world, self.installed = world, []

    async def install(self, api):
        """Serves PodGroups with no schema, so that a faulty one is stored too."""
        (group, version), world = api.split("/"), self._world
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": "PodGroup", "plural": "podgroups"}}
        spec["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        notes = {"api-approved.kubernetes.io": "unapproved"} if group.endswith(".k8s.io") else {}
        meta = {"name": f"podgroups.{group}", "annotations": notes}
        await world.kube.post(DEFINITIONS, {"metadata": meta, "spec": spec}, dict)
        self.installed.append(meta["name"])

        async def served():
            with suppress(KubeError):
                return await world.kube.get(self.path(api), dict)

        await until(served)

    async def add_pod_group(self, api, name, **spec):
        body = {"apiVersion": api, "kind": "PodGroup", "metadata": {"name": name}, "spec": spec}
        await self._world.kube.post(self.path(api), body, dict)

    def path(self, api):
        return f"/apis/{api}/namespaces/{self._world.namespace}/podgroups"


async def grow(world, **rest):
    """Adds a node that waiting work may take at once, so nothing waits to see it free."""
    return await world.add_node(annotations={"example.com/added": "late"}, **rest)


def cardless(cpu=1):
    return container(gpu=0, cpu=cpu, memory="1Gi")


async def add_job(world, name, count, app=None, *, on_job=None, labels=None, spec=None, **pod):
    spec = {"restartPolicy": "Never"} | (spec or {})
    template = world.manifest("", app or worker(), spec=spec, labels={"app": name} | (labels or {}), **pod)
    job = {"parallelism": count, "completions": count, "completionMode": "Indexed", "backoffLimit": 99}
    path = f"/apis/batch/v1/namespaces/{world.namespace}/jobs"
    meta = {"name": name, "annotations": on_job or {}}
    await world.kube.post(path, {"metadata": meta, "spec": job | {"template": template}}, dict)
    world.controllers.append(f"{path}/{name}?propagationPolicy=Orphan")
    return f"{path}/{name}"


async def add_stateful_set(world, name, count, *, policy="OrderedReady", gang="true", **pod):
    template = world.manifest("", worker(), labels={"app": name}, **pod)
    spec = {"replicas": count, "selector": {"matchLabels": {"app": name}}, "podManagementPolicy": policy}
    path = f"/apis/apps/v1/namespaces/{world.namespace}/statefulsets"
    meta = {"name": name, "annotations": {"tonnage.io/gang": gang}}
    await world.kube.post(path, {"metadata": meta, "spec": spec | {"template": template}}, dict)
    world.controllers.append(f"{path}/{name}")
    return f"{path}/{name}"


async def until_obstacle(world, name, text):
    """Until the queue gives this as what a gang or a pod waits for."""

    async def listed():
        page = await world.request("tonnage.scheduler.queue", {"namespace": world.namespace})
        obstacles = [work["obstacle"] for work in page.get("work", ()) if work["name"].startswith(name)]
        assert any(text in obstacle for obstacle in obstacles), obstacles
        return True

    await until(listed)


async def until_event(world, reason):
    """The first such Event's message."""
    return (await until(lambda: world.kubernetes_events(reason)))[0]["message"]
