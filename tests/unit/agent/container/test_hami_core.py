import subprocess
from types import SimpleNamespace

import pytest

from tests.unit.agent.builders import READER, UID, cards, container, pod
from tonnage.deviceplugin.allocations import encode_allocation
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.vendors.config import DeviceConfig
from tonnage.vendors.registry import Vendors
from tonnage_agent.container.cleanup import remove_stale_files
from tonnage_agent.container.device_injection import DeviceInjector
from tonnage_agent.container.hami_core import HamiCore
from tonnage_agent.errors import Unservable

SLICE = "a,NVIDIA,100,10:;"


@pytest.fixture
def vgpu(tmp_path):
    (folder := tmp_path / "vgpu").mkdir()
    (folder / "libvgpu.so").touch()
    return folder


def hami_core(vgpu, **settings):
    own = AgentSettings(hook_path=str(vgpu.parent), lock_dir=str(vgpu.parent / "locks"), **settings)
    return HamiCore(own, DeviceInjector(own))


def prepare(vgpu, served=None, count=1, **settings):
    return hami_core(vgpu, **settings).prepare(
        READER.next_container(served or pod(SLICE), count), cards(a=0, b=0)
    )


def mounts(setup):
    return {mount.container_path: mount.host_path for mount in setup.mounts}


def test_a_container_of_any_user_can_load_the_library_and_write_its_cache(vgpu):
    (vgpu / "libvgpu.so.v2").touch()
    found = mounts(prepare(vgpu, library_file="libvgpu.so.v2"))

    assert found[found["/etc/ld.so.preload"].read_text().strip()] == vgpu / "libvgpu.so.v2"
    assert [found[path].stat().st_mode & 0o777 for path in (str(vgpu), "/tmp/vgpulock")] == [0o777] * 2


def test_settings_reach_the_environment(vgpu):
    env = prepare(vgpu, device_memory_scaling=1.5, lib_cuda_log_level=0, disable_core_limit=True).env
    expected = {
        "CUDA_OVERSUBSCRIBE": "true",
        "LIBCUDA_LOG_LEVEL": "0",
        "GPU_CORE_UTILIZATION_POLICY": "disable",
    }

    assert env.items() >= expected.items()
    assert not prepare(vgpu).env.items() & expected.items()


@pytest.mark.parametrize(
    ("size", "value", "preloaded"),
    [
        ("16000,100", "true", False),
        ("16000,0", "1", False),
        ("16000,100", "false", True),
        ("16000,100", "", True),
        ("16000,99", "true", True),
        ("15999,100", "true", True),
    ],
)
def test_only_a_container_with_whole_cards_may_opt_out_of_the_preload(vgpu, size, value, preloaded):
    served = pod(f"a,NVIDIA,{size}:;", container(env=[{"name": "CUDA_DISABLE_CONTROL", "value": value}]))

    assert ("/etc/ld.so.preload" in mounts(prepare(vgpu, served))) == preloaded


