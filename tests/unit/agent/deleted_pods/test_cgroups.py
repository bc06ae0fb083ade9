import pytest

from tests.unit.agent.builders import UID
from tonnage_agent.deleted_pods.cgroups import CgroupsUnreadable, running_pods

IDLE = UID.replace("1", "9")
LAYOUTS = {
    "cgroupfs": "kubepods/burstable/pod{uid}",
    "cgroupfs-guaranteed": "kubepods/pod{uid}",
    "systemd": "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{escaped}.slice",
    "cgroup-root": "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{escaped}.slice",
}


def add_pod(mount, version, uid, processes, layout=LAYOUTS["cgroupfs"]):
    path = layout.format(uid=uid, escaped=uid.replace("-", "_"))
    (cgroup := mount / ("pids" if version == 1 else "") / path).mkdir(parents=True)
    # As a reader in another PID namespace finds it.
    (cgroup / "cgroup.procs").touch()
    if version == 1:
        (cgroup / "pids.current").write_text(f"{processes}\n")
    else:
        (mount / "cgroup.controllers").touch()
        (cgroup / "cgroup.events").write_text(f"populated {int(processes > 0)}\nfrozen 0\n")
    return cgroup


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pod_runs_while_its_cgroup_has_a_process(tmp_path, version, layout):
    add_pod(tmp_path, version, UID, 10, LAYOUTS[layout])
    add_pod(tmp_path, version, IDLE, 0, LAYOUTS[layout])

    assert running_pods(tmp_path) == {UID}


def test_a_containers_own_view_is_not_taken_for_an_idle_node(tmp_path):
    (tmp_path / "cgroup.controllers").touch()

    for mount in (tmp_path, tmp_path / "absent"):
        with pytest.raises(CgroupsUnreadable, match="no cgroup for the kubelet's pods"):
            running_pods(mount)


def test_a_cgroup_that_cannot_be_read_is_not_taken_for_empty(tmp_path):
    (add_pod(tmp_path, 1, UID, 1) / "pids.current").unlink()

    with pytest.raises(CgroupsUnreadable, match="cannot be read"):
        running_pods(tmp_path)
