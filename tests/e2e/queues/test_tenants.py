"""A tenant cannot take a pod past its queue's limits by editing it."""

import pytest

from tests.support.rules import worker
from tests.support.stacks import QUEUES
from tests.support.tenant import tenant_of
from tests.support.world import container
from tonnage.kube.client import Rejected

LABEL, PREEMPTIBLE = "tonnage.io/queue", "tonnage.io/preemptible"
DAEMON_SET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "mine", "uid": "1"}
MOVED, PINNED = "cannot change once a pod exists", "only when it is created"
EDITS = [
    ({"labels": {LABEL: "other"}}, MOVED),
    ({"labels": {LABEL: None}}, MOVED),
    ({"labels": None}, MOVED),
    ({"labels": {PREEMPTIBLE: "false"}}, PINNED),
    ({"annotations": {PREEMPTIBLE: "false"}}, PINNED),
]

pytestmark = pytest.mark.stack(QUEUES)


@pytest.fixture
async def tenant(world, teams):
    await world.add_node(cards=2)
    await teams.add("mine", {"guarantee": 1})
    await teams.add("other")
    more = "pods/status", "pods/binding", "bindings", "pods/ephemeralcontainers"
    async with tenant_of(world, *more) as kube:
        yield kube


async def start(world, tenant, name, **marks):
    await tenant.post(world.pods_path, world.manifest(name, worker(1), **marks), dict)
    await world.running(name)
    return f"{world.pods_path}/{name}"


async def test_no_write_moves_a_running_pod_or_keeps_it_from_eviction(world, tenant):
    path = await start(world, tenant, "p", labels={LABEL: "mine"})
    adopted = {"ownerReferences": [DAEMON_SET]}

    for metadata, message in EDITS:
        for subresource in ("", "/status"):
            with pytest.raises(Rejected, match=message):
                await tenant.patch(path + subresource, {"metadata": metadata}, dict)
    with pytest.raises(Rejected, match="a DaemonSet cannot adopt this pod"):
        await tenant.patch(path, {"metadata": adopted}, dict)

    # The API server itself discards these.
    await tenant.patch(f"{path}/status", {"metadata": adopted}, dict)
    for metadata in (adopted, *(metadata for metadata, _ in EDITS)):
        await tenant.patch(f"{path}/ephemeralcontainers", {"metadata": metadata}, dict)
    stored = (await world.pod("p"))["metadata"]
    assert (stored["labels"][LABEL], "ownerReferences" in stored) == ("mine", False)
    assert PREEMPTIBLE not in stored["labels"] | stored["annotations"]


async def test_a_pod_without_the_label_cannot_gain_it(world, tenant):
    path = await start(world, tenant, "p")

    with pytest.raises(Rejected, match=MOVED):
        await tenant.patch(path, {"metadata": {"labels": {LABEL: "other"}}}, dict)


async def test_a_binding_cannot_carry_the_keys(world, tenant):
    await world.add_pod("p", container(gpu=0), scheduler="by-hand")
    plain = {"metadata": {"name": "p"}, "target": {"name": world.nodes[0]}}
    mirror = {"annotations": {"kubernetes.io/config.mirror": "x"}}, PINNED

    for path in (f"{world.pods_path}/p/binding", f"/api/v1/namespaces/{world.namespace}/bindings"):
        for metadata, message in (EDITS[0], *EDITS[3:], mirror):
            with pytest.raises(Rejected, match=message):
                await tenant.post(path, plain | {"metadata": {"name": "p"} | metadata}, dict)
    await tenant.post(f"{world.pods_path}/p/binding", plain, dict)


async def test_a_pod_may_be_born_unevictable_and_give_that_up_for_good(world, tenant):
    path = await start(world, tenant, "p", labels={LABEL: "mine", PREEMPTIBLE: "false"})

    await tenant.patch(path, {"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}}, dict)
    await tenant.patch(path, {"metadata": {"labels": {PREEMPTIBLE: "true"}}}, dict)

    with pytest.raises(Rejected, match=PINNED):
        await tenant.patch(path, {"metadata": {"labels": {PREEMPTIBLE: "false"}}}, dict)


async def test_a_daemon_set_may_still_adopt_a_pod_of_the_stock_scheduler(world, tenant):
    await tenant.post(world.pods_path, world.manifest("logs", container(gpu=0)), dict)

    adopted = {"metadata": {"ownerReferences": [DAEMON_SET]}}
    stored = await tenant.patch(f"{world.pods_path}/logs?dryRun=All", adopted, dict)

    assert stored["metadata"]["ownerReferences"] == [DAEMON_SET]
