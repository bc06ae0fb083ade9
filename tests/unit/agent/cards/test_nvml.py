"""The real pynvml's constants, errors and signatures, with a fake driver behind its functions."""

import threading
from types import SimpleNamespace
from unittest.mock import create_autospec

import msgspec
import pynvml
import pytest

from tonnage.runtime.agent_settings import AgentSettings
from tonnage.runtime.errors import SettingsError
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.cards.nvml import Nvml
from tonnage_agent.container.device_injection import DeviceInjector


def fail(code):
    raise pynvml.NVMLError(code)


class Driver:
    """Four cards, whose handles are their indexes: two on NUMA node 0, and two on node 65."""

    def __init__(self):
        self.lost, self.hung, self.mig, self.watched = set(), set(), set(), set()
        self.xids, self.hung_calls = [], 0
        self.nvlinks = {}  # by card, what each link leads to
        self.released = threading.Event()

    def functions(self):
        kinds = {"switch": pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH}
        return {
            "nvmlInit": lambda: None,
            "nvmlEventSetCreate": object,
            "nvmlEventSetWait_v2": self.event,
            "nvmlDeviceRegisterEvents": lambda card, kinds, events: self.watched.add((card, kinds)),
            "nvmlDeviceGetCount": lambda: 4,
            "nvmlDeviceGetHandleByIndex": self.handle,
            "nvmlDeviceGetUUID": lambda card: f"GPU-{card}",
            "nvmlDeviceGetMinorNumber": lambda card: 3 - card,
            "nvmlDeviceGetName": lambda card: "NVIDIA A30",
            "nvmlDeviceGetMemoryInfo": lambda card: pynvml.c_nvmlMemory_t(total=24 << 30),
            "nvmlDeviceGetMigMode": lambda card: [int(card in self.mig), 0],
            "nvmlDeviceGetMemoryAffinity": lambda card, size, scope: [1, 0] if card < 2 else [0, 2],
            "nvmlDeviceGetPciInfo": self.pci,
            "nvmlDeviceGetTopologyCommonAncestor": lambda one, other: (
                pynvml.NVML_TOPOLOGY_SINGLE if one // 2 == other // 2 else pynvml.NVML_TOPOLOGY_SYSTEM
            ),
            "nvmlDeviceGetNvLinkState": lambda card, link: (
                link < len(self.nvlinks.get(card, ())) or fail(pynvml.NVML_ERROR_INVALID_ARGUMENT)
            ),
            "nvmlDeviceGetNvLinkRemoteDeviceType": lambda card, link: kinds.get(self.nvlinks[card][link], 0),
            "nvmlDeviceGetNvLinkRemotePciInfo": lambda card, link: self.pci(self.nvlinks[card][link]),
        }

    def pci(self, card):
        return pynvml.nvmlPciInfo_t(busId=f"0000:0{card}:00.0".encode())

    def handle(self, index):
        if index in self.hung:
            self.hung_calls += 1
            self.released.wait()
        return fail(pynvml.NVML_ERROR_GPU_IS_LOST) if index in self.lost else index

    def event(self, events, milliseconds):
        card, xid = self.xids.pop(0) if self.xids else fail(pynvml.NVML_ERROR_TIMEOUT)
        return SimpleNamespace(device=card, eventData=xid)


@pytest.fixture
def driver(monkeypatch):
    fake = Driver()
    for name, function in fake.functions().items():
        monkeypatch.setattr(pynvml, name, create_autospec(getattr(pynvml, name), side_effect=function))
    yield fake
    fake.released.set()


@pytest.fixture
def started(tmp_path):
    async def start(seconds=20, **settings):
        folders = {"pluginDir": str(tmp_path), "cdiSpecDirs": [str(tmp_path / "cdi")]}
        own = msgspec.convert(folders | settings, AgentSettings)
        inventory = CardInventory(Nvml(own, seconds), own, DeviceInjector(own))
        await inventory.start()
        return inventory

    return start


def health(inventory):
    return [card.healthy for card in inventory.cards.values()]


