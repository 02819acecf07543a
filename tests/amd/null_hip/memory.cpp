// The null runtime's device memory is the host's.
#include <malloc.h>

#include "runtime.h"

hipError_t hipMalloc(void **out, size_t bytes) {
    *out = bytes ? calloc(1, bytes) : nullptr;
    return *out || !bytes ? hipSuccess : hipErrorOutOfMemory;
}
hipError_t hipHostMalloc(void **out, size_t bytes, unsigned) { return hipMalloc(out, bytes); }
hipError_t hipMallocManaged(void **out, size_t bytes, unsigned) { return hipMalloc(out, bytes); }
hipError_t hipMallocAsync(void **out, size_t bytes, hipStream_t) { return hipMalloc(out, bytes); }

hipError_t hipFree(void *memory) { return free(memory), hipSuccess; }
hipError_t hipHostFree(void *memory) { return hipFree(memory); }
hipError_t hipFreeAsync(void *memory, hipStream_t) { return hipFree(memory); }

// Every copy ends here, which is where the arithmetic steps in.
hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind) {
    return memmove(to, from, bytes), hipSuccess;
}
hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy(to, from, bytes, kind);
}
hipError_t hipMemcpyWithStream(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy(to, from, bytes, kind);
}
hipError_t hipMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
                       hipMemcpyKind kind) {
    for (size_t row = 0; row < height; row++)
        (void)hipMemcpy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width, kind);
    return hipSuccess;
}
hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
                            hipMemcpyKind kind, hipStream_t) {
    return hipMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

hipError_t hipMemset(void *to, int value, size_t bytes) { return memset(to, value, bytes), hipSuccess; }
hipError_t hipMemsetAsync(void *to, int value, size_t bytes, hipStream_t) { return hipMemset(to, value, bytes); }

hipError_t hipMemGetInfo(size_t *free, size_t *total) { return *free = *total = MEMORY_BYTES, hipSuccess; }
hipError_t hipDeviceTotalMem(size_t *total, hipDevice_t) { return *total = MEMORY_BYTES, hipSuccess; }
hipError_t hipMemPtrGetInfo(void *memory, size_t *bytes) { return *bytes = malloc_usable_size(memory), hipSuccess; }
hipError_t hipDeviceGetDefaultMemPool(hipMemPool_t *pool, int) { return *pool = nullptr, hipSuccess; }
hipError_t hipMemPoolTrimTo(hipMemPool_t, size_t) { return hipSuccess; }
hipError_t hipPointerGetAttributes(hipPointerAttribute_t *out, const void *) {
    *out = {};
    out->type = hipMemoryTypeDevice;
    return hipSuccess;
}
