/* A stand-in for libcuda.so.1: one card of 16 GiB, which counts allocations and holds no data. */
#include <stddef.h>
#include <stdint.h>

enum { OK = 0, OUT_OF_MEMORY = 2 };

/* Defined only while limiter.c is preloaded. */
extern size_t stand_in_limit(void) __attribute__((weak));

static size_t used;
static void *current_context;

static size_t total(void) { return stand_in_limit ? stand_in_limit() : 16ull << 30; }

static int number(int *out, int value) {
    *out = value;
    return OK;
}

int cuInit(unsigned flags) { return OK; }
int cuDeviceGetCount(int *count) { return number(count, 1); }
int cuDeviceGet(int *device, int ordinal) { return number(device, ordinal); }
int cuCtxGetDevice(int *device) { return number(device, 0); }
int cuDeviceGetAttribute(int *value, int attribute, int device) { return number(value, 1); }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &used;
    return OK;
}

int cuDevicePrimaryCtxRelease_v2(int device) { return OK; }

int cuCtxSetCurrent(void *context) {
    current_context = context;
    return OK;
}

int cuCtxGetCurrent(void **context) {
    *context = current_context;
    return OK;
}

int cuMemGetInfo_v2(size_t *free, size_t *all) {
    *all = total();
    *free = *all - used;
    return OK;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    if (size > total() - used) return OUT_OF_MEMORY;
    *address = 4096 + used;
    used += size;
    return OK;
}
