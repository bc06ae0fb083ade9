"""The list of all vendors. A new built-in vendor gets a line in `enabled_vendors`."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from tonnage.model import keys
from tonnage.model.errors import Invalid, quoted
from tonnage.vendors.base import Vendor
from tonnage.vendors.builtin import spec_only
from tonnage.vendors.builtin.amd import Amd
from tonnage.vendors.builtin.ascend import Ascend
from tonnage.vendors.builtin.cambricon import Cambricon
from tonnage.vendors.builtin.enflame import EnflameSlices
from tonnage.vendors.builtin.iluvatar import Iluvatar
from tonnage.vendors.builtin.kunlun import Kunlun, KunlunShared
from tonnage.vendors.builtin.metax import Metax
from tonnage.vendors.builtin.metax_shared import MetaxShared
from tonnage.vendors.builtin.mthreads import Mthreads
from tonnage.vendors.builtin.neuron import Neuron
from tonnage.vendors.builtin.nvidia import Nvidia
from tonnage.vendors.builtin.vastai import Vastai
from tonnage.vendors.config import DeviceConfig, SectionName
from tonnage.vendors.spec import VendorSpec

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
EXTENDED_RESOURCE = re.compile(rf"{_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-A-Za-z0-9_.]{{0,61}}[A-Za-z0-9])?")
_BIND_KEYS = keys.ASSIGNED_NODE, keys.ASSIGNED_TIME, keys.BIND_PHASE, keys.BIND_TIME


def enabled_vendors(config: DeviceConfig) -> list[Vendor]:
    """Return the built-in and custom vendors that the settings leave on.

    Raises `Invalid` if there is none, or if their names clash.
    """
    # By section of the settings. `devices.disabled` turns off all the vendors of a section.
    sections: dict[SectionName, list[Vendor]] = {
        "nvidia": [Nvidia(config.nvidia)],
        "amd": [Amd(config.amd)],
        "awsneuron": [Neuron(config.awsneuron)],
        "biren": [spec_only.biren(config.biren)],
        "cambricon": [Cambricon(config.cambricon)],
        "enflame": [spec_only.enflame_gcu(config.enflame), EnflameSlices(config.enflame)],
        "hygon": [spec_only.hygon(config.hygon)],
        "iluvatars": [Iluvatar(chip) for chip in config.iluvatars.configs],
        "kunlun": [Kunlun(config.kunlun), KunlunShared(config.kunlun)],
        "metax": [Metax(config.metax), MetaxShared(config.metax)],
        "mthreads": [Mthreads(config.mthreads)],
        "vastai": [Vastai(config.vastai)],
        "vnpus": [Ascend(chip, config.vnpus) for chip in config.vnpus.configs],
    }
    built_in = [
        vendor
        for name, section in sections.items()
        if name not in config.devices.disabled
        for vendor in section
    ]
    custom = [spec_only.custom(settings) for settings in config.devices.custom]
    vendors = [vendor for vendor in built_in + custom if vendor.spec.count_resource]
    if not vendors:
        raise Invalid("every vendor is turned off")
    _check_specs([vendor.spec for vendor in vendors])
    return vendors


def _check_specs(specs: Sequence[VendorSpec]) -> None:
    """Raise `Invalid` if two vendors share a name, resource or annotation, or a resource is misnamed."""
    _check_distinct("vendor name", (spec.name for spec in specs))
    _check_distinct("resource", (name for spec in specs for name in spec.resources))
    exclusive_keys = [
        key
        for spec in specs
        for key in (spec.register_key, spec.allocated_key, spec.to_allocate_key, *spec.record_keys)
    ]
    # Several vendors may write the same key for their plugins, as Ascend's chips do.
    plugin_keys = {key for spec in specs for key in spec.plugin_keys}
    _check_distinct("annotation", (*exclusive_keys, *_BIND_KEYS, *plugin_keys))
    for spec in specs:
        for name in spec.resources:
            _check_extended(name, spec.name)


def _check_extended(name: str, vendor: str) -> None:
    """Raise `Invalid` unless `name` is that of an extended resource.

    kube-scheduler does not start with any other name among an extender's resources.
    """
    if not EXTENDED_RESOURCE.fullmatch(name) or "kubernetes.io/" in name or name.startswith("requests."):
        raise Invalid(
            f"{vendor}'s resource {quoted(name)} is not an extended resource, such as example.com/gpu"
        )


def _check_distinct(what: str, names: Iterable[str]) -> None:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise Invalid(f"the {what} {name} is used {count} times, and can mean only one thing")