def test_unequal_limits_are_numbered_as_the_driver_numbers_the_cards(vgpu):
    env = prepare(vgpu, pod("b,NVIDIA,8000,0:a,NVIDIA,2000,0:;", container(count=2)), 2).env

    assert (env["CUDA_DEVICE_MEMORY_LIMIT_0"], env["CUDA_DEVICE_MEMORY_LIMIT_1"]) == ("2000m", "8000m")
    assert env["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
    assert "CUDA_DEVICE_ORDER" not in prepare(vgpu).env


def test_limits_that_a_manifest_reads_from_the_binding_are_in_the_same_order(vgpu):
    def noted(name, key):
        field = {"fieldPath": f"metadata.annotations['{key}.slice.tonnage.io/app']"}
        return {"name": name, "valueFrom": {"fieldRef": field}}

    env = [noted(f"CUDA_DEVICE_MEMORY_LIMIT_{index}", f"memory-{index}") for index in (0, 1)]
    app = container(count=2, env=[*env, noted("NVIDIA_VISIBLE_DEVICES", "cards")])
    devices = "b,NVIDIA,8000,0:a,NVIDIA,2000,0:;"
    allocation = READER.next_container(pod(devices, app), 2)
    notes = encode_allocation(
        Vendors(DeviceConfig()), allocation.pod, "n", allocation.grants, cards(a=0, b=0).values(), 0
    )

    variables = mounts(prepare(vgpu, pod(devices, app, annotations=notes), 2))["/overrideEnv"].read_text()
    assert {"CUDA_DEVICE_MEMORY_LIMIT_0=2000m", "CUDA_DEVICE_MEMORY_LIMIT_1=8000m"} <= set(variables.split())


def test_a_licence_is_mounted_if_there_is_one(vgpu):
    before = mounts(prepare(vgpu)).keys()
    (vgpu / "license").touch()

    assert mounts(prepare(vgpu)).keys() - before == {"/tmp/license", "/usr/bin/vgpuvalidator"}


def test_without_the_library_every_card_must_be_whole_unless_enforcement_is_off(vgpu):
    (vgpu / "libvgpu.so").unlink()
    served = pod("a,NVIDIA,16000,100:b,NVIDIA,15999,100:;", container(count=2))

    with pytest.raises(Unservable, match=r"libvgpu\.so is missing"):
        prepare(vgpu, served, 2)
    setup = prepare(vgpu, served, 2, enforcement="none")
    assert (setup.env["CUDA_DEVICE_MEMORY_LIMIT_1"], setup.mounts) == ("15999m", [])


def test_a_name_cannot_lead_out_of_the_cache_folder(vgpu):
    with pytest.raises(Unservable, match="cannot name a cache folder"):
        prepare(vgpu, pod(SLICE, container("x/../../y")))


def test_a_link_is_not_made_writable(vgpu, tmp_path):
    (private := tmp_path / "private").mkdir(0o700)
    (tmp_path / "locks").symlink_to(private)

    with pytest.raises(Unservable, match="symbolic link"):
        prepare(vgpu)
    assert private.stat().st_mode & 0o777 == 0o700


async def test_the_cleanup_keeps_new_folders_foreign_ones_and_what_links_lead_to(vgpu):
    old = mounts(prepare(vgpu, pod(SLICE, uid=UID.replace("1", "9"))))[str(vgpu)]
    (old / "link").symlink_to(vgpu)
    (old.parent / "notes").mkdir()

    async def list_while_a_pod_starts():
        prepare(vgpu)
        return set()

    client, watch = (
        SimpleNamespace(list_pod_uids=list_while_a_pod_starts),
        SimpleNamespace(pods={}, deleted={}),
    )
    await remove_stale_files(hami_core(vgpu), client, watch, vgpu / "no-cgroups")

    assert sorted(path.name for path in old.parent.iterdir()) == [f"{UID}_app", "notes"]
    assert [path.name for path in (vgpu / "variables").iterdir()] == [f"{UID}_app"]
    assert (vgpu / "libvgpu.so").exists()


def with_variable(name, value):
    source = {"valueFrom": value} if isinstance(value, dict) else {"value": value}
    annotations = {"tonnage.io/own": "a", "tonnage.io/other": "b", "editable": "a"}
    return pod(SLICE, container(env=[{"name": name, **source}]), annotations=annotations)


def from_annotation(key):
    return {"fieldRef": {"fieldPath": f"metadata.annotations['{key}']"}}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NVIDIA_VISIBLE_DEVICES", "all"),
        ("NVIDIA_VISIBLE_DEVICES", from_annotation("tonnage.io/other")),
        ("NVIDIA_VISIBLE_DEVICES", from_annotation("editable")),
        *[("CUDA_DEVICE_MEMORY_LIMIT_0", value) for value in ("101m", "1g", "0", "", "-1", "0x1g")],
        ("CUDA_DEVICE_MEMORY_LIMIT_0", {"configMapKeyRef": {"name": "c", "key": "k"}}),
        ("CUDA_DEVICE_SM_LIMIT", ""),
        ("CUDA_DEVICE_SM_LIMIT_0", "11"),
        ("GPU_CORE_UTILIZATION_POLICY", "DISABLE"),
        ("GPU_CORE_UTILIZATION_POLICY", "$(OTHER)"),
        ("GPU_CORE_UTILIZATION_POLICY", "force\nCUDA_DEVICE_SM_LIMIT_0=100"),
        ("CUDA_REDIRECT", "libcuda.so.1"),
        ("CUDA_DEVICE_MEMORY_SHARED_CACHE", "/tmp/shared.cache"),
    ],
)
def test_a_container_whose_manifest_would_lift_a_limit_is_not_served(vgpu, name, value):
    with pytest.raises(Unservable, match=f"sets {name}, which would override its slice"):
        prepare(vgpu, with_variable(name, value))


