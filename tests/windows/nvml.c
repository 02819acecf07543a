/* A stand-in for nvml.dll with one GeForce, whose driver model is the number in STAND_IN_DRIVER_MODEL. Without that
   variable it cannot tell. Functions that are not here are missing, as in an older driver. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, NOT_SUPPORTED = 3, TOO_SMALL = 7, PROCESSES = 3 };
typedef struct { char old_id[16]; unsigned domain, bus, device; } Pci;
typedef struct { unsigned pid; uint64_t memory; unsigned instances[2]; } Process;

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "581.29"); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **gpu) { *gpu = "gpu"; return OK; }
int nvmlDeviceGetPciInfo_v3(void *gpu, Pci *pci) { *pci = (Pci){.bus = 1}; return OK; }
int nvmlDeviceGetName(void *gpu, char *text, unsigned size) { strcpy(text, "NVIDIA GeForce RTX 4060"); return OK; }
int nvmlDeviceGetClockInfo(void *gpu, int kind, unsigned *mhz) { *mhz = kind == 2 ? 8501 : 2460; return OK; }
int nvmlDeviceGetPowerUsage(void *gpu, unsigned *mw) { *mw = 114500; return OK; }
int nvmlDeviceGetCurrentClocksEventReasons(void *gpu, uint64_t *bits) { *bits = 4; return OK; }
int nvmlDeviceGetTotalEnergyConsumption(void *gpu, uint64_t *mj) { return NOT_SUPPORTED; }
int nvmlDeviceGetMigMode(void *gpu, unsigned *current, unsigned *pending) { return NOT_SUPPORTED; }

int nvmlDeviceGetDriverModel_v2(void *gpu, unsigned *current, unsigned *pending) {
    const char *model = getenv("STAND_IN_DRIVER_MODEL");
    if (!model) return NOT_SUPPORTED;
    *current = *pending = atoi(model);
    return OK;
}

int nvmlDeviceGetDriverModel(void *gpu, unsigned *current, unsigned *pending) {
    return nvmlDeviceGetDriverModel_v2(gpu, current, pending);
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = PROCESSES;
    if (room < PROCESSES) return TOO_SMALL;
    for (unsigned at = 0; at < PROCESSES; at++) processes[at] = (Process){900004 + 4 * at, UINT64_MAX}; /* no memory */
    return OK;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *gpu, unsigned *count, Process *processes) {
    return nvmlDeviceGetComputeRunningProcesses_v3(gpu, count, processes);
}
