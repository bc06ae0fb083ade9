"""One pass of the k8s engine: what it writes, what it asks of the API server, and what it reports."""

import json

from tests.support.fabric import CLIQUE, DOMAIN, TIER, counts, tiers
from tests.support.proxy import refuse
from tests.support.waiting import until


async def test_a_changed_node_costs_one_patch_and_an_unchanged_pass_nothing(fabric, link):
    await fabric.add_nodes(range(20), {"team": "a"})
    fabric.write_model((range(10), ["l1", "s", "c"], "d1"), (range(10, 20), ["l2", "s", "c"], "d2"))
    start = fabric.audit_mark()
    async with fabric.service(**link.settings):
        assert counts(await fabric.reconcile()) == {"patched": 20}
        await until(lambda: fabric.requests(start)["patch", "nodes"] >= 20)
        assert {key: n for key, n in fabric.requests(start).items() if key[1] == "nodes"} == {
            ("list", "nodes"): 1,
            ("patch", "nodes"): 20,
        }
        assert await fabric.labels(0) == {"team": "a"} | tiers("l1", "s", "c", domain="d1")

        mark, sent = fabric.audit_mark(), len(link.bodies)
        assert counts(await fabric.reconcile()) == {"unchanged": 20}
        fabric.write_model((range(9), ["l1", "s", "c"], "d1"), ([9], ["l2", "s", "c"], "d1"))
        assert counts(await fabric.reconcile()) == {"patched": 1, "unchanged": 9}

        # The one patch comes after the unchanged pass, so the log would by then show any request of that.
        await until(lambda: fabric.audited(mark))
        assert fabric.requests(mark) == {("patch", "nodes"): 1}
        patches = [json.loads(body) for body in link.bodies[sent:] if b"labels" in body]
        assert patches == [{"metadata": {"labels": {TIER(0): "l2"}}}]
        assert await fabric.labels(19) == {"team": "a"} | tiers("l2", "s", "c", domain="d2")


async def test_skipped_missing_and_failed_nodes_are_counted_and_stop_nothing(fabric, link):
    await fabric.add_nodes(range(4), {"pool": "gpu"})
    await fabric.add_nodes([4])
    await fabric.label(3, tiers("leaf"))
    fabric.write_model((range(6), ["leaf"], None))
    broken = link.on("PATCH", f"/nodes/{fabric.name(0)}$", refuse(403))
    async with fabric.service(**link.settings):
        status, text = await fabric.generate(fabric.payload(nodeSelector={"pool": "gpu"}))

        assert (status, text.splitlines()[1:]) == (
            502,
            [
                "patched=2 unchanged=1 skipped=1 missing=1 failed=1",
                f"missing: {fabric.name(5)}",
                f"failed: {fabric.name(0)}: injected (HTTP 403)",
            ],
        )
        event = await fabric.until_event(event="topology.labelled", trigger="request")
        assert counts(event) == {"patched": 2, "unchanged": 1, "skipped": 1, "missing": 1, "failed": 1}
        assert (event["skippedNodes"], event["missingNodes"]) == ([fabric.name(4)], [fabric.name(5)])
        assert await fabric.labels(4) == {}

        broken.times = 0
        await fabric.until_labels(0, {"pool": "gpu"} | tiers("leaf"))


async def test_stale_tiers_go_and_nothing_else_is_touched(fabric):
    others = {"team": "a", "network.topology.nvidia.com/leaf": "old", "fabric.topograph.run/note": "x"}
    await fabric.add_nodes([0, 1], others | tiers("leaf", "spine", "core", domain="d"))
    fabric.write_model(([0], ["leaf"], None))
    async with fabric.service():
        assert await fabric.generate(fabric.payload()) == (
            200,
            "OK\npatched=1 unchanged=0 skipped=0 missing=0 failed=0\n",
        )

    assert await fabric.labels(0) == others | tiers("leaf")
    assert await fabric.labels(1) == others | tiers("leaf", "spine", "core", domain="d")


