"""`make test-gpu` itself, over a driver that is written in C and loaded as the real one is."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[1] / "gpu"

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the stand-in driver needs a C compiler")


def build(library, source):
    command = ["cc", "-shared", "-fPIC", "-I", SUITE / "stand_in", "-o", library, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    for name, source in {
        "libnvidia-ml.so.1": "nvml",
        "libcuda.so.1": "cuda",
        "libvgpu.so": "limiter",
    }.items():
        build(folder / name, (SUITE / f"stand_in/{source}.c").read_text())
    return folder


def run_suite(driver, library, tests=SUITE):
    (processes := driver / "processes").mkdir(exist_ok=True)
    environ = os.environ | {"LD_LIBRARY_PATH": str(driver), "LIBVGPU": str(library)}
    environ["STAND_IN_PROCESSES"] = str(processes)
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--confcutdir", SUITE, tests]
    return subprocess.run(command, env=environ, capture_output=True, text=True).stdout


def test_it_passes_where_the_limit_holds(driver):
    assert " 4 passed in " in run_suite(driver, driver / "libvgpu.so")


def test_it_fails_with_a_library_that_limits_nothing(driver, tmp_path):
    output = run_suite(driver, build(tmp_path / "idle.so", "int idle;"), SUITE / "test_card.py")

    assert " 1 failed, 1 passed in " in output
    assert "2560 MiB were allocated, so nothing enforces the limit" in output


def test_it_skips_without_a_card_and_says_why(tmp_path):
    # It is found before any real driver, and cannot be loaded.
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    output = run_suite(tmp_path, "")

    assert " 4 skipped in " in output
    assert "this machine has no NVIDIA driver" in output


@pytest.mark.parametrize(
    ("card_mib", "problem"),
    [
        (100, "512 MiB, which is within the limit, was refused"),
        (2500, "a full card that refused, not the limit"),
    ],
)
def test_the_check_does_not_take_a_full_card_for_a_limit(driver, card_mib, problem):
    environ = {
        "LD_LIBRARY_PATH": str(driver),
        "LD_PRELOAD": str(driver / "libvgpu.so"),
        "CUDA_DEVICE_MEMORY_LIMIT_0": f"{card_mib}m",
    }
    command = [sys.executable, "-m", "tonnage.runtime.limit_check", "2048"]
    done = subprocess.run(command, env=os.environ | environ, capture_output=True, text=True)

    assert (done.returncode, problem in done.stdout) == (1, True), done.stdout
