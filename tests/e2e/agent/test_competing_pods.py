"""Another pod could be the caller. `Rig.stranger` is one that an administrator's exemption let through."""

import pytest

from tests.e2e.agent.rig import PHASE, refusal, slice_of
from tests.support.proxy import refuse
from tests.support.waiting import until
from tonnage_agent.allocation import allocator

UNSURE = "it does not say which"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(allocator, "STATUS_SECONDS", 0.3)


async def assert_served(rig):
    assert slice_of(await rig.kubelet.allocate(rig.slot(0))) == (rig.cards[1], "15000m")


async def test_without_the_kubelets_list_no_slice_is_given_until_the_other_pod_has_failed(rig):
    await rig.start()
    await rig.bound("a", on=[1], mem=15000)
    await rig.stranger("b")

    assert await rig.kubelet.prefer([rig.slot(0), rig.slot(1)]) == []
    reason = await refusal(rig.kubelet.allocate(rig.slot(0)))
    assert (UNSURE in reason, f"{rig.world.namespace}/" in reason) == (True, False)
    assert (await rig.annotations("a"))[PHASE] == "allocating"

    await rig.set_status("b", phase="Failed")
    await assert_served(rig)


async def test_the_kubelets_list_tells_the_two_apart(rig):
    await rig.start()
    ours, other = await rig.bound("a", on=[1], mem=15000), await rig.stranger("b")

    await rig.kubelet.list_pods(other)
    assert "is not admitting the pod" in await refusal(rig.kubelet.allocate(rig.slot(0)))
    # Before 1.34, a kubelet also lists the pods that it has rejected.
    await rig.kubelet.list_pods(other, ours)
    assert UNSURE in await refusal(rig.kubelet.allocate(rig.slot(0)))

    await rig.kubelet.list_pods(ours)
    await assert_served(rig)


async def test_a_running_pod_is_a_rival_only_while_the_kubelet_has_no_device_for_it(rig):
    await rig.start()
    ours, other = await rig.bound("a", on=[1], mem=15000), await rig.stranger("b")
    await rig.set_status("b", phase="Running")

    await rig.kubelet.list_pods(other, ours)
    assert UNSURE in await refusal(rig.kubelet.allocate(rig.slot(0)))

    await rig.kubelet.list_pods(other, ours, served=[other])
    await assert_served(rig)


async def test_a_pod_that_asks_for_another_count_is_no_rival(rig):
    await rig.start()
    await rig.bound("a", on=[1], mem=15000)
    await rig.stranger("b", gpu=2)

    await assert_served(rig)


async def test_a_copy_of_a_served_pods_annotations_does_not_pass_for_served(rig):
    await rig.start()
    await rig.bound("a", on=[1], mem=15000)
    await rig.stranger("b", annotations={PHASE: "success"})

    assert UNSURE in await refusal(rig.kubelet.allocate(rig.slot(0)))


async def test_a_pod_that_was_deleted_before_its_admission_does_not_get_its_successors_slice(rig):
    await rig.start()
    await rig.bound("a", mem=1000)
    await rig.world.delete_by_force("a")
    # The kubelet's list has only names, so it cannot tell these two apart.
    await rig.kubelet.list_pods(await rig.bound("a", on=[1], mem=15000))

    assert UNSURE in await refusal(rig.kubelet.allocate(rig.slot(0)))
    await assert_served(rig)


async def test_a_pod_that_an_earlier_agent_served_is_no_rival(rig):
    await rig.start()
    await rig.bound("before", on=[0], mem=1000)
    await rig.kubelet.allocate(rig.slot(0))
    await rig.stop()
    await rig.start()
    await rig.bound("a", on=[1], mem=15000)

    await assert_served(rig)


async def test_no_slice_is_given_if_the_nodes_pods_cannot_be_listed(rig):
    await rig.start()
    await until(lambda: rig.sent("GET", "/api/v1/pods"))
    await rig.bound("a", on=[1], mem=15000)
    rig.proxy.on("GET", "/api/v1/pods", refuse(403))

    assert "a call to the Kubernetes API failed" in await refusal(rig.kubelet.allocate(rig.slot(0)))
