import pytest

from tonnage_cli.simulation.formats import (
    AllocationError,
    Slice,
    environment,
    lock_holder,
    read_segments,
    write_segments,
)

TWO_CARDS = ";GPU-aa,NVIDIA,4096,30:GPU-bb,NVIDIA,2048,30:;;"


def test_segments_keep_their_containers_positions():
    cards = [Slice("GPU-aa", "NVIDIA", 4096, 30), Slice("GPU-bb", "NVIDIA", 2048, 30)]
    assert read_segments(TWO_CARDS) == [[], cards, [], []]


def test_a_rewrite_gains_a_semicolon_as_the_plugins_does():
    assert write_segments(read_segments(TWO_CARDS)) == TWO_CARDS + ";"


def test_each_card_has_its_own_memory_limit():
    assert environment(read_segments(TWO_CARDS)[1]) == {
        "NVIDIA_VISIBLE_DEVICES": "GPU-aa,GPU-bb",
        "CUDA_DEVICE_MEMORY_LIMIT_0": "4096m",
        "CUDA_DEVICE_MEMORY_LIMIT_1": "2048m",
        "CUDA_DEVICE_SM_LIMIT": "30",
    }


@pytest.mark.parametrize("text", ["GPU-aa,NVIDIA,4096:;", "GPU-aa,A30,4096,30:;", "GPU-aa,NVIDIA,4Gi,30:;"])
def test_a_malformed_device_is_refused(text):
    with pytest.raises(AllocationError):
        environment(read_segments(text)[0])


@pytest.mark.parametrize(
    ("value", "holder"),
    [
        ("2026-03-01T09:30:00Z,ml,train-0", ("ml", "train-0")),
        ("2026-03-01T09:30:00+08:00,ml,a.b", ("ml", "a.b")),
        ("2026-03-01T09:30:00Z", None),
        (None, None),
    ],
)
def test_lock_holder(value, holder):
    assert lock_holder(value) == holder


@pytest.mark.parametrize("value", ["2026-03-01T09:30:00,ml,a", "2026-03-01T09:30:00Z,ml,a,uid", "ml,a"])
def test_a_lock_that_the_plugin_could_not_read_is_refused(value):
    with pytest.raises(AllocationError):
        lock_holder(value)
