"""What a container holds stays charged for as long as it holds it, and only usable cards are offered."""

import json

from tests.support.waiting import until
from tests.support.workloads import add_replicas, until_running_and_waiting
from tests.support.world import container

REGISTER = "hami.io/node-nvidia-register"
PATIENT = {"terminationGracePeriodSeconds": 600}


async def set_init_state(world, name, state):
    status = {
        "name": "init",
        "image": "none",
        "imageID": "",
        "ready": False,
        "restartCount": 1,
        "state": state,
    }
    await world.kube.patch(
        f"{world.pods_path}/{name}/status", {"status": {"initContainerStatuses": [status]}}, dict
    )


async def records_on(world, node):
    annotations = (await world.kube.get(f"/api/v1/nodes/{node}", dict))["metadata"]["annotations"]
    return [key for key in annotations if key.startswith("deleted.tonnage.io/")]


async def until_deleted_and_charged(world, name):
    async def charged():
        return (await world.claims()).get(name, {}).get("deleted")

    await until(charged)


async def test_init_containers_that_run_again_are_charged_again_and_reported(world):
    node = await world.add_node(memory=24_000)
    await world.add_pod("first", mem=2000, inits=[container("init", mem=20_000)])
    await world.running("first")
    await world.add_pod("second", mem=20_000)
    await world.running("second")

    await set_init_state(world, "first", {"running": {}})
    await world.until_accounts(({world.card(node): (2, 40_000, 0)}, (40_000, 168)))
    await world.add_pod("third", mem=2000)

    await world.waiting("third", "CardInsufficientMemory")
    await until(lambda: world.kubernetes_events("InitContainersRunAgain"))
    await until(lambda: world.heard("card.exceeded"))
    await set_init_state(world, "first", {"terminated": {"exitCode": 0}})
    await world.running("third")


async def test_the_slot_of_a_finished_init_container_is_held_until_the_pod_ends(world):
    await world.add_node(slots=1)
    await world.add_pod("first", container(gpu=0), inits=[container("init", mem=1000)])
    await world.running("first")
    await until(lambda: world.heard("claim.shrunk"))

    await world.add_pod("second", mem=1000)

    await world.waiting("second", "CardTimeSlicingExhausted")
    await world.delete("first", grace=30)
    await world.running("second")


async def test_a_pod_deleted_by_force_keeps_its_card_across_a_takeover_until_its_record_goes(world):
    node = await world.add_node()
    await world.add_pod("whole", spec=PATIENT)
    await world.running("whole")

    await world.delete_by_force("whole")
    [record] = await until(lambda: records_on(world, node))
    await world.restart("accounting")
    await until_deleted_and_charged(world, "whole")
    await world.add_pod("next")

    await world.waiting("next", "CardInsufficientMemory")
    await world.annotate_node(node, {record: None})
    await world.running("next")


async def test_a_deletion_by_force_that_no_writer_saw_is_found_by_the_next(world):
    await world.add_node()
    await world.add_pod("whole", spec=PATIENT)
    version = int((await world.running("whole"))["metadata"]["resourceVersion"])

    async def noted():
        lease = await world.kube.get(
            "/apis/coordination.k8s.io/v1/namespaces/tonnage/leases/tonnage-accounting", dict
        )
        return (
            int(lease["metadata"].get("annotations", {}).get("tonnage.io/deletions-recorded", "v1:0")[3:])
            >= version
        )

    await until(noted)
    with world.paused("accounting"):
        await world.delete_by_force("whole")
        await world.restart("accounting")

    await until_deleted_and_charged(world, "whole")


async def test_under_a_stock_plugin_the_charge_ends_with_the_grace_period(world):
    node = await world.add_node()
    await world.add_pod("whole", spec={"terminationGracePeriodSeconds": 1})
    await world.running("whole")

    await world.delete_by_force("whole")
    await world.add_pod("next")

    await world.running("next")
    told = [(each["event"], each["pod"]) for each in world.heard("claim.")]
    assert told[3:6] == [("claim.deleted", "whole"), ("claim.released", "whole"), ("claim.held", "next")]
    assert "grace period is over" in world.heard("claim.released")[0]["message"]

    async def cleared():
        return not await records_on(world, node)

    await until(cleared)


async def test_a_node_is_given_no_more_than_its_kubelet_lists(world):
    node = await world.add_node(cards=2)

    async def lists(count):
        await world.kube.patch(
            f"/api/v1/nodes/{node}/status", {"status": {"allocatable": {"nvidia.com/gpu": count}}}, dict
        )

        async def known():
            [account] = (await world.query(node=node))["nodes"]
            return account["inventory"]["allocatable"] == {"NVIDIA": int(count)}

        await until(known)

    await lists("0")
    await add_replicas(world, "small", 3, container(mem=500))
    await until_running_and_waiting(world, 0, 3, "CardNotHealth")
    await lists("2")
    await until_running_and_waiting(world, 2, 1, "KubeletDevicesExhausted")


async def test_a_card_can_be_cordoned_by_its_index_and_an_unknown_one_is_reported(world):
    node = await world.add_node(cards=2)
    await world.annotate_node(node, {"hami.io/device-cordon": "0, GPU-nowhere"})

    [event] = await until(lambda: world.heard("node.invalid"))
    await add_replicas(world, "whole", 2, container())

    await until_running_and_waiting(world, 1, 1, "CardCordoned")
    assert "GPU-nowhere" in event["message"]
    assert list((await world.accounts())[0]) == [world.card(node, 1)]


async def test_a_card_that_fails_under_a_gang_is_told_to_each_member(world):
    nodes = [await world.add_node() for _ in range(2)]
    gang = {
        "labels": {"scheduling.x-k8s.io/pod-group": "train"},
        "annotations": {"tonnage.io/gang-size": "2"},
    }
    for name in ("a", "b"):
        await world.add_pod(name, **gang)
    for name in ("a", "b"):
        await world.running(name)

    [card] = json.loads(
        (await world.kube.get(f"/api/v1/nodes/{nodes[0]}", dict))["metadata"]["annotations"][REGISTER]
    )
    await world.annotate_node(nodes[0], {REGISTER: json.dumps([card | {"health": False}])})

    async def both_told():
        return {each["involvedObject"]["name"] for each in await world.kubernetes_events("CardFailed")} == {
            "a",
            "b",
        }

    await until(both_told)
    assert [each["node"] for each in await until(lambda: world.heard("card.failed"))] == nodes[:1]
    async with world.http.get(f"{world.urls['accounting']}/metrics") as response:
        values = {
            line.partition("{")[0].split()[0]: line.split()[-1]
            for line in (await response.text()).splitlines()
        }
    assert (float(values["tonnage_cards_failed"]), float(values["tonnage_pods_affected"])) == (1, 2)