async def test_cards_and_their_scores(driver, started):
    driver.nvlinks = {0: [1, 1, 2], 1: [0, 0], 2: ["switch"] * 3, 3: ["switch"] * 3}
    inventory = await started()

    assert [(c.id, c.index, c.memory, c.type, c.numa) for c in inventory.cards.values()] == [
        (f"GPU-{i}", i, 24576, "NVIDIA A30", numa) for i, numa in enumerate([0, 0, 65, 65])
    ]
    # Card 2 does not confirm card 0's link to it.
    assert inventory.links["GPU-0"] == {"GPU-1": 250, "GPU-2": 0, "GPU-3": 10}
    assert inventory.links["GPU-3"] == {"GPU-0": 10, "GPU-1": 10, "GPU-2": 350}


async def test_a_card_needs_none_of_the_optional_features(driver, started):
    for name in ("GetMigMode", "GetMemoryAffinity", "GetNvLinkState", "RegisterEvents"):
        getattr(pynvml, f"nvmlDevice{name}").side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)

    assert {(card.numa, card.healthy) for card in (await started()).cards.values()} == {(-1, True)}


async def test_a_lost_card_stays_listed_and_can_come_back(driver, started):
    inventory = await started()
    driver.lost = {1}
    await inventory.rescan()
    assert (health(inventory), inventory.waiting_for()) == ([True, False, True, True], None)

    driver.lost = set()
    await inventory.rescan()
    assert health(inventory) == [True] * 4


async def test_a_card_lost_before_the_start_is_named_by_the_node(driver, started):
    registered = list((await started()).cards.values())
    driver.lost = {1}
    inventory = await started()
    assert health(inventory) == [True] * 3

    inventory.restore_lost_cards(registered)
    assert health(inventory) == [True, False, True, True]


async def test_a_replaced_card_is_not_recalled(driver, started):
    registered = list((await started()).cards.values())
    pynvml.nvmlDeviceGetUUID.side_effect = lambda card: f"GPU-new-{card}"
    inventory = await started()

    inventory.restore_lost_cards(registered)
    assert health(inventory) == [True] * 4


async def test_a_hung_card_holds_one_thread_and_no_other_card(driver, started):
    inventory = await started(seconds=1.5)
    driver.hung = {0}
    await inventory.rescan()
    await inventory.rescan()

    assert (health(inventory), driver.hung_calls) == ([False, True, True, True], 1)


async def test_only_a_cards_own_fault_marks_it(driver, started):
    inventory = await started()
    driver.xids = [(0, 31), (2, 79)]
    await inventory.rescan()
    await inventory.rescan()

    assert health(inventory) == [True, True, False, True]
    assert driver.watched == {(card, pynvml.nvmlEventTypeXidCriticalError) for card in range(4)}


async def test_a_fault_is_kept_until_its_card_can_be_named(driver, started, monkeypatch):
    inventory = await started()
    driver.xids = [(2, 79)]
    with monkeypatch.context() as gone:
        gone.setattr(pynvml, "nvmlDeviceGetUUID", lambda card: fail(pynvml.NVML_ERROR_GPU_IS_LOST))
        await inventory.rescan()

    await inventory.rescan()

    assert health(inventory) == [True, True, False, True]


async def test_a_mig_card_refuses_the_node(driver, started):
    driver.mig = {2}

    with pytest.raises(SettingsError, match=r"MIG is enabled on GPU-2, .*run HAMi's device plugin"):
        await started()


async def test_a_missing_driver_is_explained(driver, started):
    pynvml.nvmlInit.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    with pytest.raises(
        SettingsError,
        match=r"NVML cannot list the cards: NVML Shared Library Not Found.*agent.runtimeClassName",
    ):
        await started()


async def test_a_fault_outlasts_a_restart_until_its_file_is_removed(driver, started, tmp_path):
    driver.xids = [(card, 79) for card in range(4)]
    await started()
    inventory = await started()
    assert health(inventory) == [False] * 4
    assert (
        f"Xid 79; after resetting it, remove {tmp_path}/tonnage-xids.v1/GPU-0.79" in inventory.waiting_for()
    )

    (tmp_path / "tonnage-xids.v1/GPU-0.79").unlink()
    (tmp_path / "tonnage-xids.v1/GPU-1.79").write_text("an earlier boot's id\n")
    await inventory.rescan()
    assert health(inventory) == [True, True, False, False]


