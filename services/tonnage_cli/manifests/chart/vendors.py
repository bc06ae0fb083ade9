"""The chart's data about vendors: how each section of the settings gives resource names and annotation keys.

The chart needs both for the webhook, the admission policy and kube-scheduler's configuration. They are found
by building each section's vendors from probe values, and seeing where those values end up in the vendors'
specs. So a new vendor needs nothing here, only `make chart`.
"""

import re
from collections.abc import Iterable
from typing import Any, get_args

import msgspec
from msgspec.structs import fields

from tonnage.admission.review import allocation_keys
from tonnage.vendors.catalog import enabled_vendors
from tonnage.vendors.config import CustomVendor, DeviceConfig, SectionName
from tonnage.vendors.spec import VendorSpec
from tonnage_cli.manifests import Manifest
from tonnage_cli.manifests.chart.placeholders import placeholder

# A probe must pass the settings' own checks, which a placeholder would not.
_PROBE = re.compile(r"(?:probe\.example/)?PROBE_([A-Za-z]+)")


def vendors_data() -> Manifest:
    """Return the vendors of each section, with a placeholder for each setting that they depend on.

    A section has `vendors` and the `defaults` of its placeholders. One that also has `configs` is a list of
    chips, with one vendor for each, and `configs` is its default. `custom` describes `devices.custom`.
    """
    default_config = msgspec.to_builtins(DeviceConfig())
    sections = {
        name: _chip_section(name, default_config[name]["configs"])
        if "configs" in default_config[name]
        else _fixed_section(name, default_config[name])
        for name in get_args(SectionName)
    }
    return {"commonAnnotations": allocation_keys(()), "sections": sections, "custom": _custom_section()}


def _fixed_section(name: str, default_section: Manifest) -> Manifest:
    probed = _specs(name, {name: _resource_probes(default_section)})
    # From the default specs, because a setting's own default may be None and resolved by the vendor.
    defaults = {
        _PROBE.sub(r"\1", probe): resource
        for probed_spec, default_spec in zip(probed, _specs(name, {}), strict=True)
        for probe, resource in zip(probed_spec.resources, default_spec.resources, strict=True)
    }
    return {"vendors": [_describe(spec) for spec in probed], "defaults": defaults}


def _chip_section(name: str, default_chips: list[Manifest]) -> Manifest:
    probes = {"commonWord": "PROBE_commonWord"} | _resource_probes(default_chips[0])
    (spec,) = _specs(name, {name: {"configs": [default_chips[0] | probes]}})
    return {
        "vendors": [_describe(spec)],
        "defaults": dict.fromkeys(probes, ""),
        "configs": [{key: chip[key] for key in probes} for chip in default_chips],
    }


def _custom_section() -> Manifest:
    probes = {"name": "PROBE_name"} | _resource_probes(field.encode_name for field in fields(CustomVendor))
    key_probes = {key: f"probe.example/PROBE_{key}" for key in ("allocatedKey", "toAllocateKey")}
    (spec,) = _specs(None, {}, custom=[probes | key_probes])
    (without_keys,) = _specs(None, {}, custom=[probes])
    default_keys = {
        "allocatedKey": _with_placeholders(without_keys.allocated_key),
        "toAllocateKey": _with_placeholders(without_keys.to_allocate_key),
    }
    return {"vendors": [_describe(spec)], "defaults": dict.fromkeys(probes, "") | default_keys}


def _resource_probes(keys: Iterable[str]) -> dict[str, str]:
    return {key: f"probe.example/PROBE_{key}" for key in keys if key.startswith("resource")}


def _specs(section: str | None, settings: Manifest, **devices: Any) -> list[VendorSpec]:
    """Return the specs of the vendors that these settings give, with every other section turned off."""
    disabled = [name for name in get_args(SectionName) if name != section]
    config = msgspec.convert(settings | {"devices": {"disabled": disabled} | devices}, DeviceConfig)
    return [vendor.spec for vendor in enabled_vendors(config)]


def _describe(spec: VendorSpec) -> Manifest:
    """Return what the chart needs to know of a vendor. The first of its resources is its count."""
    return {
        "name": _with_placeholders(spec.name),
        "resources": [_with_placeholders(name) for name in spec.resources],
        "annotations": [_with_placeholders(key) for key in dict.fromkeys(spec.written_keys)],
    }


def _with_placeholders(text: str) -> str:
    return _PROBE.sub(lambda probe: placeholder(probe[1]), text)
