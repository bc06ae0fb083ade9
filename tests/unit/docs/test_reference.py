"""The reference pages list every public name."""

from pathlib import Path

import pytest
from msgspec.structs import fields

from tonnage.api import subjects
from tonnage.api.accounting import Refused
from tonnage.model import keys
from tonnage.model.reasons import Reason
from tonnage.runtime.settings import Settings
from tonnage.vendors.config import AscendChip, CustomVendor, DeviceConfig, IluvatarChip
from tonnage.vendors.registry import Vendors

DOCS = Path(__file__).parents[3] / "docs"


def constants(module):
    return [value for name, value in vars(module).items() if name.isupper()]


SETTINGS = [f"`{s.encode_name}.{key.encode_name}`" for s in fields(Settings) for key in fields(s.type)]
AGENT = [name for name in SETTINGS if name.startswith("`agent.")]
VENDORS = [name for name in SETTINGS if name[1:].partition(".")[0] in DeviceConfig.__struct_fields__]
ENTRIES = [
    f"`{key.encode_name}`" for kind in (AscendChip, CustomVendor, IluvatarChip) for key in fields(kind)
]
PLUGIN_KEYS = {
    key for v in Vendors(DeviceConfig()) if "Ascend" not in v.spec.name for key in v.spec.plugin_keys
}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("settings.md", sorted(set(SETTINGS) - set(AGENT) - set(VENDORS))),
        ("vendors.md", sorted([*VENDORS, *ENTRIES, *PLUGIN_KEYS])),
        ("agent.md", AGENT),
        ("messages.md", [*constants(subjects), *Refused]),
        ("pods-and-nodes.md", [*constants(keys), *Reason]),
    ],
)
def test_every_name_is_documented(page, names):
    text = (DOCS / "reference" / page).read_text()

    assert [name for name in names if name not in text] == []
