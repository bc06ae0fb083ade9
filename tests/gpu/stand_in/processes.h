/* What the stand-ins for CUDA and NVML share: a file for each process on the first card, named by its id, in
 * the folder that STAND_IN_PROCESSES names. Without that variable, the cards always look idle. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/time.h>

typedef struct {
    uint64_t bytes, launched_at;
} Process;

static const char *processes_folder(void) { return getenv("STAND_IN_PROCESSES"); }

static uint64_t microseconds(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return now.tv_sec * 1000000ull + now.tv_usec;
}