async def test_any_switch_name_becomes_a_value_that_the_api_server_takes(fabric):
    await fabric.add_nodes([0])
    fabric.write_model(([0], ["a" * 64, "rack 1/row é", "rack 1:row é", "-"], '"}'))
    async with fabric.service():
        assert counts(await fabric.reconcile()) == {"patched": 1}

    labels = await fabric.labels(0)
    assert (labels[TIER(0)], len(set(labels.values()))) == ("xdb007849f35ebbe5", 5)


async def test_the_older_keys_with_their_implicit_clique_rule(fabric):
    await fabric.add_nodes([0, 1])
    fabric.write_model(([0, 1], ["l", "s", "c", "deeper"], "d"))
    old = {f"network.topology.nvidia.com/{key}": key[0] for key in ("leaf", "spine", "core")}
    async with fabric.service():
        await fabric.reconcile(preset="legacy")
        assert await fabric.labels(1) == old | {"network.topology.nvidia.com/accelerator": "d"}

        await fabric.label(1, {CLIQUE: "c.1"})

        await fabric.until_labels(1, old | {CLIQUE: "c.1"})
        assert await fabric.labels(0) == old | {"network.topology.nvidia.com/accelerator": "d"}


async def test_an_instance_that_the_provider_does_not_know_stays_unlabelled(fabric):
    await fabric.add_nodes([0, 1])
    fabric.write_model(([7], ["leaf"], None))
    nodes = [{"region": "r", "instances": {f"i-{fabric.name(7)}": fabric.name(0), "i-other": fabric.name(1)}}]
    async with fabric.service():
        assert counts(await fabric.ask("reconcile", fabric.payload() | {"nodes": nodes})) == {"patched": 1}

    assert [await fabric.labels(0), await fabric.labels(1)] == [tiers("leaf"), {}]


async def test_tiers_from_a_clouds_labels_follow_those_labels(fabric):
    layer = "topology.k8s.aws/network-node-layer-{}".format
    three = {layer(1): "top", layer(2): "mid", layer(3): "low"}
    await fabric.add_nodes([0], three)
    await fabric.add_nodes([1], four := three | {layer(4): "lowest", "topology.k8s.aws/ultraserver-id": "u"})
    await fabric.add_nodes(
        [2], gke := {f"cloud.google.com/gce-topology-{k}": k for k in ("block", "subblock", "host")}
    )
    async with fabric.service():
        await fabric.reconcile(provider={"name": "labels", "params": {"preset": "gke"}})
        assert await fabric.labels(2) == gke | tiers("subblock", "block")
        await fabric.reconcile(provider={"name": "labels", "params": {"preset": "eks"}})
        assert await fabric.labels(0) == three | tiers("low", "mid", "top")
        assert await fabric.labels(1) == four | tiers("lowest", "low", "mid", "top", domain="u")

        await fabric.label(0, {layer(3): "moved"})

        await fabric.until_labels(0, three | {layer(3): "moved"} | tiers("moved", "mid", "top"))


async def test_domains_from_cliques(fabric):
    await fabric.add_nodes([0, 1])
    async with fabric.service():
        dra = {"name": "dra", "params": {"nodeSelector": {"test": fabric.world.namespace}}}
        assert await fabric.generate(fabric.payload(provider=dra)) == (
            502,
            f"no selected node has any of the labels {CLIQUE}\n",
        )
        await fabric.label(0, {CLIQUE: "c.1"})

        async def accepted():
            return (await fabric.generate(fabric.payload(provider=dra)))[0] == 200

        await until(accepted)
        assert [await fabric.labels(0), await fabric.labels(1)] == [{CLIQUE: "c.1", DOMAIN: "c.1"}, {}]

        await fabric.label(1, {CLIQUE: "c.2"})
        await fabric.label(0, {CLIQUE: None})

        await fabric.until_labels(0, {})
        await fabric.until_labels(1, {CLIQUE: "c.2", DOMAIN: "c.2"})
