// The one GPU that the null runtime reports. The libraries choose their solutions by its architecture and units.
#include <cstdio>

#include "runtime.h"

namespace {
struct Card {
    const char *architecture, *features, *name;
    int major, units, wave;  // on RDNA, HIP counts pairs of compute units
};
constexpr Card CARDS[] = {
    {"gfx90a", ":sramecc+:xnack-", "AMD Instinct MI210", 9, 104, 64},
    {"gfx1100", "", "AMD Radeon RX 7900 XTX", 11, 48, 32},
    {"gfx1201", "", "AMD Radeon RX 9070 XT", 12, 32, 32},
};

const Card &card() {
    for (const Card &x : CARDS)
        if (!strcmp(x.architecture, setting("NULLHIP_ARCH", ""))) return x;
    fputs("NULLHIP_ARCH names no card of the null runtime\n", stderr);
    abort();
}
}  // namespace

hipError_t hipInit(unsigned) { return hipSuccess; }
hipError_t hipGetDeviceCount(int *count) { return *count = 1, hipSuccess; }
hipError_t hipGetDevice(int *device) { return *device = 0, hipSuccess; }
hipError_t hipSetDevice(int device) { return device ? hipErrorInvalidDevice : hipSuccess; }
hipError_t hipRuntimeGetVersion(int *version) { return *version = HIP_VERSION, hipSuccess; }
hipError_t hipDeviceGetPCIBusId(char *text, int size, int) { return snprintf(text, size, "0000:05:00.0"), hipSuccess; }

hipError_t hipGetDeviceProperties(hipDeviceProp_t *out, int) {
    *out = {};
    strcpy(out->name, card().name);
    snprintf(out->gcnArchName, sizeof out->gcnArchName, "%s%s", card().architecture, card().features);
    out->major = card().major;
    out->multiProcessorCount = card().units;
    out->warpSize = card().wave;
    out->pciBusID = 5;
    out->totalGlobalMem = MEMORY_BYTES;
    out->l2CacheSize = 8 << 20;
    out->sharedMemPerBlock = out->maxSharedMemoryPerMultiProcessor = out->regsPerBlock = 1 << 16;
    out->clockRate = 1'700'000;
    out->memoryClockRate = 1'600'000;
    out->memoryBusWidth = 4096;
    out->maxThreadsPerBlock = 1024;
    out->maxThreadsPerMultiProcessor = 2048;
    for (int axis = 0; axis < 3; axis++) out->maxGridSize[axis] = INT32_MAX, out->maxThreadsDim[axis] = 1024;
    return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int) {
    switch (attribute) {
        case hipDeviceAttributeMultiprocessorCount:
        case hipDeviceAttributePhysicalMultiProcessorCount: *value = card().units; break;
        case hipDeviceAttributeWarpSize: *value = card().wave; break;
        case hipDeviceAttributeWallClockRate: *value = 100'000; break;
        default: *value = 0;
    }
    return hipSuccess;
}

hipError_t hipGetLastError() { return hipSuccess; }
hipError_t hipPeekAtLastError() { return hipSuccess; }
const char *hipGetErrorName(hipError_t error) { return error ? "hipErrorUnknown" : "hipSuccess"; }
const char *hipGetErrorString(hipError_t error) { return error ? "the null runtime refused" : "no error"; }
