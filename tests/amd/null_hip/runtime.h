// What the files of the null runtime share.
#pragma once
#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <cstring>

constexpr size_t MEMORY_BYTES = 16ul << 30;

inline const char *setting(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value ? value : otherwise;
}