@pytest.mark.parametrize(
    ("name", "value", "final"),
    [
        ("NVIDIA_VISIBLE_DEVICES", from_annotation("tonnage.io/own"), "a"),
        ("CUDA_DEVICE_MEMORY_LIMIT_0", "102400K", "102400K"),
        ("CUDA_DEVICE_SM_LIMIT_0", "", ""),
        ("GPU_CORE_UTILIZATION_POLICY", "force", "force"),
    ],
)
def test_a_variable_that_lifts_nothing_is_kept_in_the_file_that_hami_core_reads(vgpu, name, value, final):
    setup = prepare(vgpu, with_variable(name, value))
    lines = mounts(setup)["/overrideEnv"].read_text().splitlines()

    assert dict(line.split("=") for line in lines) == setup.env | {name: final}


def test_a_cache_that_admission_named_is_in_the_containers_own_folder(vgpu):
    found = mounts(prepare(vgpu, with_variable("CUDA_DEVICE_MEMORY_SHARED_CACHE", "/opt/vgpu/app.cache")))

    assert found["/opt/vgpu"] == found[str(vgpu)]


def test_what_admission_leaves_on_a_container_with_no_such_limit_is_accepted(vgpu):
    uncapped = container(env=[{"name": "GPU_CORE_UTILIZATION_POLICY", "value": "disable"}])
    whole = container(volumeMounts=[{"mountPath": "/etc/ld.so.preload"}])

    assert prepare(vgpu, pod("a,NVIDIA,100,0:;", uncapped)).mounts
    assert prepare(vgpu, pod("a,NVIDIA,16000,100:;", whole)).mounts


def test_the_administrators_core_policy_is_accepted(vgpu):
    settings = AgentSettings(hook_path=str(vgpu.parent), lock_dir=str(vgpu.parent / "locks"))
    allocation = READER.next_container(with_variable("GPU_CORE_UTILIZATION_POLICY", "disable"), 1)

    setup = HamiCore(settings, DeviceInjector(settings), "disable").prepare(allocation, cards(a=0))

    assert "GPU_CORE_UTILIZATION_POLICY=disable" in mounts(setup)["/overrideEnv"].read_text()


def test_a_mount_may_be_above_our_files_but_not_over_them(vgpu):
    above = [{"mountPath": path} for path in ("/etc", "/tmp", str(vgpu.parent), f"{vgpu}-data")]
    assert prepare(vgpu, pod(SLICE, container(volumeMounts=above))).mounts

    for over in (
        {"volumeMounts": [{"mountPath": "etc//./ld.so.preload"}]},
        {"volumeMounts": [{"mountPath": f"/{vgpu}/libvgpu.so"}]},
        {"volumeDevices": [{"devicePath": "/tmp/../overrideEnv"}]},
        {"terminationMessagePath": "/etc/ld.so.preload"},
    ):
        with pytest.raises(Unservable, match="would hide HAMi-core's files"):
            prepare(vgpu, pod(SLICE, container(**over)))


def test_a_cache_folder_is_removed_however_deeply_its_container_nested_it(tmp_path):
    (folder := tmp_path / "cache").mkdir()
    subprocess.run(["mkdir", "-p", "d/" * 1500], cwd=folder, check=True)

    assert (HamiCore.remove([folder]), folder.exists()) == ([], False)


def test_the_lock_folder_is_there_before_any_allocation(vgpu):
    hami_core(vgpu).start()

    assert (vgpu.parent / "locks").stat().st_mode & 0o777 == 0o777


def test_a_container_is_given_the_version_of_the_library_that_is_current_at_its_start(vgpu):
    (vgpu / "libvgpu.so").rename(vgpu / "libvgpu.so.0123")
    (vgpu / "libvgpu.so").symlink_to("libvgpu.so.0123")

    assert mounts(prepare(vgpu))[f"{vgpu}/libvgpu.so"] == vgpu / "libvgpu.so.0123"
