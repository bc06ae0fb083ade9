"""What the agent says on its node, and how it finds the runtime under which it has NVML."""

import copy

import pynvml
import pytest

from tests.chart.helm import render
from tests.support.cdi import write_operator_spec
from tests.support.waiting import until
from tonnage.model.agent_report import KEY, RUNTIME_CLASS_LABEL, AgentReport, read_report
from tonnage.runtime.errors import SettingsError

CLASSES = "/apis/node.k8s.io/v1/runtimeclasses"
AS_THE_CHART_RUNS_IT = {"inventoryFile": "", "moveToOperatorRuntime": True}


@pytest.fixture
def no_nvml(monkeypatch):
    def init():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", init)


@pytest.fixture
async def runtime_class(world):
    await world.kube.post(CLASSES, {"metadata": {"name": "nvidia"}, "handler": "nvidia"}, dict)
    yield
    await world.kube.delete(f"{CLASSES}/nvidia")


async def report(rig):
    text = (await rig.node_annotations()).get(KEY)
    return text and read_report(text)


async def failed_start(rig, **settings):
    """The agent's last words, which must be on the node too, and the node's label."""
    await rig.start(ready=False, **settings)
    with pytest.raises(SettingsError) as caught:
        await rig.task
    rig.task = None
    assert (await report(rig)).problem == str(caught.value)
    node = await rig.world.kube.get(f"/api/v1/nodes/{rig.node}", dict)
    return str(caught.value), node["metadata"]["labels"].get(RUNTIME_CLASS_LABEL)


async def test_the_report_follows_the_node(rig):
    async def is_(**fields):
        assert await report(rig) == AgentReport(**fields)
        return True

    await rig.start(rescanSeconds=0.1)
    await until(lambda: is_(device_list="envvar", hami_core="installed"))

    (rig.vgpu / "libvgpu.so").unlink()
    write_operator_spec(rig.folder / "cdi", minors=[9])
    why = f"card {rig.cards[0]}: NVIDIA's CDI spec lacks its device node"
    problem = f"the agent is waiting for a healthy card; {why}"
    await until(lambda: is_(device_list="cdi", hami_core="missing", problem=problem))


@pytest.mark.usefixtures("no_nvml", "runtime_class")
async def test_an_agent_without_nvml_moves_to_the_operators_runtime_only_where_the_operator_is(rig):
    problem, label = await failed_start(rig, **AS_THE_CHART_RUNS_IT)
    assert ("set the chart's agent.runtimeClassName" in problem, label) == (True, None)

    theirs = write_operator_spec(rig.folder / "cdi")
    assert (await failed_start(rig, inventoryFile=""))[1] is None
    problem, label = await failed_start(rig, **AS_THE_CHART_RUNS_IT)
    assert ("tonnage-agent-nvidia" in problem, label) == (True, "nvidia")

    # After a reboot, the spec and the driver are away for a while.
    theirs.unlink()
    moved = {"moveToOperatorRuntime": True, "runtimeClassName": "nvidia", "deviceListStrategy": "cdi"}
    assert (await failed_start(rig, inventoryFile="", **moved))[1] == "nvidia"
    # With cards and still no spec, the Operator has left CDI mode.
    assert (await failed_start(rig, **moved))[1] is None


@pytest.mark.usefixtures("no_nvml")
async def test_an_agent_never_moves_to_a_runtime_class_that_does_not_exist(rig):
    write_operator_spec(rig.folder / "cdi")
    problem, label = await failed_start(rig, **AS_THE_CHART_RUNS_IT)

    assert ("made no RuntimeClass nvidia" in problem, label) == (True, None)


async def test_a_card_that_the_nodes_configuration_holds_back_reaches_no_kubelet_or_scheduler(rig):
    entry = f'{{"name": "{rig.node}", "devicesplitcount": 1, "filterdevices": {{"index": [0, 2]}}}}'
    (path := rig.folder / "config.json").write_text(f'{{"nodeconfig": [{entry}]}}')
    await rig.start(nodeConfigFile=str(path))

    assert list(rig.kubelet.devices) == [rig.slot(1), rig.slot(3)]
    registered = (await rig.node_annotations())["hami.io/node-nvidia-register"]
    assert [card in registered for card in rig.cards] == [False, True, False, True]


@pytest.mark.usefixtures("runtime_class")
async def test_kubernetes_swaps_the_charts_agents_on_a_labelled_node_and_on_no_other(world):
    plain, operated = await world.add_node(), await world.add_node()
    home, rendered = "namespaces/tonnage", render({"agent": {"nodeSelector": {"test": world.namespace}}})
    names = rendered.names("DaemonSet")

    async def agents_are(expected):
        pods = (await world.kube.get(f"/api/v1/{home}/pods", dict))["items"]
        found = [(pod["spec"].get("nodeName", ""), pod["spec"].get("runtimeClassName", "")) for pod in pods]
        assert sorted(each for each in found if each[0] in world.nodes) == sorted(expected.items())
        return True

    async def label(value):
        change = {"metadata": {"labels": {RUNTIME_CLASS_LABEL: value}}}
        await world.kube.patch(f"/api/v1/nodes/{operated}", change, dict)

    for name in names:
        # The local stack has none of the chart's priority classes.
        daemon_set = copy.deepcopy(rendered["DaemonSet", name]) | {"metadata": {"name": name}}
        del daemon_set["spec"]["template"]["spec"]["priorityClassName"]
        await world.kube.post(f"/apis/apps/v1/{home}/daemonsets", daemon_set, dict)
    try:
        await until(lambda: agents_are({plain: "", operated: ""}))
        await label("nvidia")
        await until(lambda: agents_are({plain: "", operated: "nvidia"}))
        await label(None)
        await until(lambda: agents_are({plain: "", operated: ""}))
    finally:
        for name in names:
            await world.kube.delete(f"/apis/apps/v1/{home}/daemonsets/{name}")
        await until(lambda: agents_are({}))
