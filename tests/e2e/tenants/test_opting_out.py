"""A pod that asks for cards without our scheduler runs on a stock plugin's node, and never on ours."""

import pytest

from tests.builders import VENDORS
from tests.support.tenant import exempt
from tests.support.vendors import ROWS
from tests.support.waiting import until
from tests.support.world import container
from tonnage.kube.client import Rejected
from tonnage_cli.cluster import create
from tonnage_cli.simulation.nodes import SIMULATED_LABEL, simulated_node

IGNORE = {"hami.io/webhook": "ignore"}
SERVED = "tonnage.io/served"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NOT_SERVED = {"key": SERVED, "operator": "DoesNotExist"}


async def served_node(world):
    name = await world.add_node(cards=8, kubelet=False)

    async def labelled():
        return SERVED in (await world.kube.get(f"/api/v1/nodes/{name}", dict))["metadata"]["labels"]

    await until(labelled)
    return name


async def stock_node(world, **resources):
    """It has the count that a stock plugin reports, and no registration."""
    world.nodes.append(name := f"{world.namespace}-stock")
    node = simulated_node(name)
    node["metadata"]["annotations"] = {}
    node["metadata"]["labels"] |= {"test": world.namespace, SIMULATED_LABEL: "false"}
    for side in ("capacity", "allocatable"):
        node["status"][side] |= resources
    await create(world.kube, node)
    return name


def terms(*each):
    return {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(each)}}}}


async def test_a_job_with_the_label_waits_beside_our_node_and_then_runs_on_a_stock_one(world, tenant):
    ours = await served_node(world)
    await world.set_quota(mem=0)
    by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [ours]}]}
    by_label = {"matchExpressions": [{"key": "test", "operator": "Exists"}]}
    app = container(cpu="500m", memory="1Gi")
    template = world.manifest(
        "", app, labels=IGNORE, spec={"restartPolicy": "Never"} | terms(by_name, by_label)
    )
    job = {"metadata": {"name": "train"}, "spec": {"template": template}}
    await tenant.post(f"/apis/batch/v1/namespaces/{world.namespace}/jobs", job, dict)
    name = (await until(world.pods))[0]["metadata"]["name"]

    await world.waiting(name, "didn't match Pod's node affinity")
    stock = await stock_node(world)

    pod = await world.until_pod(name, lambda pod: pod["spec"].get("nodeName"))
    assert pod["spec"]["nodeName"] == stock
    assert "NVIDIA_VISIBLE_DEVICES" not in [each["name"] for each in pod["spec"]["containers"][0]["env"]]
    await tenant.delete(f"/apis/batch/v1/namespaces/{world.namespace}/jobs/train")


async def test_a_node_name_is_denied_on_our_node_and_admitted_on_a_stock_one(world, tenant):
    ours, stock = await served_node(world), await stock_node(world)

    for labels in ({}, IGNORE):
        for scheduler in ("default-scheduler", "volcano", "tonnage-scheduler"):

            async def post(node, labels=labels, scheduler=scheduler):
                pod = world.manifest("p", labels=labels, spec={"nodeName": node, "schedulerName": scheduler})
                return await tenant.post(f"{world.pods_path}?dryRun=All", pod, dict)

            with pytest.raises(Rejected, match=f"Tonnage grants the cards of node {ours}"):
                await post(ours)
            with pytest.raises(Rejected, match="there is no node 'later' yet"):
                await post("later")
            assert (await post(stock))["spec"]["nodeName"] == stock


async def test_every_vendors_pods_are_kept_off(world, tenant):
    ours = await served_node(world)

    for row in ROWS.values():
        if row.count not in VENDORS.resource_names:  # One's own vendor, which this stack does not have.
            continue
        pod = world.manifest("p", row.container("app"), spec={"schedulerName": "volcano"})
        stored = await tenant.post(f"{world.pods_path}?dryRun=All", pod, dict)
        assert stored["spec"]["affinity"] == terms({"matchExpressions": [NOT_SERVED]})["affinity"]
        pod["spec"]["nodeName"] = ours
        with pytest.raises(Rejected, match="pod has node assigned"):
            await tenant.post(world.pods_path, pod, dict)


async def test_a_pod_for_another_plugins_resource_keeps_its_card_and_stays_off_our_nodes(world, tenant):
    ours, stock = await served_node(world), await stock_node(world, **{"nvidia.com/mig-1g.5gb": "7"})
    pod = world.manifest("p", container(gpu=0, **{"nvidia.com/mig-1g.5gb": 1}))

    stored = await tenant.post(world.pods_path, pod, dict)

    assert "NVIDIA_VISIBLE_DEVICES" not in [each["name"] for each in stored["spec"]["containers"][0]["env"]]
    await world.until_pod("p", lambda pod: pod["spec"].get("nodeName") == stock)
    pod["spec"]["nodeName"] = ours
    with pytest.raises(Rejected, match="pod has node assigned"):
        await tenant.post(world.pods_path, pod, dict)


async def test_another_schedulers_binding_is_denied_only_for_cards_on_our_node(world, tenant):
    ours, stock = await served_node(world), await stock_node(world)
    for name, count in (("cards", 1), ("plain", 0)):
        pod = world.manifest(name, gpu=count, spec={"schedulerName": "overlooks-affinity"})
        await tenant.post(world.pods_path, pod, dict)

    def binding(name, node):
        return {"metadata": {"name": name}, "target": {"name": node}}

    for path in (f"{world.pods_path}/cards/binding", f"/api/v1/namespaces/{world.namespace}/bindings"):
        with pytest.raises(Rejected, match=f"only Tonnage grants those of node {ours}"):
            await world.kube.post(path, binding("cards", ours), dict)
    await world.kube.post(f"{world.pods_path}/cards/binding", binding("cards", stock), dict)
    await world.kube.post(f"{world.pods_path}/plain/binding", binding("plain", ours), dict)

    assert [pod["spec"]["nodeName"] for pod in await world.pods()] == [stock, ours]


async def test_the_label_does_not_hide_a_pod_of_our_scheduler_from_its_quota(world, tenant):
    await served_node(world)
    await world.set_quota(mem=0)
    pod = world.manifest("p", mem=1000, labels=IGNORE, spec={"schedulerName": "hami-scheduler"})

    await tenant.post(world.pods_path, pod, dict)

    await world.waiting("p", "ResourceQuotaNotFit")


async def test_only_an_administrator_can_exempt(world, tenant):
    ours = await served_node(world)
    with pytest.raises(Rejected, match="cannot patch resource"):
        await tenant.patch(f"/api/v1/namespaces/{world.namespace}", {"metadata": {"labels": IGNORE}}, dict)

    async with exempt(world.kube, world.namespace):
        stored = await tenant.post(world.pods_path, world.manifest("p", spec={"nodeName": ours}), dict)

    assert "affinity" not in stored["spec"]
    assert list(await until(world.claims)) == ["p"]
