/* A stand-in for libnvidia-ml.so.1: two idle cards of 16 GiB, whose minor numbers are not their indexes.
 * It has the calls that the agent, HAMi-core and the container toolkit need. Callers take a missing one for a
 * feature that the driver lacks. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10, CARDS = 2 };

typedef struct {
    const char *uuid;
    unsigned index, minor;
} Card;

static Card cards[CARDS] = {
    {"GPU-00000000-0000-0000-0000-000000000000", 0, 1},
    {"GPU-11111111-1111-1111-1111-111111111111", 1, 0},
};

static int text(char *out, unsigned size, const char *value) {
    snprintf(out, size, "%s", value);
    return OK;
}

static int number(unsigned *out, unsigned value) {
    *out = value;
    return OK;
}

int nvmlInit(void) { return OK; }
int nvmlInit_v2(void) { return OK; }
int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "an error of the stand-in driver"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(out, size, "999.1.1"); }

int nvmlDeviceGetCount(unsigned *count) { return number(count, CARDS); }
int nvmlDeviceGetCount_v2(unsigned *count) { return number(count, CARDS); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) {
    if (index >= CARDS) return INVALID_ARGUMENT;
    *card = &cards[index];
    return OK;
}

int nvmlDeviceGetHandleByIndex(unsigned index, Card **card) { return nvmlDeviceGetHandleByIndex_v2(index, card); }

int nvmlDeviceGetHandleByUUID(const char *uuid, Card **card) {
    for (unsigned index = 0; index < CARDS; index++)
        if (!strcmp(uuid, cards[index].uuid)) return nvmlDeviceGetHandleByIndex_v2(index, card);
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(Card *card, char *out, unsigned size) { return text(out, size, card->uuid); }
int nvmlDeviceGetName(Card *card, char *out, unsigned size) { return text(out, size, "NVIDIA Stand-in"); }
int nvmlDeviceGetIndex(Card *card, unsigned *out) { return number(out, card->index); }
int nvmlDeviceGetMinorNumber(Card *card, unsigned *out) { return number(out, card->minor); }
int nvmlDeviceIsMigDeviceHandle(Card *card, unsigned *out) { return number(out, 0); }
int nvmlDeviceGetMigMode(Card *card, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }
int nvmlDeviceGetComputeRunningProcesses(Card *card, unsigned *count, void *processes) { return number(count, 0); }

/* The total, the free and the used bytes. */
int nvmlDeviceGetMemoryInfo(Card *card, uint64_t memory[3]) {
    memory[0] = memory[1] = 16ull << 30;
    memory[2] = 0;
    return OK;
}

typedef struct {
    char short_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

int nvmlDeviceGetPciInfo_v3(Card *card, PciInfo *pci) {
    memset(pci, 0, sizeof *pci);
    pci->bus = 0xf0 + card->index;
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return OK;
}

int nvmlEventSetCreate(void **set) {
    *set = cards;
    return OK;
}

int nvmlDeviceRegisterEvents(Card *card, uint64_t kinds, void *set) { return OK; }
int nvmlEventSetWait_v2(void *set, void *event, unsigned milliseconds) { return TIMEOUT; }
