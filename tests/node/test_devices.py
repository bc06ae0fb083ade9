"""The device nodes and files that containerd really gives a container. The nodes lead to no driver."""

import os
import stat

import pytest

from tests.node.harness.agent import FAR_CARDS, NEAR_CARD
from tests.node.harness.image import IDLE
from tests.node.harness.machine import NODE
from tests.node.harness.node import reporter
from tests.support.cdi import write_spec
from tests.support.waiting import until
from tonnage.model.agent_report import KEY, read_report

# Linux leaves this major number to local use.
MAJOR = 120
MINORS = {"nvidia0": 0, "nvidia1": 1, "nvidia2": 2, "nvidiactl": 255}
# With no driver, opening a node that the cgroup allows gives ENXIO. One that it does not gives EPERM.
LOOK_AROUND = f"""
echo /dev/nvidia*
cat /opt/driver/libcuda.so 2> /dev/null || echo no driver
for minor in 0 1 2; do
    mknod /dev/own$minor c {MAJOR} $minor
    cat /dev/own$minor 2>&1 | grep -q "not permitted" || echo may open $minor
done
ls /var/run/nvidia-container-devices 2> /dev/null
echo end
{IDLE}
"""


@pytest.fixture
def driver(tmp_path):
    for name, minor in MINORS.items():
        os.mknod(tmp_path / name, stat.S_IFCHR | 0o666, os.makedev(MAJOR, minor))
    (tmp_path / "libcuda.so").write_text("a driver\n")
    return tmp_path


async def until_reported(world, **fields):
    async def reported():
        node = await world.kube.get(f"/api/v1/nodes/{NODE}", dict)
        report = read_report(node["metadata"]["annotations"][KEY])
        return all(getattr(report, name) == value for name, value in fields.items())

    await until(reported)


async def seen(node, pod, name):
    """The container's variable, and the rest of what it found."""
    await until(lambda: "end" in node.machine.output(pod, name))
    first, *rest, _ = node.machine.output(pod, name)
    return first.split()[0], rest


async def test_under_the_operators_cdi_mode_a_container_has_its_own_card_and_no_other(
    node, world, agent, driver
):
    everything = [{"path": f"/dev/{name}", "hostPath": str(driver / name)} for name in MINORS]
    library = {"hostPath": str(driver / "libcuda.so"), "containerPath": "/opt/driver/libcuda.so"}
    common = {"mounts": [library | {"options": ["ro", "rbind"]}]}
    folder = node.machine.root / "run/cdi"
    await world.kube.post(
        f"/api/v1/namespaces/{world.namespace}/configmaps",
        {"metadata": {"name": "every-card"}, "data": {"NVIDIA_VISIBLE_DEVICES": "all"}},
        dict,
    )
    containers = [
        reporter(mem=1000, then=LOOK_AROUND),
        reporter("config", mem=1000, then=LOOK_AROUND)
        | {"envFrom": [{"configMapRef": {"name": "every-card"}}]},
        reporter("no-card", gpu=0, then=LOOK_AROUND),
    ]
    # With no setting changed, and while the agent runs.
    theirs = write_spec(folder / "operator.yaml", "management.nvidia.com/gpu", {"all": everything}, common)
    try:
        await until_reported(world, device_list="cdi")
        pod = await node.add_pod("cdi", *containers, annotations={"nvidia.com/use-gpuuuid": FAR_CARDS[1]})

        own_card = ["/dev/nvidia2 /dev/nvidiactl", "a driver", "may open 2"]
        assert await seen(node, pod, "app") == await seen(node, pod, "config") == ("void", own_card)
        assert await seen(node, pod, "no-card") == ("void", ["/dev/nvidia*", "no driver"])
    finally:
        theirs.unlink()
        # The agent keeps to CDI for as long as it runs.
        await agent.restart()
        await until(agent.child.ready)


async def test_device_specs_and_volume_mounts_name_only_the_containers_card(node, world, agent, driver):
    async with agent.changed(DEVICE_LIST_STRATEGY="volume-mounts", PASS_DEVICE_SPECS=True, DEV_DIR=driver):
        await until_reported(world, device_list="volume-mounts", device_specs=True)
        app = reporter(mem=1000, then=LOOK_AROUND)
        pod = await node.add_pod("specs", app, annotations={"nvidia.com/use-gpuuuid": NEAR_CARD})

        found = ["/dev/nvidia0 /dev/nvidiactl", "no driver", "may open 0", NEAR_CARD]
        assert await seen(node, pod, "app") == (NEAR_CARD, found)
