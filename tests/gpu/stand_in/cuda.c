/* A stand-in for libcuda.so.1: one card of 16 GiB, which counts allocations and holds no data. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "processes.h"

enum { OK = 0, OUT_OF_MEMORY = 2 };

/* Defined only while limiter.c is preloaded. */
extern size_t stand_in_limit(void) __attribute__((weak));
extern void stand_in_allocated(size_t size) __attribute__((weak));
extern void stand_in_launching(void) __attribute__((weak));

static size_t used;
static uint64_t launched_at;
static void *current_context;

static size_t total(void) { return stand_in_limit ? stand_in_limit() : 16ull << 30; }

static int number(int *out, int value) {
    *out = value;
    return OK;
}

static int publish(void) {
    char path[4096];
    if (!processes_folder()) return OK;
    snprintf(path, sizeof path, "%s/%d", processes_folder(), getpid());
    int file = open(path, O_WRONLY | O_CREAT, 0644);
    write(file, &(Process){used, launched_at}, sizeof(Process));
    close(file);
    return OK;
}

int cuInit(unsigned flags) { return OK; }
int cuDeviceGetCount(int *count) { return number(count, 1); }
int cuDeviceGet(int *device, int ordinal) { return number(device, ordinal); }
int cuCtxGetDevice(int *device) { return number(device, 0); }
/* HAMi-core hands out launches by the number of cores and of their threads, and none if those are tiny. */
int cuDeviceGetAttribute(int *value, int attribute, int device) { return number(value, 256); }

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = &used;
    return publish();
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
    if (stand_in_allocated) stand_in_allocated(size);
    return publish();
}

int cuModuleLoadData(void **module, const void *image) { return OK; }
int cuModuleGetFunction(void **function, void *module, const char *name) { return OK; }
int cuCtxSynchronize(void) { return usleep(5000); }

int cuLaunchKernel(void) {
    if (stand_in_launching) stand_in_launching();
    launched_at = microseconds();
    return publish();
}
