"""The real pynvml's errors and signatures, with a fake driver behind its functions."""

import shutil
import threading
from types import SimpleNamespace
from unittest.mock import create_autospec

import pynvml
import pytest

from tests.support.waiting import until
from tests.unit.agent.builders import UID
from tonnage_agent.cards.card_use import CardUse, ProcessUse
from tonnage_agent.cards.nvml_use import NvmlUse
from tonnage_agent.cards.process_pods import pod_of_process

OTHER = "11111111-1111-2222-3333-444455556666"
CALLS = (
    *("MemoryInfo", "UtilizationRates", "Samples", "ProcessUtilization", "EncoderUtilization"),
    *("DecoderUtilization", "ComputeRunningProcesses_v3", "GraphicsRunningProcesses_v3"),
)


@pytest.fixture
def driver(monkeypatch):
    """Each call's answer, or a function that gives it. A call without one is not supported."""
    answers = {"HandleByUUID": lambda card: card}

    def answer(name):
        def call(*arguments):
            if name not in answers:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answers[name](*arguments) if callable(answers[name]) else answers[name]

        return create_autospec(getattr(pynvml, f"nvmlDeviceGet{name}"), side_effect=call)

    for name in (*CALLS, "HandleByUUID"):
        monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", answer(name))
    return answers


def place(proc, pid, text):
    (proc / str(pid)).mkdir()
    (proc / f"{pid}/cgroup").write_text(text)


def sample(pid, **rates):
    return pynvml.c_nvmlProcessUtilizationSample_t(pid=pid, **rates)


def history(*percents):
    return 1, [pynvml.c_nvmlSample_t(sampleValue=pynvml.c_nvmlValue_t(uiVal=each)) for each in percents]


async def test_a_card_and_its_processes(driver, tmp_path):
    place(tmp_path, 10, f"0::/kubepods/pod{UID}/app\n")
    place(tmp_path, 11, "0::/system.slice/display.service\n")
    driver |= {
        "MemoryInfo": pynvml.c_nvmlMemory_v2_t(used=900, reserved=200),
        "UtilizationRates": pynvml.c_nvmlUtilization_t(gpu=90, memory=7),
        "Samples": history(20, 40),
        "ComputeRunningProcesses_v3": [SimpleNamespace(pid=10, usedGpuMemory=500)],
        "GraphicsRunningProcesses_v3": [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in (10, 11)],
        "ProcessUtilization": [
            sample(10, smUtil=10),
            sample(10, smUtil=30),
            sample(12, decUtil=3),
            sample(0),
        ],
    }
    processes = ProcessUse(UID, 500, 20, busy=True), ProcessUse(None, None), ProcessUse(None, busy=True)
    source = NvmlUse(tmp_path, seconds=60)
    assert await source.use(["a"]) == {"a": CardUse(900, 200, 30, 7, True, processes)}

    shutil.rmtree(tmp_path / "10")
    assert (await source.use(["a"]))["a"].processes == processes


@pytest.mark.parametrize(
    ("answers", "busy"),
    [
        ({}, False),
        ({"Samples": history(0, 3, 0)}, True),
        ({"EncoderUtilization": [4, 1000]}, True),
        ({"ProcessUtilization": [sample(5, memUtil=1)]}, True),
    ],
)
async def test_any_sign_of_work_makes_a_card_busy(driver, tmp_path, answers, busy):
    driver |= {"UtilizationRates": pynvml.c_nvmlUtilization_t()} | answers

    assert (await NvmlUse(tmp_path, seconds=60).use(["a"]))["a"].busy is busy


async def test_what_the_driver_does_not_support_is_unknown(driver):
    assert await NvmlUse(seconds=60).use(["a"]) == {"a": CardUse()}


async def test_a_lost_or_hung_card_is_left_out(driver):
    answer = threading.Event()

    def handle(card):
        if card == "lost":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return card == "sound" or answer.wait()

    driver["HandleByUUID"], source = handle, NvmlUse(seconds=0.2)
    try:
        assert list(await until(lambda: source.use(["lost", "hung", "sound"]))) == ["sound"]
    finally:
        answer.set()


@pytest.mark.parametrize(
    "text",
    [
        f"12:cpuset:/\n11:pids:/kubepods/burstable/pod{UID}/0123\n0::/\n",
        f"0::/../../kubepods-burstable-pod{UID.replace('-', '_')}.slice/cri-containerd-0123.scope\n",
        f"0::/kubepods/pod{UID}/0123/pod{OTHER}\n",
    ],
    ids=["v1", "from another cgroup namespace", "with a name of the container's choice"],
)
def test_a_process_belongs_to_the_outermost_pod_of_its_cgroup(tmp_path, text):
    place(tmp_path, 10, text)

    assert pod_of_process(tmp_path, 10) == UID
