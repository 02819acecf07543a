/* Stands in for CUDA's driver, and for HIP's runtime and compiler, as far as the clock probe uses them.
 *
 * FAULT is exclusive, no-context, full, stopped-units or crash. The clock is 1500 MHz, or what the file `mhz` holds.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int is(const char *fault) { return getenv("FAULT") && !strcmp(getenv("FAULT"), fault); }

static int find(int *device, const char *address) {
    *device = 3;
    return strcmp(address, "0000:05:00.0") || getenv("CUDA_VISIBLE_DEVICES") || getenv("ROCR_VISIBLE_DEVICES");
}

static int open_gpu(int device) {
    fclose(fopen("opened", "w"));
    return is("no-context") ? 2 : device != 3;
}

static int stamp(void **parameters, int tick_ns) {
    static double cycles;
    static int64_t before_ns, stamps;
    struct timespec now;
    double mhz = 1500;
    FILE *file = fopen("mhz", "r");
    if (file && fscanf(file, "%lf", &mhz)) fclose(file);
    if (is("crash") && ++stamps > 2) abort();
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t now_ns = now.tv_sec * 1000000000L + now.tv_nsec, *row = *(int64_t **)parameters[0];
    cycles += before_ns ? (now_ns - before_ns) * mhz / 1e3 : 0;
    before_ns = now_ns;
    for (int unit = 0; unit < 4; unit++) {
        row[2 * unit] = unit * 1000003 + cycles / (is("stopped-units") && unit ? 3 : 1);
        row[2 * unit + 1] = now_ns / tick_ns;
    }
    return 0;
}

static int host_memory(void **made, size_t size) { return !(*made = malloc(size)); }
static int memory(size_t *left) { *left = is("full") ? 1L << 29 : 1L << 36; return 0; }

#define SUCCEEDS(name) int name(void) { return 0; }
#define LAUNCH void *f, int x, int y, int z, int i, int j, int k, int shared, void *stream, void **parameters

SUCCEEDS(cuInit) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleGetFunction)
int cuDeviceGetByPCIBusId(int *device, const char *address) { return find(device, address); }
int cuDeviceGetAttribute(int *value, int which) { *value = which == 20 ? 3 * is("exclusive") : 4; return 0; }
int cuCtxCreate_v2(void **made, unsigned flags, int device) { return open_gpu(device); }
int cuMemHostAlloc(void **made, size_t size) { return host_memory(made, size); }
int cuMemGetInfo_v2(size_t *left) { return memory(left); }
int cuLaunchKernel(LAUNCH) { return stamp(parameters, 1); }

SUCCEEDS(hipSetDeviceFlags) SUCCEEDS(hipDeviceSynchronize) SUCCEEDS(hipModuleLoadData) SUCCEEDS(hipModuleGetFunction)
SUCCEEDS(hiprtcCreateProgram) SUCCEEDS(hiprtcGetCodeSize) SUCCEEDS(hiprtcGetCode) SUCCEEDS(hiprtcDestroyProgram)
int hiprtcCompileProgram(void *program, int count, char **options) {
    return strcmp(options[0], "--offload-arch=gfx942:sramecc+:xnack-") != 0;
}
int hipDeviceGetByPCIBusId(int *device, const char *address) { return find(device, address); }
int hipDeviceGetAttribute(int *value, int which) {
    *value = which == 6 ? 3 * is("exclusive") : which == 10017 ? 100000 : 4;
    return 0;
}
int hipSetDevice(int device) { return open_gpu(device); }
int hipGetDeviceProperties(char *properties) { strcpy(properties + 396, "gfx942:sramecc+:xnack-"); return 0; }
int hipHostMalloc(void **made, size_t size) { return host_memory(made, size); }
int hipMemGetInfo(size_t *left) { return memory(left); }
int hipModuleLaunchKernel(LAUNCH) { return stamp(parameters, 10); }
