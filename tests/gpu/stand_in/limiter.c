/* A stand-in for libvgpu.so. While it is preloaded, the stand-in for CUDA has only the slice's memory. It counts
 * one process in a cache file of version 1.2, and its launches wait while that file says so. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 2008952, UUIDS = 64, SLOT = 1856, TAIL = 2008896 };

#define INT(offset) (*(volatile int32_t *)(cache() + (offset)))
#define LONG(offset) (*(volatile uint64_t *)(cache() + (offset)))
#define RECENT_KERNEL INT(TAIL + 8)

static char *cache(void) {
    static char *mapped;
    if (mapped) return mapped;
    const char *path = getenv("CUDA_DEVICE_MEMORY_SHARED_CACHE");
    if (!path) return mapped = calloc(1, SIZE);
    int file = open(path, O_RDWR | O_CREAT, 0666);
    ftruncate(file, SIZE + 1);
    mapped = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    strcpy(mapped + UUIDS, getenv("NVIDIA_VISIBLE_DEVICES"));
    INT(SLOT) = INT(SLOT + 4) = getpid();
    INT(SLOT + 1928) = INT(TAIL) = INT(TAIL + 4) = 1; /* It runs, it is the only one, and it is limited. */
    INT(4) = 1, INT(8) = 2, INT(0) = 19920718;
    return mapped;
}

size_t stand_in_limit(void) { return strtoull(getenv("CUDA_DEVICE_MEMORY_LIMIT_0"), NULL, 10) << 20; }

void stand_in_allocated(size_t size) {
    LONG(SLOT + 24) += size;
    LONG(SLOT + 40) += size;
}

void stand_in_launching(void) {
    LONG(TAIL + 16) = time(NULL);
    while (RECENT_KERNEL < 0) usleep(10000);
    RECENT_KERNEL = 2;
}
