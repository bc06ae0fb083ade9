"""The gangs in what the real controllers made, as `make test-operators RECORD=1` recorded it."""

import json
from pathlib import Path

import msgspec
import pytest

from tests.support.gangs import LEAF
from tonnage.admission.review import with_vendor_defaults
from tonnage.model.full_objects import FullPod
from tonnage.runtime.settings import Settings
from tonnage.vendors.registry import Vendors
from tonnage.workloads.pods import rank_of
from tonnage.workloads.reading import Reader
from tonnage.workloads.sizing import Fellow, Later, size_gang

FOLDER = Path(__file__).parent / "recordings"


def has_cards(pod):
    return any("nvidia.com/gpu" in each.resources.limits for each in pod.spec.containers)


def fellow(pod):
    return Fellow.of(pod, has_cards=has_cards(pod))


class Recording:
    """One scenario's pods, and a `Lookup` of its other objects."""

    def __init__(self, scenario):
        self.objects = json.loads((FOLDER / f"{scenario}.json").read_text())["objects"]
        pods = [each for each in self.objects if each["kind"] == "Pod"]
        self.pods = [msgspec.json.decode(json.dumps(pod), type=FullPod) for pod in pods]
        self.reader = Reader(self)

    def get(self, kind, name, uid=""):
        for each in self.objects:
            group, meta = each["apiVersion"].partition("/")[0], each["metadata"]
            if (group, each["kind"], meta["name"]) == (kind.group, kind.name, name) and uid in (
                "",
                meta["uid"],
            ):
                return msgspec.json.decode(json.dumps(each), type=kind.type)
        return None

    wait_for = get

    def gangs(self):
        """The members of each gang, by its name and size."""
        found = {}
        for pod in self.pods:
            declared = self.reader.declaration(pod)
            found.setdefault((declared.name, declared.size), []).append(pod)
        return found


def ranks(count, replica=0):
    return [(replica, index) for index in range(count)]


LAUNCHER = (-1, 0)
RAY_WORKERS = [(number, number) for number in range(4)]
# For each scenario: each gang's name and size, and the ranks of the pods that exist.
GANGS = {
    "jobset": {("pytorch", 4): ranks(4)},
    "jobset-exclusive": {("pytorch", 8): ranks(4) + ranks(4, replica=1)},
    "jobset-exclusive-waiting": {("pytorch", 8): [(0, 0), (1, 0)]},
    "jobset-in-order-waiting": {("pytorch", 5): ranks(1)},
    "kueue-gated": {("evaluate", 2): [None, None], ("finetune", 4): ranks(4)},
    "kueue-job": {("finetune", 4): ranks(4)},
    "kueue-pod-group": {("evaluate", 2): [None, None]},
    "lws": {("vllm-0", 2): ranks(2), ("vllm-1", 2): ranks(2)},
    "lws-exclusive": {("vllm-0", 2): ranks(2)},
    "lws-exclusive-waiting": {("vllm-0", 2): ranks(1)},
    "lws-leader-ready-waiting": {("vllm-0", 2): ranks(1)},
    "lws-subgroups": {("vllm-0", 4): ranks(4)},
    "mpi": {("mpi", 5): [LAUNCHER, *ranks(4)]},
    "mpi-launcher-last-waiting": {("mpi", 5): ranks(4)},
    "ray": {("ray", 5): [None, *RAY_WORKERS]},
    "ray-head-waiting": {("ray", 5): [None, *RAY_WORKERS]},
}
# The ranks of the pods that must share a leaf switch. Other scenarios have no topology.
SEGMENTS = {
    "jobset-exclusive": [ranks(4), ranks(4, replica=1)],
    "jobset-exclusive-waiting": [[(0, 0)], [(1, 0)]],
    "lws-exclusive": [ranks(2)],
    "lws-exclusive-waiting": [ranks(1)],
    "lws-subgroups": [[(0, 0), (0, 1)], [(0, 2), (0, 3)]],
}
FOLLOWERS = [f"pytorch-node-{job}-{index}" for job in (0, 1) for index in (1, 2, 3)]
# Other scenarios make all their pods at once.
LATER = {
    "jobset-exclusive": FOLLOWERS,
    "jobset-exclusive-waiting": FOLLOWERS,
    "jobset-in-order-waiting": [f"pytorch-node-0-{index}" for index in range(4)],
    "lws-exclusive": ["vllm-0-1"],
    "lws-exclusive-waiting": ["vllm-0-1"],
    "lws-leader-ready-waiting": ["vllm-0-1"],
    "mpi-launcher-last-waiting": ["mpi-launcher"],
}

