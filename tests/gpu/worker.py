"""A program that holds 512 MiB of its first card, and launches kernels while the file FOLDER/go exists.

FOLDER/launches grows by one byte at each launch.
"""

import ctypes
import sys
import time
from pathlib import Path

# It keeps the card busy for a few milliseconds.
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
    .reg .u64 start, spent;
    .reg .pred early;
    mov.u64 start, %clock64;
again:
    mov.u64 spent, %clock64;
    sub.u64 spent, spent, start;
    setp.lt.u64 early, spent, 5000000;
    @early bra again;
    ret;
}
"""


def main(folder):
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if status := getattr(cuda, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {status}")

    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(ctypes.c_uint64()), ctypes.c_size_t(512 << 20))
    call("cuModuleLoadData", ctypes.byref(module), SPIN)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    with (folder / "launches").open("ab", buffering=0) as launches:
        while True:
            if (folder / "go").exists():
                call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
                call("cuCtxSynchronize")
                launches.write(b".")
            else:
                time.sleep(0.01)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
