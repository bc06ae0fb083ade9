/* A stand-in for libvgpu.so. While it is preloaded, the stand-in for CUDA has only the slice's memory. */
#include <stdlib.h>

size_t stand_in_limit(void) { return strtoull(getenv("CUDA_DEVICE_MEMORY_LIMIT_0"), NULL, 10) << 20; }
