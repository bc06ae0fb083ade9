import json

import msgspec
import pytest

from tests.support.cdi import write_operator_spec
from tonnage.model.objects import Metadata, Node
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.runtime.errors import SettingsError
from tonnage.vendors.builtin.nvidia import SCORE_KEY, Nvidia
from tonnage.vendors.config import NvidiaSettings
from tonnage_agent.cards.annotations import write_registration, write_scores
from tonnage_agent.cards.inventory import CardInventory
from tonnage_agent.cards.inventory_file import InventoryFile
from tonnage_agent.container.device_injection import DeviceInjector


async def started(tmp_path, text, **settings):
    (path := tmp_path / "cards.yaml").write_text(text)
    own = msgspec.convert({"cdiSpecDirs": [str(tmp_path / "cdi")]} | settings, AgentSettings)
    inventory = CardInventory(InventoryFile(str(path)), own, DeviceInjector(own))
    await inventory.start()
    return inventory


async def test_the_registration_is_scaled_and_in_hamis_form(tmp_path):
    text = "cards: [{id: a, memory: 1000, type: Tesla T4}, {id: b, memory: 10, numa: 1, healthy: false}]"
    scaled = {"deviceSplitCount": 4, "deviceMemoryScaling": 1.5, "deviceCoreScaling": 1.15}
    cards = tuple((await started(tmp_path, text, **scaled)).cards.values())
    links = {"a": {"b": 420}, "b": {"a": 420}}

    assert write_registration(cards) == (
        '[{"id":"a","count":4,"devmem":1500,"devcore":115,"type":"NVIDIA-Tesla T4","mode":"hami-core",'
        '"health":true,"confirmsLocks":true},{"id":"b","index":1,"count":4,"devmem":15,"devcore":115,'
        '"type":"NVIDIA GPU","numa":1,"mode":"hami-core","confirmsLocks":true}]'
    )
    annotations = {"hami.io/node-nvidia-register": write_registration(cards), SCORE_KEY: write_scores(links)}
    read = Nvidia(NvidiaSettings()).discover(Node(Metadata(annotations=annotations)), [])
    assert (read.cards, read.links) == (cards, links)
    assert write_scores({"a": {}}) is None


async def test_a_card_that_is_held_back_keeps_its_cdi_device_for_the_containers_that_have_it(tmp_path):
    write_operator_spec(tmp_path / "cdi")
    text = "cards: [{id: a, memory: 1}, {id: b, memory: 1}]"
    inventory = await started(tmp_path, text, filterDevices={"index": [0]})

    spec = json.loads((tmp_path / "cdi/tonnage.io-gpu.json").read_text())
    assert [device["name"] for device in spec["devices"]] == ["a", "b"]
    assert list(inventory.cards) == ["b"]


async def test_followers_are_woken_only_by_a_change(tmp_path):
    inventory = await started(tmp_path, "cards: [{id: a, memory: 1}]")
    changed = inventory.changed
    await inventory.rescan()
    assert (changed.is_set(), inventory.waiting_for()) == (False, None)

    (tmp_path / "cards.yaml").write_text("cards: []")
    await inventory.rescan()
    assert (changed.is_set(), inventory.waiting_for()) == (True, "a healthy card")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "Expected `object`"),
        ("cards: [", "is never closed"),
        ("cards: [{id: a}]", "missing required field `memory`"),
        ("cards: [{id: a, memory: 0}]", r"cards\[0\].memory"),
        ("cards: [{id: 'a,b', memory: 1}]", r"must be made of letters.*cards\[0\].id"),
        ("cards: !!timestamp x", "a value cannot be read"),
        ("cards: [{id: a, memory: 1, health: true}]", "unknown field `health`"),
        ("cards: [{id: a, memory: 1}, {id: a, memory: 1}]", "lists a twice"),
    ],
)
async def test_a_bad_file_is_explained(tmp_path, text, reason):
    with pytest.raises(SettingsError, match=f"agent.inventoryFile .*{reason}"):
        await started(tmp_path, text)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"refitUrl": "http://127.0.0.1", "refitCaFile": "ca"}, "must start with https"),
        ({"refitUrl": "https://127.0.0.1"}, "needs refitCaFile"),
        ({"hookPath": "relative"}, "hookPath must be an absolute path"),
        ({"libraryFile": "../x"}, "libraryFile"),
    ],
)
def test_bad_settings_are_explained(settings, reason):
    with pytest.raises(msgspec.ValidationError, match=reason):
        msgspec.convert(settings, AgentSettings)
