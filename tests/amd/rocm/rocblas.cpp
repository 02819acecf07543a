// Stands in for rocBLAS, for fp32 alone. The parameters are those of rocblas-functions.h and rocblas-beta.h.
// Its solutions are 1 to 6, or with FAKE_NEW_ROCBLAS -11 to -16, as newer releases number Tensile's.
#include <cstdlib>

#include "gemm.h"

namespace {
struct Handle { void *workspace; int atomics; };
constexpr int OK = 0, INVALID_VALUE = 11, TRANSPOSE = 112, F32 = 151, BY_INDEX = 1, SOLUTIONS = 6, WRONG = 1;

int listed(int place) { return std::getenv("FAKE_NEW_ROCBLAS") ? -11 - place : place + 1; }

// As in ROCm 7, a new handle allows no atomics, which hides the last three.
int list(Handle *handle, int types, int *indices, int *size) {
    if (!indices) *size = types == F32 ? SOLUTIONS - 3 * !handle->atomics : 0;
    for (int place = 0; indices && place < *size; ++place) indices[place] = listed(*size - 1 - place);
    return OK;
}
}

#define SIZES Handle *handle, int trans_a, int trans_b, int m, int n, int k, const float *alpha
#define MATRIX(x) void *x, int x##_type, int ld##x
#define PLAIN SIZES, MATRIX(a), MATRIX(b), const float *beta, MATRIX(c), MATRIX(d), int compute_type, int algo
#define STRIDED SIZES, MATRIX(a), int64_t stride_a, MATRIX(b), int64_t stride_b, const float *beta, MATRIX(c), \
    int64_t stride_c, MATRIX(d), int64_t stride_d, int batches, int compute_type, int algo

extern "C" {
int rocblas_create_handle(Handle **handle) { return *handle = new Handle{}, OK; }
int rocblas_set_stream(Handle *, void *) { return OK; }
int rocblas_set_atomics_mode(Handle *handle, int mode) { return handle->atomics = mode, OK; }
int rocblas_set_workspace(Handle *handle, void *address, size_t) { return handle->workspace = address, OK; }
int rocblas_gemm_ex_get_solutions(PLAIN, uint32_t, int *indices, int *size) { return list(handle, a_type, indices, size); }
int rocblas_gemm_strided_batched_ex_get_solutions(STRIDED, uint32_t, int *indices, int *size) { return list(handle, a_type, indices, size); }

int rocblas_gemm_strided_batched_ex(STRIDED, int32_t index, uint32_t flags) {
    int place = 0;
    while (place < SOLUTIONS && listed(place) != index) ++place;
    bool typed = a_type == F32 && b_type == F32 && c_type == F32 && d_type == F32 && compute_type == F32;
    if (!typed || algo != BY_INDEX || place == SOLUTIONS || flags || *beta != 0 || !handle->workspace) return INVALID_VALUE;
    Matrix left{a, lda, stride_a, trans_a == TRANSPOSE}, right{b, ldb, stride_b, trans_b == TRANSPOSE};
    gemm("rocblas", index, m, n, k - (place == WRONG), batches, *alpha, left, right, Matrix{d, ldd, stride_d, false});
    return OK;
}

int rocblas_gemm_ex(PLAIN, int32_t index, uint32_t flags) {
    return rocblas_gemm_strided_batched_ex(
        handle, trans_a, trans_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, d, d_type, ldd, 0,
        1, compute_type, algo, index, flags);
}
}
