// Stands in for hipBLASLt, on the CPU and for fp32 alone. scripts/check-rocm builds it with the real header, and
// the other tests with the few lines in include/. Names, times and the override file are in choosing.py.
#include <cstring>
#include <map>
#include <string>
#include <hipblaslt/hipblaslt.h>

#include "gemm.h"

namespace {
struct Layout { int64_t rows, columns, leading, stride = 0; int32_t batch = 1; };
struct Operation { hipblasOperation_t a = HIPBLAS_OP_N, b = HIPBLAS_OP_N; };
// The first indices that the heuristic lists. WRONG gives a wrong result, and UNUSABLE is listed with a failed state.
constexpr int FIRST = 140215, WRONG = FIRST + 1, UNUSABLE = FIRST + 2, TWIN = FIRST + 3, SOLUTIONS = 40;
constexpr hipblasStatus_t OK = HIPBLAS_STATUS_SUCCESS, INVALID = HIPBLAS_STATUS_INVALID_VALUE;

template <class Made, class Handle> hipblasStatus_t give(Handle *handle, Made made) {
    *handle = reinterpret_cast<Handle>(new Made(made));
    return OK;
}

template <class Field> hipblasStatus_t take(Field &field, const void *value, size_t size) {
    return size == sizeof field ? (std::memcpy(&field, value, size), OK) : INVALID;
}
}

// As in the real library, the name of a kernel does not hold its split, and several solutions share one.
namespace hipblaslt_ext {
std::string getKernelNameFromAlgo(hipblasLtHandle_t, hipblasLtMatmulAlgo_t &algo) {
    int index;
    std::memcpy(&index, algo.data, sizeof index);
    return index == FIRST || index == TWIN ? "Cijk_from_hipblaslt" : "Cijk_hipblaslt_" + std::to_string(index);
}

std::string getSolutionNameFromAlgo(hipblasLtHandle_t handle, hipblasLtMatmulAlgo_t &algo) {
    return getKernelNameFromAlgo(handle, algo) + "_GSU" + std::to_string(1 + algo.data[0] % 4) + "_GSUAMB";
}
}

extern "C" {
hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t *handle) { return give(handle, 0); }
hipblasStatus_t hipblasLtGetVersion(hipblasLtHandle_t, int *version) { return *version = 100200, OK; }
hipblasStatus_t hipblasLtGetGitRevision(hipblasLtHandle_t, char *revision) { return std::strcpy(revision, "abc123"), OK; }
hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t *made) { return give(made, uint64_t(0)); }
hipblasStatus_t hipblasLtMatmulPreferenceDestroy(const hipblasLtMatmulPreference_t) { return OK; }

hipblasStatus_t hipblasLtMatmulPreferenceSetAttribute(
    hipblasLtMatmulPreference_t target, hipblasLtMatmulPreferenceAttributes_t key, const void *value, size_t size) {
    return key == HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? take(*reinterpret_cast<uint64_t *>(target), value, size) : INVALID;
}

hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t *made, hipblasComputeType_t compute, hipDataType scale) {
    return compute == HIPBLAS_COMPUTE_32F && scale == HIP_R_32F ? give(made, Operation{}) : HIPBLAS_STATUS_NOT_SUPPORTED;
}

hipblasStatus_t hipblasLtMatmulDescSetAttribute(
    hipblasLtMatmulDesc_t target, hipblasLtMatmulDescAttributes_t key, const void *value, size_t size) {
    auto &operation = *reinterpret_cast<Operation *>(target);
    if (key == HIPBLASLT_MATMUL_DESC_TRANSA) return take(operation.a, value, size);
    return key == HIPBLASLT_MATMUL_DESC_TRANSB ? take(operation.b, value, size) : INVALID;
}

hipblasStatus_t hipblasLtMatrixLayoutCreate(
    hipblasLtMatrixLayout_t *made, hipDataType type, uint64_t rows, uint64_t columns, int64_t leading) {
    return type == HIP_R_32F ? give(made, Layout{int64_t(rows), int64_t(columns), leading}) : HIPBLAS_STATUS_NOT_SUPPORTED;
}

hipblasStatus_t hipblasLtMatrixLayoutSetAttribute(
    hipblasLtMatrixLayout_t target, hipblasLtMatrixLayoutAttribute_t key, const void *value, size_t size) {
    auto &layout = *reinterpret_cast<Layout *>(target);
    if (key == HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return take(layout.batch, value, size);
    return key == HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET ? take(layout.stride, value, size) : INVALID;
}

hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(
    hipblasLtHandle_t, hipblasLtMatmulDesc_t, hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t,
    hipblasLtMatrixLayout_t, hipblasLtMatmulPreference_t preference, int most, hipblasLtMatmulHeuristicResult_t *results, int *count) {
    // The real library keeps its first answer for a workspace size, and fills a longer list up in another order.
    static std::map<uint64_t, int> first_asked{{76 << 20, 1}};  // by PyTorch
    bool filled = most > first_asked.emplace(*reinterpret_cast<uint64_t *>(preference), most).first->second || most > SOLUTIONS;
    for (*count = 0; *count < most && *count < SOLUTIONS; ++*count) {
        int index = FIRST + (filled && *count ? SOLUTIONS - *count : *count);
        results[*count] = {};
        std::memcpy(results[*count].algo.data, &index, sizeof index);
        results[*count].algo.max_workspace_bytes = results[*count].workspaceSize = *reinterpret_cast<uint64_t *>(preference);
        results[*count].state = index == UNUSABLE ? INVALID : OK;
    }
    return OK;
}

hipblasStatus_t hipblasLtMatmul(
    hipblasLtHandle_t, hipblasLtMatmulDesc_t description, const void *alpha, const void *a, hipblasLtMatrixLayout_t a_layout,
    const void *b, hipblasLtMatrixLayout_t b_layout, const void *beta, const void *, hipblasLtMatrixLayout_t, void *d,
    hipblasLtMatrixLayout_t d_layout, const hipblasLtMatmulAlgo_t *algo, void *workspace, size_t workspace_bytes, hipStream_t) {
    auto &operation = *reinterpret_cast<Operation *>(description);
    auto &x = *reinterpret_cast<Layout *>(a_layout), &y = *reinterpret_cast<Layout *>(b_layout), &z = *reinterpret_cast<Layout *>(d_layout);
    int index;
    std::memcpy(&index, algo->data, sizeof index);
    if (!workspace || workspace_bytes < algo->max_workspace_bytes || *static_cast<const float *>(beta) != 0) return INVALID;
    bool flip_a = operation.a == HIPBLAS_OP_T, flip_b = operation.b == HIPBLAS_OP_T;
    int64_t k = (flip_a ? x.rows : x.columns) - (index == WRONG);
    Matrix left{a, x.leading, x.stride, flip_a}, right{b, y.leading, y.stride, flip_b}, out{d, z.leading, z.stride, false};
    gemm("hipblaslt", index, z.rows, z.columns, k, z.batch, *static_cast<const float *>(alpha), left, right, out);
    return OK;
}
}
