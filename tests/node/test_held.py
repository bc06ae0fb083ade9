"""The ledger charges what the real kubelet holds, and offers only what it can serve."""

from tests.node.harness.agent import FAR_CARDS, MEMORY, NEAR_CARD
from tests.node.harness.machine import NODE
from tests.node.harness.node import reporter
from tests.support.waiting import until

ON_NEAR_CARD = {"nvidia.com/use-gpuuuid": NEAR_CARD}
COUNT_SECONDS = "trap exit TERM; while sleep 1; do echo running; done"


async def add_whole_card_pod(node, name, grace, **rest):
    spec = {"terminationGracePeriodSeconds": grace}
    return await node.add_pod(name, reporter(**rest), annotations=ON_NEAR_CARD, spec=spec)


async def test_a_pod_that_is_deleted_by_force_is_charged_for_as_long_as_it_runs(node, world, machine):
    pod = await add_whole_card_pod(node, "deleted", 1, then=COUNT_SECONDS)
    await node.agreed("deleted")
    await add_whole_card_pod(node, "next", 1)
    await world.waiting("next", "CardInsufficient")

    with machine.kubelet_paused():
        await world.delete_by_force("deleted")
        # It runs on for three times the least that any deleted pod is charged.
        lines = len(machine.output(pod, "app"))
        await until(lambda: len(machine.output(pod, "app")) > lines + 6)
        assert "nodeName" not in (await world.pod("next"))["spec"]
        assert list(await world.claims()) == ["deleted"]

    assert await node.agreed("next") == {"app": (NEAR_CARD, MEMORY)}


async def test_its_charge_ends_with_its_containers_however_long_its_grace_period(node, world):
    await add_whole_card_pod(node, "deleted", 3600)
    await node.agreed("deleted")

    await world.delete_by_force("deleted")
    await add_whole_card_pod(node, "next", 1)

    assert await node.agreed("next") == {"app": (NEAR_CARD, MEMORY)}


async def test_the_slot_of_a_finished_init_container_is_held_until_its_pod_ends(node, world, agent):
    async with agent.changed(DEVICE_SPLIT_COUNT=1):
        await node.until_serving(slots=1)
        far = {"nvidia.com/use-gpuuuid": ",".join(FAR_CARDS)}
        await node.add_pod("filler", reporter(gpu=2, mem=100), annotations=far)
        await world.running("filler")
        inits = [reporter("init", mem=100, then="true")]
        first = await node.add_pod("first", reporter(gpu=0), inits=inits, annotations=ON_NEAR_CARD)
        await world.running("first")

        async def shrunk():
            return not (await node.charged()).get(NEAR_CARD)

        await until(shrunk)
        await node.add_pod("second", reporter(mem=200))
        await world.waiting("second", "Exhausted")
        assert node.machine.kubelet_choice(first) == [NEAR_CARD]

        await world.delete("first", grace=30)
        assert await node.agreed("second") == {"app": (NEAR_CARD, 200)}


async def test_a_node_whose_agent_no_kubelet_has_accepted_is_closed(node, world, machine, agent):
    (elsewhere := machine.root / "no-kubelet").mkdir()
    async with agent.changed(PLUGIN_DIR=elsewhere):
        await node.until_allocatable("0")
        socket = (machine.plugin_dir / "kubelet.sock").stat().st_mtime_ns
        machine.forget_plugins()
        machine.restart_kubelet()
        await until(
            lambda: any(p.stat().st_mtime_ns > socket for p in machine.plugin_dir.glob("kubelet.sock"))
        )

        async def no_count():
            status = {side: {"nvidia.com/gpu": None} for side in ("capacity", "allocatable")}
            patched = await world.kube.patch(f"/api/v1/nodes/{NODE}/status", {"status": status}, dict)
            return "hami.io/node-nvidia-register" in patched["metadata"]["annotations"]

        # A pod without cards shows that the new kubelet is at work.
        await node.add_pod("plain", reporter(gpu=0))
        await world.running("plain")
        await until(no_count)
        await node.until_allocatable(None)
        await node.add_pod("early", reporter(mem=1000))
        await world.waiting("early", "CardNotHealth")

    assert (await node.agreed("early"))["app"][1] == 1000