async def test_a_fault_that_cannot_be_saved_still_closes_its_card(driver, started, tmp_path):
    (tmp_path / "tonnage-xids.v1").touch()
    driver.xids = [(2, 79)]

    assert health(await started()) == [True, True, False, True]


async def test_the_ignored_xids_are_a_setting_that_also_reopens_a_card(driver, started):
    driver.xids = [(0, 94), (1, 94), (1, 79)]
    assert health(await started()) == [False, False, True, True]

    driver.xids = [(2, 94), (3, 31)]
    assert health(await started(ignoredXids=[94])) == [True, False, True, False]


async def test_a_failed_subscription_to_faults_is_tried_again(driver, started, monkeypatch):
    with monkeypatch.context() as busy:
        busy.setattr(pynvml, "nvmlDeviceRegisterEvents", lambda *_: fail(pynvml.NVML_ERROR_UNKNOWN))
        inventory = await started()
    assert (health(inventory), driver.watched) == ([True] * 4, set())

    await inventory.rescan()
    assert len(driver.watched) == 4


async def test_any_failure_of_the_numa_query_leaves_the_card_usable(driver, started):
    pynvml.nvmlDeviceGetMemoryAffinity.side_effect = pynvml.NVMLError(pynvml.NVML_ERROR_UNKNOWN)

    assert [(card.numa, card.healthy) for card in (await started()).cards.values()] == [(-1, True)] * 4


async def test_a_card_that_shares_the_hosts_memory_gets_the_configured_size(driver, started):
    pynvml.nvmlDeviceGetMemoryInfo.side_effect = lambda card: (
        fail(pynvml.NVML_ERROR_NOT_SUPPORTED) if card else pynvml.c_nvmlMemory_t(total=24 << 30)
    )
    inventory = await started(preConfiguredDeviceMemory=131072)
    assert [card.memory for card in inventory.cards.values()] == [24576, 131072, 131072, 131072]

    unset = await started(filterDevices={"index": [0]})
    assert unset.cards == {}
    assert "set agent.preConfiguredDeviceMemory" in unset.waiting_for()


async def test_a_filtered_card_is_nowhere_in_what_the_node_offers(driver, started):
    registered = list((await started()).cards.values())
    driver.mig = {0}
    inventory = await started(filterDevices={"index": [0], "uuid": ["gpu-2"]})
    assert [(card.id, card.index) for card in inventory.cards.values()] == [("GPU-1", 1), ("GPU-3", 3)]
    assert inventory.links == {"GPU-1": {"GPU-3": 10}, "GPU-3": {"GPU-1": 10}}

    driver.lost = {0, 2}
    await inventory.rescan()
    inventory.restore_lost_cards(registered)
    assert list(inventory.cards) == ["GPU-1", "GPU-3"]


@pytest.mark.parametrize("call", ["nvmlDeviceGetCount", "nvmlDeviceGetHandleByIndex"])
async def test_the_agent_ends_after_a_long_run_of_failed_scans(driver, started, monkeypatch, call):
    inventory = await started(maxFailedScans=3)

    async def fail_scans(count):
        with monkeypatch.context() as revoked:
            revoked.setattr(pynvml, call, lambda *_: fail(pynvml.NVML_ERROR_UNKNOWN))
            for _ in range(count):
                await inventory.rescan()

    await fail_scans(2)
    await inventory.rescan()
    await fail_scans(2)
    with pytest.raises(SettingsError, match="3 scans in a row have failed"):
        await fail_scans(1)
    assert health(inventory) == [False] * 4


async def test_one_lost_card_never_ends_the_agent(driver, started):
    inventory = await started(maxFailedScans=1)
    driver.lost = {1}
    await inventory.rescan()

    assert health(inventory) == [True, False, True, True]
