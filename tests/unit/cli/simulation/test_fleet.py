from pathlib import Path

import pytest

from tonnage.runtime.errors import SettingsError
from tonnage_cli.simulation.fleet import PlannedNode
from tonnage_cli.simulation.fleet_file import MODELS, read_fleet
from tonnage_cli.simulation.topology_model import fleet_model
from tonnage_topology.core.model_file import read_model

DOCS = Path(__file__).parents[4] / "docs"


@pytest.fixture
def read(tmp_path):
    def call(text, encoding="utf-8"):
        (path := tmp_path / "fleet.yaml").write_bytes(text.encode(encoding))
        return read_fleet(path)

    return call


@pytest.mark.parametrize("model", ["H100", "h100", "NVIDIA H100", "NVIDIA-H100-80GB-HBM3"])
def test_a_known_model_needs_nothing_else(read, model):
    assert read(f"- model: {model}") == [
        PlannedNode("gpu-node-0", "leaf-0", model="NVIDIA H100 80GB HBM3", cards=8, memory=81_559)
    ]


@pytest.mark.parametrize("memory", ["81920", "'81920'", "80Gi", "80 GiB", "81920Mi"])
def test_a_cards_memory_is_in_mebibytes_unless_it_has_a_unit(read, memory):
    [node] = read(f"- {{model: Z9, memory: {memory}}}")
    assert (node.model, node.memory, node.cards) == ("Z9", 81_920, 4)


def test_an_entry_without_a_leaf_gets_leaves_that_no_other_has(read):
    fleet = read("[{model: T4, nodes: 5}, {cards: 0}, {model: T4, nodes: 0}, {model: L4, leaf: leaf-1}]")
    assert [(node.name, node.leaf) for node in fleet] == [
        *((f"gpu-node-{index}", "leaf-0") for index in range(4)),
        ("gpu-node-4", "leaf-2"),
        ("cpu-node-0", "leaf-3"),
        ("gpu-node-5", "leaf-1"),
    ]


def test_the_topology_service_reads_shared_leaves_and_domains(read):
    fleet = read(
        "- {model: T4, leaf: 1, nvlinkDomain: x}\n- {model: T4, leaf: 'no', nvlinkDomain: x}\n"
        "- {cards: 0, leaf: 1}"
    )
    hosts = read_model(fleet_model(fleet).encode()).hosts
    assert {name: (host.tiers, host.domain) for name, host in hosts.items()} == {
        "gpu-node-0": (("1", "spine-0", "core"), "x"),
        "gpu-node-1": (("no", "spine-0", "core"), "x"),
        "cpu-node-0": (("1", "spine-0", "core"), ""),
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    example = DOCS / "examples" / "fleet.yaml"
    assert read(example.read_text().replace("\n", "\r\n"), encoding) == read_fleet(example)


def test_the_largest_fleet_is_accepted(read):
    assert len({node.name for node in read("[{model: T4, nodes: 999}, {cards: 0}]")}) == 1000


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "a fleet is a list"),
        ("[]", "a fleet is a list"),
        ("model: H100", "a fleet is a list"),
        ("- H100", "entry 1: it must be a mapping"),
        ("[{model: T4}, {model: T4, count: 2}]", "entry 2: the field 'count' is unknown"),
        ("- {model: T4, model: L4}", "'model' is set twice"),
        ("- {nodes: 2}", "`model` is missing"),
        ("- {model: H1000}", "`model` 'H1000' needs `memory`"),
        ("- {model: 'a,b', memory: 2Gi}", "`model` must be"),
        ("- {model: T4, leaf: }", "`leaf` has no value"),
        ("- {model: T4, leaf: no}", "`leaf` must be one name"),
        ("- {model: T4, leaf: 1.10}", "`leaf` must be one name"),
        ("- {model: T4, leaf: rack 1}", "`leaf` must be a label's value"),
        ("- {model: T4, leaf: spine-0}", "`leaf` cannot be"),
        ("- {model: T4, nvlinkDomain: a/b}", "`nvlinkDomain` must be"),
        ("- {model: T4, name: Big}", "`name` must be"),
        ("- {model: T4, nodes: -1}", "`nodes` must be"),
        ("- {model: T4, nodes: true}", "`nodes` must be"),
        ("- {model: T4, nodes: 1001}", "`nodes` must be"),
        ("[{model: T4, nodes: 1000}, {cards: 0}]", "`nodes` add up to 1001"),
        ("- {model: T4, cards: 17}", "`cards` must be"),
        ("- {model: T4, cards: 1.5}", "`cards` must be"),
        ("- {model: T4, cpu: 0}", "`cpu` must be"),
        ("- {model: T4, memory: 80}", "`memory` must be"),
        ("- {model: T4, memory: 80GB}", "`memory` must be"),
        ("- {model: T4, memory: 2Ti}", "`memory` must be"),
        ("- {model: T4, nodeMemory: 512}", "`nodeMemory` must be"),
        ("- {cards: 0, memory: 64Gi}", "the machine's own is `nodeMemory`"),
        ("- {cards: 0, model: T4}", "`model` is about cards"),
    ],
)
def test_a_fault_is_named(read, text, said):
    with pytest.raises(SettingsError, match=r"fleet\.yaml") as raised:
        read(text)
    assert said in str(raised.value)


def test_the_manual_lists_every_model_and_its_example_is_valid(read):
    page = (DOCS / "tasks" / "run-locally.md").read_text()
    for short, (name, memory, cards) in MODELS.items():
        assert f"| `{short}` | {name} | {memory:,} | {cards} |" in page
    assert len(read(page.partition("```yaml\n")[2].partition("```")[0])) == 8
