"""After a failed best-effort refit, HAMi's plugin starts the container on a card that the kubelet chose."""

import pytest

from tests.support.waiting import until
from tests.support.world import container

POSSIBLE = "tonnage.io/possible-cards"


async def crowded_out(world, plugin, alignment):
    """The pod `p` has 9,000 MiB of the old card, and the new one has only 7,000 free."""
    await plugin.bound(mem=9000, annotations={"hami.io/numa-alignment": alignment})
    other = {"hami.io/vgpu-devices-allocated": f"{plugin.new},NVIDIA,9000,0:;"}
    await world.add_exempt_pod("other", mem=9000, annotations=other, spec={"nodeName": plugin.node})

    async def charged():
        return "other" in await world.claims()

    await until(charged)


async def test_the_offered_cards_are_withheld_even_by_a_new_writer(world, plugin):
    await crowded_out(world, plugin, "best-effort")

    assert not (await plugin.refit())["succeeded"]

    pod = await world.until_pod("p", lambda pod: POSSIBLE in pod["metadata"]["annotations"])
    assert pod["metadata"]["annotations"][POSSIBLE] == f"v1:0:{plugin.new}"
    expected = {plugin.old: (1, 9000, 0), plugin.new: (2, 18_000, 0)}, (18_000, 114)
    await world.until_accounts(expected)
    await world.restart("accounting")
    await world.until_accounts(expected)


async def test_a_container_whose_cards_are_pinned_in_its_env_is_not_moved(world, plugin):
    app = container(mem=9000) | {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    await world.add_pod("p", app)
    plugin.pod = await world.until_pod("p", lambda pod: "nodeName" in pod["spec"])

    assert "reads its cards from an annotation" in (await plugin.refit())["failureReason"]


@pytest.mark.parametrize(("alignment", "keeps"), [("strict", False), ("best-effort", True)])
async def test_nothing_is_withheld_for_a_pod_that_fails_or_stays_on_its_cards(
    world, plugin, alignment, keeps
):
    await crowded_out(world, plugin, alignment)

    assert not (await plugin.refit(keepsCards=keeps))["succeeded"]

    assert POSSIBLE not in (await world.pod("p"))["metadata"]["annotations"]
