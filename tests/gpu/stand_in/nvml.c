/* A stand-in for libnvidia-ml.so.1: two cards of 16 GiB, whose minor numbers are not their indexes.
 * It has the calls that the agent, HAMi-core and the container toolkit need. Callers take a missing one for a
 * feature that the driver lacks. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "processes.h"

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, TOO_SMALL = 7, TIMEOUT = 10 };
enum { CARDS = 2, MAX_PROCESSES = 16, PERCENT_EACH = 20, RATE_MICROSECONDS = 200000 };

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

typedef struct {
    unsigned count, pids[MAX_PROCESSES];
    Process each[MAX_PROCESSES];
} Listed;

/* The card's live processes. With a time, only those that have launched a kernel since then. */
static Listed list(Card *card, uint64_t since) {
    Listed found = {0};
    DIR *folder = card->index || !processes_folder() ? NULL : opendir(processes_folder());
    for (struct dirent *entry; folder && found.count < MAX_PROCESSES && (entry = readdir(folder));) {
        int pid = atoi(entry->d_name);
        if (!pid || kill(pid, 0)) continue;
        int file = openat(dirfd(folder), entry->d_name, O_RDONLY);
        Process *process = &found.each[found.count];
        if (read(file, process, sizeof *process) > 0 && process->launched_at >= since) found.pids[found.count++] = pid;
        close(file);
    }
    if (folder) closedir(folder);
    return found;
}

/* Each entry starts with a process's id and its bytes, and has `words` words in all. */
static int running(Card *card, unsigned *count, uint64_t *entries, unsigned words) {
    Listed found = list(card, 0);
    unsigned room = *count;
    if ((*count = found.count) > room) return TOO_SMALL;
    for (unsigned at = 0; at < found.count; at++, entries += words)
        entries[0] = found.pids[at], entries[1] = found.each[at].bytes;
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses(Card *card, unsigned *count, void *out) { return running(card, count, out, 2); }
int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, void *out) { return running(card, count, out, 3); }

typedef struct {
    unsigned pid;
    uint64_t time;
    unsigned cores, memory_bus, encoder, decoder;
} Sample;

int nvmlDeviceGetProcessUtilization(Card *card, Sample *samples, unsigned *count, uint64_t since) {
    Listed found = list(card, since);
    if (!samples) return *count = MAX_PROCESSES, TOO_SMALL;
    for (unsigned at = 0; at < found.count; at++)
        samples[at] = (Sample){found.pids[at], found.each[at].launched_at, PERCENT_EACH};
    return (*count = found.count) ? OK : NOT_FOUND;
}

/* The percent of the cores, and of the memory bus. */
int nvmlDeviceGetUtilizationRates(Card *card, unsigned rates[2]) {
    rates[0] = PERCENT_EACH * list(card, microseconds() - RATE_MICROSECONDS).count;
    rates[1] = 0;
    return OK;
}

/* The total, the free and the used bytes. */
int nvmlDeviceGetMemoryInfo(Card *card, uint64_t memory[3]) {
    Listed found = list(card, 0);
    memory[0] = 16ull << 30;
    memory[2] = 0;
    for (unsigned at = 0; at < found.count; at++) memory[2] += found.each[at].bytes;
    memory[1] = memory[0] - memory[2];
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
