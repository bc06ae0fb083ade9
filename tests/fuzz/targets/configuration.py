"""Settings, in files and in the environment. No path that an input names is opened."""

import logging
import os
import tempfile

import msgspec

from tests.fuzz.target import lines_of, target
from tests.support.settings_files import HAMI_CONFIG, HAMI_CONFIG_MAP, SETTINGS_FILE
from tonnage.model.errors import Invalid
from tonnage.model.patterns import describe_decode_error
from tonnage.runtime.device_config import from_hami
from tonnage.runtime.errors import SettingsError
from tonnage.runtime.settings import Settings, load_settings
from tonnage.runtime.settings_reader import read_settings
from tonnage.runtime.yaml_reader import parse_yaml
from tonnage.vendors.formats.registration import parse_registration
from tonnage.vendors.registry import Vendors
from tonnage_agent.cards.annotations import write_registration
from tonnage_agent.cards.inventory_file import InventoryFile
from tonnage_agent.cards.scan import VENDOR, cards_to_offer
from tonnage_topology.core.payload import request_id
from tonnage_topology.passes import configured_request

YAML = (
    "&a *a <<: --- ... ? ~ >- |+ %YAML %TAG !!binary !!set !!omap !!pairs !!int !!float !!bool "
    "!!timestamp !!str "
    '!!map !!seq !x 2020-02-30 2020-01-01 1:30 0o7 0b1 1_0 .inf .nan yes = "\\UFFFFFFFF" "\\ud800" "\\0"'
)
NESTED = """\
topology:
  listen: "[::1]:49021"
  provider: test
  providerParams: &a {trimTiers: 1, b: [c]}
  engineParams: {<<: *a, d: 1.5}
  engines: [k8s, slurm]
kubeClient: {qps: 2.5}
devices:
  disabled: [amd]
  custom:
  - {name: Acme, resourceCountName: acme.example/npu, source: capacity}
"""


def check_usable(settings):
    """Every service can start with them, and they can be handed on as JSON."""
    assert Vendors(settings).resource_names
    assert request_id(configured_request(settings.topology))
    assert msgspec.json.decode(msgspec.json.encode(settings), type=Settings) == settings


def in_a_file(data, read):
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        return read(file.name)


@target(SETTINGS_FILE, HAMI_CONFIG, NESTED, words=YAML, refusal=(SettingsError, Invalid))
def settings_file(data):
    check_usable(read_settings(Settings, [("file", from_hami(parse_yaml(data, "file")))], {}))


@target(
    lines_of(
        {
            "KUBE_QPS": "5",
            "TONNAGE_LOG__LEVEL": "debug",
            "TONNAGE_SCHEDULER__LISTEN": "127.0.0.1:1",
            "TONNAGE_SCHEDULER__GPU_POLICY": "numa,spread",
            "TONNAGE_AGENT__DISABLE_CORE_LIMIT": "true",
            "TONNAGE_ADMISSION__IGNORE_NAMESPACES": "a, b",
            "TONNAGE_TOPOLOGY__ENGINE_PARAMS": '{"a": [1]}',
            "TONNAGE_DEVICES__CUSTOM": '[{"name": "A", "resourceCountName": "a.example/b"}]',
        }
    ),
    words="TONNAGE_NATS__URL TONNAGE_NATS__PASSWORD TONNAGE_DEVICES__DISABLED TONNAGE_SCHEDULER__NAME __",
    refusal=(SettingsError, Invalid),
)
def environment(data):
    environ = dict(line.partition(" ")[::2] for line in os.fsdecode(data).split("\n"))
    check_usable(read_settings(Settings, [], environ))


@target(
    HAMI_CONFIG,
    HAMI_CONFIG_MAP,
    words=f"{YAML} items: data: device-config.yaml: agent: iluvatar: configs: templates:",
    refusal=SettingsError,
)
def device_config(data):
    logging.disable(logging.WARNING)
    try:
        check_usable(
            in_a_file(data, lambda path: load_settings(None, {"TONNAGE_DEVICES__CONFIG_FILE": path}))
        )
    finally:
        logging.disable(logging.NOTSET)


@target(
    "cards:\n- &a {id: GPU-a, memory: 24576, numa: 1, type: L4, healthy: false}\n- {id: GPU-b, memory: 1}\n",
    words=YAML,
    refusal=(SettingsError, Invalid),
)
def inventory_file(data):
    """What the agent registers, accounting reads back."""
    try:
        scan = in_a_file(data, lambda path: InventoryFile(path)._read())
    except ValueError as error:
        raise Invalid(describe_decode_error(error)) from error
    cards = cards_to_offer(scan, (), Settings().agent)
    try:
        assert parse_registration(write_registration(cards), VENDOR) == cards
    except ValueError as error:
        raise AssertionError(cards) from error
