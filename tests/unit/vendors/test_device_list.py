"""The annotation that tells the device plugin, and a later recount, which slices a pod has."""

import pytest

from tests.builders import ALLOCATED, VENDORS, card, container, gpu, inventory, pod
from tonnage.deviceplugin.allocations import decode_allocation, encode_allocation
from tonnage.model.devices import Grant, Role
from tonnage.model.errors import Invalid

POD = pod(gpu(4096, gpu=2, gpucores=30), container("plain"), inits=[container("init")])
GRANTS = tuple(Grant(1, Role.APP, "NVIDIA", card, 4096, 30) for card in ("GPU-aa", "GPU-bb"))
SEGMENT = "GPU-aa,NVIDIA,4096,30:GPU-bb,NVIDIA,4096,30:"


def decode(text):
    return decode_allocation(VENDORS, {ALLOCATED: text}, VENDORS.asks(POD), {})


def test_every_container_gets_a_segment_in_both_lists():
    text = f";{SEGMENT};;"
    assert encode_allocation(
        VENDORS, POD, "n1", GRANTS, inventory(*map(card, {g.card for g in GRANTS})).cards, 0
    ) == {
        ALLOCATED: text,
        "hami.io/vgpu-devices-to-allocate": text,
    }


@pytest.mark.parametrize("text", [f";{SEGMENT};;", f"{SEGMENT};", f";{SEGMENT};;;;;", SEGMENT])
def test_segments_go_to_the_containers_that_ask_with_or_without_empty_ones(text):
    assert decode(text) == GRANTS


@pytest.mark.parametrize("length", range(len(SEGMENT)))
def test_a_list_cut_short_anywhere_is_malformed(length):
    with pytest.raises(Invalid, match=f"{ALLOCATED} is malformed"):
        decode(SEGMENT[:length])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{SEGMENT};{SEGMENT};", "devices for 2 containers, and 1 ask"),
        (f"{SEGMENT}GPU-cc,NVIDIA,4096,30:;", r"3 cards for container \w+, which asks for 2"),
        (SEGMENT.replace("4096", "0"), "has no memory limit"),
        (SEGMENT.replace("4096", "-4096"), "is not id,type,memory,cores"),
        (SEGMENT.replace("4096", "9" * 5000), "is not id,type,memory,cores"),
    ],
    ids=["segments", "cards", "zero", "negative", "huge"],
)
def test_other_malformed_lists(text, problem):
    with pytest.raises(Invalid, match=problem):
        decode(text)
