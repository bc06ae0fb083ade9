"""Gangs under the real kube-scheduler."""

import pytest

from tests.support.gangs import GROUP, LEAF, SIZE, SPINE, add_gang, explain, member_of, nodes_of
from tests.support.stacks import GANGS_AND_PREEMPTION
from tests.support.tenant import exempt
from tests.support.waiting import until
from tests.support.world import BY_HAND, container
from tonnage.kube.client import Rejected
from tonnage_cli.simulation.nodes import SIMULATED_LABEL

HOST = "kubernetes.io/hostname"

pytestmark = pytest.mark.stack(GANGS_AND_PREEMPTION)


async def rack(world, leaf, count, spine="s", **rest):
    return [await world.add_node(labels={LEAF: leaf, SPINE: spine}, **rest) for _ in range(count)]


async def test_an_incomplete_gang_holds_nothing_and_starts_once_it_is_whole(world):
    await world.add_node(cards=3)
    early = await add_gang(world, "train", 3, only=[0, 1])

    assert "GangWaiting (gang train has 2 of its 3 members)" in await world.waiting(early[1], "2 of its 3")
    told = await explain(world, early[0])
    assert (told["state"], told["gang"]["pending"], told["gang"]["bound"]) == ("gang", 2, 0)
    assert "has 2 of its 3 members" in told["message"]
    assert await world.claims() == {}

    await nodes_of(world, early + await add_gang(world, "train", 3, only=[2]))
    assert len(await world.until_ledger_equals_recount()) == 3


async def test_a_gang_without_room_or_quota_for_all_takes_none(world):
    await world.add_node(cards=2)
    names = await add_gang(world, "train", 3)
    await world.waiting(names[-1], "has room for 2 of 3 members")
    await world.set_quota(mem=40_000)
    await world.add_node()

    async def says_quota():
        return "needs 48000 of nvidia.com/gpumem" in (await explain(world, names[0]))["message"]

    await until(says_quota)
    assert not world.heard("claim.")

    await world.set_quota(mem=48_000)
    await nodes_of(world, names)


async def test_it_takes_the_tightest_domain_and_a_replacement_rejoins_it(world):
    large, small = await rack(world, "large", 3), await rack(world, "small", 2)
    await rack(world, "tiny", 1)
    await world.add_node(cards=2)

    names = await add_gang(world, "train", 2, required=LEAF)
    assert sorted(await nodes_of(world, names)) == small

    # The gang's own domain is full, so this one waits although there is room elsewhere.
    [extra] = await add_gang(world, "train", 2, only=[2], required=LEAF)
    await world.waiting(extra, "GangDomainMismatch")
    await world.delete(names[0])
    assert (await nodes_of(world, [extra]))[0] in small
    assert sorted(await nodes_of(world, await add_gang(world, "big", 3, required=LEAF))) == large


async def test_a_preference_widens_one_tier_at_a_time(world):
    near = await rack(world, "a", 2, "near") + await rack(world, "b", 1, "near")
    for leaf in "cdef":
        await rack(world, leaf, 1, "far")

    assert sorted(await nodes_of(world, await add_gang(world, "train", 3, preferred=LEAF))) == near


async def test_it_minds_each_nodes_cpus(world):
    nodes = [await world.add_node(cards=4, cpu="10") for _ in range(2)]
    names = [f"train-{number}" for number in range(4)]
    for name in names:
        await world.add_pod(name, container(mem=1000, cpu=4), **member_of("train", 4))

    assert sorted(await nodes_of(world, names)) == sorted(2 * nodes)
    # Had kube-scheduler turned a member away from its node, that would have been held twice.
    assert len(world.heard("claim.held")) == 4


async def test_members_that_shun_each_other_are_seated_again(world):
    nodes = [await world.add_node(cards=3) for _ in range(3)]
    term = {"labelSelector": {"matchLabels": {GROUP: "train"}}, "topologyKey": HOST}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}

    assert sorted(await nodes_of(world, await add_gang(world, "train", 3, spec=apart))) == nodes


async def test_of_two_gangs_that_cannot_both_fit_the_older_goes_first(world):
    await world.add_node(cards=3)
    # The younger is whole first, and is first in the alphabet.
    older = await add_gang(world, "old", 2, only=[0])
    await world.add_pod("blocker", gpu=3, mem=16_000)
    await world.running("blocker")
    younger = await add_gang(world, "new", 2)
    older += await add_gang(world, "old", 2, only=[1])
    await world.waiting(older[1], "GangWaiting")

    await world.delete("blocker")
    await nodes_of(world, older)
    assert set(await world.claims()) == set(older)

    for name in older:
        await world.delete(name)
    await nodes_of(world, younger)


async def seated_by_hand(world, size, **rest):
    """Each member, with the node that filter gives it once all have come."""
    # Or admission would keep another scheduler's pods off our nodes.
    async with exempt(world.kube, world.namespace):
        names = await add_gang(world, "train", size, scheduler=BY_HAND, **rest)
    pods = [await world.pod(name) for name in names]
    return list(zip(pods, await seats(world, pods), strict=True))


async def seats(world, pods):
    async def all_seated():
        answers = [(await world.filter(pod)).get("NodeNames") for pod in pods]
        return all(answers) and [nodes[0] for nodes in answers]

    return await until(all_seated)


async def test_a_timeout_releases_all_with_no_lock_taken_and_the_failed_node_is_avoided(world):
    for _ in range(3):
        await world.add_node()
    (punctual, node), (late, failed) = await seated_by_hand(world, 2)
    assert len(await world.claims()) == 2

    assert "timed out in 5 s with 1 member(s) not in bind, such as train-1" in await world.bind(
        punctual, node
    )

    await world.until_accounts(({}, (0, 0)))
    locked = await world.kube.get(f"/api/v1/nodes/{node}", dict)
    assert "tonnage.io/lock-stamp" not in locked["metadata"]["annotations"]
    assert "holds no cards now" in await world.bind(late, failed)
    assert failed not in await seats(world, [punctual, late])


@pytest.mark.parametrize("victim", ["accounting", "scheduler"])
async def test_after_the_first_binding_it_rolls_forward_across_a_failover(world, victim):
    """With no plugin yet, the node stays locked for the first member, so the others wait to be bound."""
    node = await world.add_node(cards=3, kubelet=False)
    names = await add_gang(world, "train", 3)

    async def one_bound():
        return sorted(claim["state"] for claim in (await world.claims()).values()) == [
            "bound",
            "held",
            "held",
        ]

    await until(one_bound)
    await world.add_pod("rival", mem=16_000)
    await world.waiting("rival", "CardInsufficientMemory")

    await world.restart(victim)
    await world.until_ready("accounting", "scheduler")
    assert set(await world.claims()) == set(names)

    await world.kube.patch(f"/api/v1/nodes/{node}", {"metadata": {"labels": {SIMULATED_LABEL: "true"}}}, dict)
    await nodes_of(world, names)
    assert "nodeName" not in (await world.pod("rival"))["spec"]


@pytest.mark.parametrize(
    ("marks", "reason"),
    [
        (member_of("train", "four"), "gang-size must be a whole number from 1 to 4096, not 'four'"),
        (member_of("train", 2, required="leaf switch"), "required-topology must be the key of a node label"),
        ({"annotations": {SIZE: "2"}}, f"needs the label {GROUP}"),
    ],
)
async def test_admission_denies_a_bad_gang(world, marks, reason):
    with pytest.raises(Rejected, match=reason):
        await world.add_pod("bad", mem=1000, **marks)
