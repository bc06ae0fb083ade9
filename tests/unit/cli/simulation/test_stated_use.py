import msgspec
import pytest

from tonnage.model.errors import Invalid
from tonnage.model.use import SliceUse
from tonnage_cli.simulation.formats import ALLOCATED
from tonnage_cli.simulation.objects import Pod
from tonnage_cli.simulation.script import USE, read_script
from tonnage_cli.simulation.use import SimulatedUse


def pod(use, phase="Running"):
    devices = "c0,NVIDIA,1,1:;c1,NVIDIA,1,1:;;c2,NVIDIA,1,1:c3,NVIDIA,1,1:;"
    spec = {
        "initContainers": [{"name": "init"}, {"name": "sidecar", "restartPolicy": "Always"}],
        "containers": [{"name": "plain"}, {"name": "app"}],
    }
    metadata = {"uid": "u", "annotations": {ALLOCATED: devices} | ({USE: use} if use else {})}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": {"phase": phase}}, Pod)


@pytest.fixture
def use():
    return SimulatedUse([ALLOCATED], idle_after=100)


def test_each_slice_of_a_running_container_has_the_stated_use(use):
    stated = pod("memory=4096, cores=35,peak-memory=5000,peak-cores=80,observed=600")

    assert use.measure([stated], 0)["u"] == [
        SliceUse("u", container, card, 4096, 35, 5000, 80, 600)
        for container, card in [("sidecar", "c1"), ("app", "c2"), ("app", "c3")]
    ]


@pytest.mark.parametrize("unmeasured", [pod(None), pod("nonsense"), pod("memory=1", "Succeeded")])
def test_other_pods_are_not_measured(use, unmeasured):
    assert use.measure([unmeasured], 0) == {}


def test_peaks_and_idleness_follow_edits(use):
    def at(now, text):
        first = use.measure([pod(text)], now)["u"][0]
        return first.cores, first.peak_memory, first.observed_seconds, first.idle_seconds

    assert at(0, "memory=9,idle=90") == (0, 9, 90, 0)
    assert at(10, "memory=9,idle=90") == (0, 9, 100, 100)
    assert at(20, "memory=5,cores=1") == (1, 9, 110, 0)
    assert at(30, "memory=5,cores=0") == (0, 9, 120, 0)
    assert at(130, "memory=5,cores=0") == (0, 9, 220, 100)
    assert at(140, "memory=5") == (None, 9, 230, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is written as memory=4096,cores=35"),
        ("mem=1", "cannot have 'mem=1'"),
        ("memory=1,memory=2", "at most once"),
        ("memory=4Gi", f"memory in {USE} must be a whole number"),
        ("memory=1,cores=101", "from 0 to 100, not '101'"),
        ("cores=1", "needs memory"),
        ("memory=1,cores=5,idle=60", "both idle and cores"),
    ],
)
def test_a_malformed_use_is_explained(text, message):
    with pytest.raises(Invalid, match=message):
        read_script({USE: text})
