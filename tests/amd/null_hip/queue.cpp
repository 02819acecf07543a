// The null runtime's one queue. A kernel does not run: it keeps the queue busy for an invented time.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <string>
#include <thread>

#include "runtime.h"

struct Launch {  // as calls.py reads it
    const char *name;
    dim3 grid;  // in threads
    double seconds;
    const void *arguments;
    size_t argument_bytes;
};
struct ihipEvent_t {
    double at_s;
};

// Where this is set, it takes the launches in the queue's place.
void (*nullhip_on_launch)(const Launch *);

namespace {
constexpr double HELPER_S = 2e-6;
double busy_until_s;

double now_s() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }
double next_start_s() { return std::max(busy_until_s, now_s()); }

hipError_t wait_until(double at_s) {
    std::this_thread::sleep_for(std::chrono::duration<double>(at_s - now_s()));
    return hipSuccess;
}

// The grid counts, since solutions that split K in different ways share a name.
double invented_s(const std::string &name, dim3 grid) {
    if (name.find("Cijk_") == name.npos || name.find("_MT") == name.npos) return HELPER_S;
    std::string key = name;
    for (uint32_t size : {grid.x, grid.y, grid.z}) key += " " + std::to_string(size);
    return atof(setting("NULLHIP_GEMM_US", "1000")) / 1e6 * (1 + std::hash<std::string>()(key) % 1000 / 1e3);
}

hipError_t launch(const char *name, dim3 grid, const void *arguments, size_t argument_bytes) {
    Launch made{name, grid, invented_s(name, grid), arguments, argument_bytes};
    if (nullhip_on_launch)
        nullhip_on_launch(&made);
    else
        busy_until_s = next_start_s() + made.seconds;
    return hipSuccess;
}

// Never freed, since libraries register before our constructors run and launch after our destructors.
std::map<const void *, std::string> &compiled_kernels() {
    static auto *names = new std::map<const void *, std::string>;
    return *names;
}
}  // namespace

extern "C" {
// Kernels from code objects, as Tensile's are.
hipError_t hipModuleLoadData(hipModule_t *module, const void *) { return *module = (hipModule_t)1, hipSuccess; }
hipError_t hipModuleLoad(hipModule_t *module, const char *path) {
    return access(path, R_OK) ? hipErrorFileNotFound : hipModuleLoadData(module, nullptr);
}
hipError_t hipModuleUnload(hipModule_t) { return hipSuccess; }
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t, const char *name) {
    return *function = (hipFunction_t)strdup(name), hipSuccess;
}
hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, hipFunction_t, int, size_t) {
    return *blocks = 1, hipSuccess;
}
hipError_t hipExtModuleLaunchKernel(hipFunction_t function, uint32_t x, uint32_t y, uint32_t z, uint32_t, uint32_t,
                                    uint32_t, size_t, hipStream_t stream, void **, void **extra, hipEvent_t start,
                                    hipEvent_t stop, uint32_t) {
    if (start) (void)hipEventRecord(start, stream);
    (void)launch((const char *)function, {x, y, z}, extra[1], *(size_t *)extra[3]);
    return stop ? hipEventRecord(stop, stream) : hipSuccess;
}

// Kernels that were compiled into a program.
void **__hipRegisterFatBinary(const void *) {
    static void *handle;
    return &handle;
}
void __hipUnregisterFatBinary(void **) {}
void __hipRegisterFunction(void **, const void *stub, char *, const char *name) { compiled_kernels()[stub] = name; }
hipError_t __hipPushCallConfiguration(dim3, dim3, size_t, hipStream_t) { return hipSuccess; }
hipError_t __hipPopCallConfiguration(dim3 *, dim3 *, size_t *, hipStream_t *) { return hipSuccess; }
hipError_t hipLaunchKernel(const void *stub, dim3, dim3, void **, size_t, hipStream_t) {
    return launch(compiled_kernels()[stub].c_str(), {}, nullptr, 0);
}
}

hipError_t hipStreamCreate(hipStream_t *stream) { return *stream = (hipStream_t)malloc(1), hipSuccess; }
hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned) { return hipStreamCreate(stream); }
hipError_t hipStreamGetFlags(hipStream_t, unsigned *flags) { return *flags = 0, hipSuccess; }
int hipGetStreamDeviceId(hipStream_t) { return 0; }
hipError_t hipStreamWaitEvent(hipStream_t, hipEvent_t, unsigned) { return hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t stream) { return free(stream), hipSuccess; }
hipError_t hipStreamQuery(hipStream_t) { return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t) { return wait_until(busy_until_s); }
hipError_t hipDeviceSynchronize() { return wait_until(busy_until_s); }

hipError_t hipEventCreate(hipEvent_t *event) { return *event = new ihipEvent_t{}, hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned) { return hipEventCreate(event); }
hipError_t hipEventDestroy(hipEvent_t event) { return delete event, hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t) { return event->at_s = next_start_s(), hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t event) { return wait_until(event->at_s); }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) {
    return *ms = (stop->at_s - start->at_s) * 1e3, hipSuccess;
}

// MIOpenDriver's libraries link to these.
hipError_t hipLaunchHostFunc(hipStream_t, hipHostFn_t, void *) { return hipErrorNotSupported; }
hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                                            unsigned, hipStream_t, void **) {
    return hipErrorNotSupported;
}

// The benches link to graphs, and use them only when told to.
hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus *status) {
    return *status = hipStreamCaptureStatusNone, hipSuccess;
}
hipError_t hipStreamBeginCapture(hipStream_t, hipStreamCaptureMode) { return hipErrorNotSupported; }
hipError_t hipStreamEndCapture(hipStream_t, hipGraph_t *) { return hipErrorNotSupported; }
hipError_t hipGraphInstantiate(hipGraphExec_t *, hipGraph_t, hipGraphNode_t *, char *, size_t) {
    return hipErrorNotSupported;
}
hipError_t hipGraphLaunch(hipGraphExec_t, hipStream_t) { return hipErrorNotSupported; }
hipError_t hipGraphDestroy(hipGraph_t) { return hipErrorNotSupported; }
hipError_t hipGraphExecDestroy(hipGraphExec_t) { return hipErrorNotSupported; }
