"""What `make test-gpu` needs: a card, and in LIBVGPU the path of HAMi-core's library."""

import os
from pathlib import Path

import pynvml
import pytest

from tonnage.runtime.settings import load_settings
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.cards.nvml import Nvml
from tonnage_agent.container.device_injection import DeviceInjector
from tonnage_agent.container.hami_core import HamiCore


@pytest.fixture(scope="session", autouse=True)
def _needs_a_card():
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded) as error:
        pytest.skip(f"this machine has no NVIDIA driver: {error}")
    if not count:
        pytest.skip("this machine has NVIDIA's driver, and no card")


@pytest.fixture
def settings(tmp_path):
    """The agent's, with its folders out of the machine's way. `TONNAGE_AGENT__...` variables set the rest."""
    folders = {f"TONNAGE_AGENT__{key}": str(tmp_path) for key in ("PLUGIN_DIR", "HOOK_PATH", "CDI_SPEC_DIRS")}
    return load_settings(None, os.environ | folders | {"TONNAGE_AGENT__LOCK_DIR": f"{tmp_path}/locks"}).agent


@pytest.fixture
async def inventory(settings):
    scanned = CardInventory(Nvml(settings), settings, DeviceInjector(settings))
    await scanned.start()
    assert scanned.waiting_for() is None
    return scanned


@pytest.fixture
def library():
    """A machine with a card fails without it, so that a passing run always shows a limit that held."""
    if not (path := Path(os.environ.get("LIBVGPU", "")).expanduser()).is_file():
        pytest.fail("name HAMi-core's library: make test-gpu LIBVGPU=/path/to/libvgpu.so", pytrace=False)
    return path.resolve()


@pytest.fixture
def hami_core(settings, library, tmp_path):
    (tmp_path / "vgpu").mkdir()
    (tmp_path / "vgpu/libvgpu.so").symlink_to(library)
    # A container has this folder as a mount. HAMi-core takes a lock in it.
    Path("/tmp/vgpulock").mkdir(exist_ok=True)
    return HamiCore(settings, DeviceInjector(settings))
