"""A user with only the `edit` role in one namespace, and the administrator's exemption of a namespace."""

import json
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import yaml

from tests.support.waiting import until
from tonnage_cli.cluster import administer

_RBAC = "/apis/rbac.authorization.k8s.io/v1"


@asynccontextmanager
async def client_with(stack, token):
    """A client of the stack's API server that has only this token."""
    config = yaml.safe_load(stack.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(config, file)
        file.flush()
        async with administer(Path(file.name)) as kube:
            yield kube


@asynccontextmanager
async def tenant_of(world, *more_resources):
    """Its client. It may also write `more_resources`, such as "pods/status", which `edit` leaves out."""
    home, roles = f"namespaces/{world.namespace}", [{"kind": "ClusterRole", "name": "edit"}]
    await world.kube.post(f"/api/v1/{home}/serviceaccounts", {"metadata": {"name": "tenant"}}, dict)
    if more_resources:
        rule = {"apiGroups": [""], "resources": more_resources, "verbs": ["*"]}
        await world.kube.post(f"{_RBAC}/{home}/roles", {"metadata": {"name": "more"}, "rules": [rule]}, dict)
        roles.insert(0, {"kind": "Role", "name": "more"})
    for role in roles:
        subjects = [{"kind": "ServiceAccount", "name": "tenant", "namespace": world.namespace}]
        binding = {"metadata": {"name": role["name"]}, "roleRef": role, "subjects": subjects}
        await world.kube.post(f"{_RBAC}/{home}/rolebindings", binding, dict)
    made = await world.kube.post(f"/api/v1/{home}/serviceaccounts/tenant/token", {"spec": {}}, dict)
    async with client_with(world.stack, made["status"]["token"]) as kube:

        async def authorized():
            asked = {"namespace": world.namespace, "verb": "create", "resource": "pods"}
            path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
            return (await kube.post(path, {"spec": {"resourceAttributes": asked}}, dict))["status"]["allowed"]

        await until(authorized)
        yield kube


@asynccontextmanager
async def exempt(kube, namespace):
    """While it lasts, the namespace's pods are taken as written."""
    path = f"/api/v1/namespaces/{namespace}"
    probe = {"name": "probe", "image": "none", "resources": {"limits": {"nvidia.com/gpu": "0"}}}

    async def label(value):
        await kube.patch(path, {"metadata": {"labels": {"hami.io/webhook": value}}}, dict)

        async def in_force():
            pod = {"metadata": {"name": "probe"}, "spec": {"containers": [probe]}}
            stored = await kube.post(f"{path}/pods?dryRun=All", pod, dict)
            return ("env" in stored["spec"]["containers"][0]) == (value is None)

        await until(in_force)

    await label("ignore")
    try:
        yield
    finally:
        await label(None)
