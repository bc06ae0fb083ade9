"""The cluster's watch, on an API server whose lists and events the test gives."""

import asyncio
from collections import defaultdict

import msgspec
import pytest

from tests.support.waiting import until
from tonnage_scheduler.cluster_watch import ClusterWatch

EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}


class FedKube:
    def __init__(self):
        self.broken_watches, self.version = {}, 1
        self.items, self.events = defaultdict(list), defaultdict(asyncio.Queue)

    async def get(self, path, kind, params, accept):
        items = self.items[path.rpartition("/")[2]]
        return msgspec.convert({"metadata": {"resourceVersion": str(self.version)}, "items": items}, kind)

    async def lines(self, path, params, accept, silence):
        while True:
            yield msgspec.json.encode(await self.events[path.rpartition("/")[2]].get())

    def send(self, kind, change, item):
        self.version += 1
        item["metadata"]["resourceVersion"] = str(self.version)
        self.events[kind].put_nowait({"type": change, "object": item})

    def relist(self, kind, *items):
        self.version += 1
        self.items[kind] = list(items)
        self.events[kind].put_nowait(EXPIRED)


def pod(uid, node="", cpu="1"):
    container = {"resources": {"requests": {"cpu": cpu}}, "env": [{"name": "A"}]}
    return {
        "metadata": {"uid": uid, "name": uid, "annotations": {"a": "b"}},
        "spec": {"nodeName": node, "containers": [container]},
    }


@pytest.fixture
def kube():
    return FedKube()


@pytest.fixture
async def watch(kube):
    watch = ClusterWatch(kube, (), lambda uid: uid.startswith("charged"))
    task = asyncio.create_task(watch.run())
    await watch.wait_until_listed()
    yield watch
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def test_an_unbound_pod_stays_where_it_was_put_until_it_goes(kube, watch):
    heard, gone = [], []
    watch.on_pod(heard.append)
    watch.on_pod_gone(gone.append)
    kube.send("pods", "ADDED", pod("p"))
    await until(lambda: heard)
    assert watch.cluster.pod("p") is None
    watch.cluster.put("p", "n", watch.unbound["p"])

    kube.send("pods", "MODIFIED", pod("p"))
    await until(lambda: len(heard) == 2)
    assert watch.cluster.pod("p")
    assert heard[1].metadata.annotations
    assert heard[1].spec.containers[0].env

    kube.send("pods", "DELETED", pod("p"))
    await until(lambda: gone == ["p"])
    assert (watch.cluster.pod("p"), watch.unbound) == (None, {})


async def test_a_list_removes_what_it_lacks_and_its_version_counts_only_at_its_end(kube, watch):
    gone, versions, lists = [], set(), []
    kube.send("pods", "ADDED", pod("bound", "n"))
    kube.send("pods", "ADDED", pod("unbound"))
    await until(lambda: watch.unbound)
    before = watch.pods_version
    watch.on_pod(lambda _: versions.add(watch.pods_version))
    watch.on_pod_gone(gone.append)
    watch.on_pods_listed(lists.append)

    kube.relist("pods", *(pod(f"p{number}", "n") for number in range(120)))

    await until(lambda: lists)
    assert lists == [set(watch.cluster.pods_on("n"))]
    assert (gone, versions, watch.pods_version) == (["bound", "unbound"], {before}, kube.version)


async def test_only_a_change_that_matters_is_told(kube, watch):
    changes, nodes, gone = [], [], []
    watch.on_change(lambda: changes.append(watch.cluster.revision))
    watch.on_node(nodes.append)
    watch.on_node_gone(gone.append)

    kube.send("nodes", "ADDED", {"metadata": {"name": "n"}})
    kube.send("nodes", "MODIFIED", {"metadata": {"name": "n", "annotations": {"lock": "taken"}}})
    kube.relist("nodes")
    await until(lambda: gone)
    assert (len(changes), len(nodes), watch.nodes_version) == (2, 2, kube.version)

    kube.send("persistentvolumeclaims", "ADDED", {"metadata": {"namespace": "ml", "name": "data"}})
    kube.relist("persistentvolumeclaims")
    await until(lambda: len(changes) == 4)


async def test_a_pod_with_an_unreadable_quantity_still_takes_a_place(kube, watch):
    kube.send("pods", "ADDED", pod("p", "n", cpu="9" * 100))

    _, resident = await until(lambda: watch.cluster.pod("p"))

    assert (resident.name, resident.footprint.resources) == ("p", {"pods": 1})


async def test_an_ended_pod_stays_until_the_ledger_frees_its_cards_but_not_for_long(kube, watch):
    uids, at_end = ["plain", "charged", "charged-for-long"], {}

    def on_gone(uid):
        at_end[uid] = [watch.is_running(uid)]
        if uid == "charged":
            watch.drop_if_ended(uid)
            at_end[uid].append(watch.is_running(uid))

    watch.on_pod_gone(on_gone)
    for change in "ADDED", "DELETED":
        for uid in uids:
            kube.send("pods", change, pod(uid, "n"))

    await until(lambda: len(at_end) == 3 and not watch.is_running("charged-for-long"))
    assert at_end == {"plain": [False], "charged": [True, False], "charged-for-long": [True]}


async def test_a_running_pod_follows_its_jobs_deadline(kube, watch):
    running = pod("p", "n")
    running["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "j", "uid": "j", "controller": True}]
    kube.send("pods", "ADDED", running)
    await until(lambda: watch.cluster.pod("p"))

    for spec, ends_by in (
        ({"activeDeadlineSeconds": 100}, 190),
        ({"activeDeadlineSeconds": 5}, 95),
        ({}, None),
    ):
        job = {"metadata": {"uid": "j"}, "spec": spec, "status": {"startTime": "1970-01-01T00:01:00Z"}}
        kube.send("jobs", "MODIFIED", job)
        await until(lambda ends_by=ends_by: watch.cluster.pod("p")[1].ends_by == ends_by, 5)