every_scenario = pytest.mark.parametrize("scenario", GANGS)


def in_order(pods):
    return sorted((rank_of(pod.metadata) for pod in pods), key=lambda rank: rank or ())


def test_every_recording_is_read():
    assert {file.stem for file in FOLDER.iterdir()} == set(GANGS)


@every_scenario
def test_names_sizes_and_ranks(scenario):
    assert {gang: in_order(pods) for gang, pods in Recording(scenario).gangs().items()} == GANGS[scenario]


@every_scenario
def test_a_gangs_members_count_towards_one_group(scenario):
    recording = Recording(scenario)
    groups = [
        {recording.reader.declaration(pod).group for pod in pods} for pods in recording.gangs().values()
    ]

    assert len(set.union(*groups)) == sum(map(len, groups)) == len(GANGS[scenario])


@every_scenario
def test_topology(scenario):
    recording, segments = Recording(scenario), {}
    for pod in recording.pods:
        declared = recording.reader.declaration(pod)
        assert (declared.required, declared.preferred) == ("", "")
        for segment in declared.segments:
            assert segment.key == LEAF
            segments.setdefault(segment, []).append(pod)

    assert sorted(map(in_order, segments.values())) == SEGMENTS.get(scenario, [])


@every_scenario
def test_every_member_knows_who_is_made_later(scenario):
    recording = Recording(scenario)
    for pod in recording.pods:
        later = recording.reader.later_members(pod, recording.reader.declaration(pod))

        assert [each.pod.metadata.name for each, _ in later] == LATER.get(scenario, [])


@pytest.mark.parametrize(
    ("scenario", "seats", "kept", "shortage"),
    [
        ("jobset-exclusive-waiting", 8, 6, ""),
        ("jobset-in-order-waiting", 5, 4, ""),
        ("lws-exclusive-waiting", 2, 1, ""),
        ("lws-leader-ready-waiting", 2, 1, ""),
        ("mpi-launcher-last-waiting", 4, 0, ""),
        ("ray-head-waiting", 5, 0, "waits for its member ray-head"),
    ],
)
def test_what_a_waiting_gang_needs(scenario, seats, kept, shortage):
    recording = Recording(scenario)
    waiting = list(filter(has_cards, recording.pods))
    declared = recording.reader.declaration(waiting[0])
    later = [
        Later(each, own, fellow(each.pod), each.pod if has_cards(each.pod) else None)
        for each, own in recording.reader.later_members(waiting[0], declared)
    ]

    sizing = size_gang(declared, list(map(fellow, waiting)), map(fellow, recording.pods), later)

    assert (sizing.size, len(sizing.expected)) == (seats, kept)
    assert sizing.shortage.startswith(shortage) if shortage else not sizing.shortage


@pytest.mark.parametrize("scenario", ["jobset-exclusive", "lws-exclusive"])
def test_a_member_that_is_made_later_turns_out_as_it_was_imagined(scenario):
    def traits(pod, declared):
        containers = with_vendor_defaults(pod, settings, Vendors(settings)).spec.containers
        resources = [each.resources.limits | each.resources.requests for each in containers]
        return fellow(pod).slot, declared.segments, resources

    settings = Settings()
    before, after = Recording(f"{scenario}-waiting"), Recording(scenario)
    first = before.pods[0]
    later = before.reader.later_members(first, before.reader.declaration(first))
    made = [pod for pod in after.pods if rank_of(pod.metadata)[1] > 0]

    assert [traits(each.pod, declared) for each, declared in later] == [
        traits(pod, after.reader.declaration(pod)) for pod in made
    ]
