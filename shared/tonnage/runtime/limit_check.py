"""Checks, from inside a container or process that was given a slice, that its memory limit holds.

    python -m tonnage.runtime.limit_check MIB

It calls the CUDA driver on the first card: an allocation of a quarter of the limit must succeed, and one that
goes past the limit must be refused. It prints one line of JSON, and exits 0 only if both happened. It imports
only the standard library, so its text can also be run by `python3 -c` in any image that has Python.
"""

import ctypes
import json
import sys
from dataclasses import asdict, dataclass

_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
_MIB = 1 << 20


@dataclass
class Result:
    """The outcome of the check, which is printed as JSON."""

    limit_mib: int
    held: bool = False
    # Why the limit was not shown to hold. Empty if it was.
    problem: str = ""
    # How many cards the driver shows, and the memory that it reports for the first.
    cards: int = 0
    total_mib: int = 0


class _CallFailed(Exception):
    pass


def check(limit_mib: int) -> Result:
    """Allocate within and past the limit on the first card, and return whether the limit held."""
    result = Result(limit_mib)
    try:
        result.problem = _try_allocations(ctypes.CDLL("libcuda.so.1"), result)
    except OSError as error:
        result.problem = f"the container runtime did not add the CUDA driver: {error}"
    except _CallFailed as error:
        result.problem = str(error)
    result.held = not result.problem
    return result


def _try_allocations(cuda: ctypes.CDLL, result: Result) -> str:
    """Fill in what the driver shows, and return the problem, or an empty string if the limit held."""

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            raise _CallFailed(f"{name} failed with CUDA error {status}")

    def allocate(mib: int) -> int:
        return int(cuda.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(mib * _MIB)))

    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    result.cards = count.value
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    result.total_mib = total.value // _MIB

    # Only a quarter, because the CUDA context itself counts against the limit.
    within = max(result.limit_mib // 4, 1)
    if status := allocate(within):
        return f"{within} MiB, which is within the limit, was refused with CUDA error {status}"
    status = allocate(result.limit_mib)
    if not status:
        return f"{within + result.limit_mib} MiB were allocated, so nothing enforces the limit"
    if status != _OUT_OF_MEMORY:
        return f"the allocation past the limit failed with CUDA error {status}, not for lack of memory"
    # A card that is simply full refuses too. HAMi-core gives itself away by reporting the limit as the total.
    if result.total_mib > result.limit_mib:
        return f"the driver reports {result.total_mib} MiB, so it was a full card that refused, not the limit"
    return ""


def main(arguments: list[str]) -> int:
    """Run the check and print its result. Return 0 if the limit held, 1 if not, and 2 for bad arguments."""
    if len(arguments) != 1 or not arguments[0].isdecimal() or not int(arguments[0]):
        print("give one argument: the slice's memory in MiB, such as 2048", file=sys.stderr)
        return 2
    result = check(int(arguments[0]))
    print(json.dumps(asdict(result)), flush=True)
    return 0 if result.held else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
