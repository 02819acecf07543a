// Preloaded into a bench, so that its check has something to check. A result is computed when it is copied back.
#include <dlfcn.h>
#include <hipblaslt/hipblaslt.h>
#include <rocblas/rocblas.h>

#include <map>
#include <random>

#include "product.h"
#include "runtime.h"

#undef rocblas_gemm_ex
#undef rocblas_gemm_strided_batched_ex
#define REAL(function) ((decltype(&function))dlsym(RTLD_NEXT, #function))

namespace {
constexpr size_t LARGEST_OPERAND_BYTES = 30 << 20;  // the workspaces are larger

struct Layout {
    Type type;
    long rows, columns, leading;
};
auto &layouts = *new std::map<hipblasLtMatrixLayout_t, Layout>;
auto &owed = *new std::map<const void *, Product>;  // by the address of the result

bool is_wrong(int32_t solution) { return std::to_string(solution) == setting("NULLHIP_WRONG", ""); }

Type type_of(rocblas_datatype type) {
    if (type == rocblas_datatype_f16_r) return Type::fp16;
    if (type == rocblas_datatype_bf16_r) return Type::bf16;
    return type == rocblas_datatype_f64_r ? Type::fp64 : Type::fp32;
}

Type type_of(hipDataType type) {
    if (type == HIP_R_16F) return Type::fp16;
    if (type == HIP_R_16BF) return Type::bf16;
    return type == HIP_R_64F ? Type::fp64 : Type::fp32;
}

template <typename Value, typename Getter, typename Owner, typename Name>
Value attribute(Getter get, Owner owner, Name name) {
    Value value{};
    size_t written;
    get(owner, name, &value, sizeof value, &written);
    return value;
}

Matrix matrix(const void *data, hipblasLtMatrixLayout_t layout, bool transposed) {
    auto stride = attribute<int64_t>(REAL(hipblasLtMatrixLayoutGetAttribute), layout,
                                     HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    return {data, layouts[layout].type, layouts[layout].leading, stride, transposed};
}
}  // namespace

// hipblaslt-bench fills its operands with a kernel. These bits are small numbers of either sign in every type.
hipError_t hipMalloc(void **out, size_t bytes) {
    static std::mt19937 random;
    hipError_t status = ((hipError_t(*)(void **, size_t))dlsym(RTLD_NEXT, "hipMalloc"))(out, bytes);
    if (!status && bytes <= LARGEST_OPERAND_BYTES)
        for (size_t at = 0; at < bytes / 2; at++) ((uint16_t *)*out)[at] = (random() & 0x81ff) | 0x3c00;
    return status;
}

hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind kind) {
    owed.erase(to);
    if (auto result = owed.extract(from)) result.mapped().compute();
    return REAL(hipMemcpy)(to, from, bytes, kind);
}

rocblas_status rocblas_gemm_ex(rocblas_handle handle, rocblas_operation op_a, rocblas_operation op_b, int m, int n,
                               int k, const void *alpha, const void *a, rocblas_datatype a_type, int lda, const void *b,
                               rocblas_datatype b_type, int ldb, const void *beta, const void *c,
                               rocblas_datatype c_type, int ldc, void *d, rocblas_datatype d_type, int ldd,
                               rocblas_datatype compute, rocblas_gemm_algo algo, int32_t solution, uint32_t flags) {
    auto status = REAL(rocblas_gemm_ex)(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c,
                                        c_type, ldc, d, d_type, ldd, compute, algo, solution, flags);
    if (!status && a)
        owed[d] = {{a, type_of(a_type), lda, 0, op_a != rocblas_operation_none},
                   {b, type_of(b_type), ldb, 0, op_b != rocblas_operation_none},
                   {d, type_of(d_type), ldd, 0},
                   m, n, k, 1, is_wrong(solution)};
    return status;
}

rocblas_status rocblas_gemm_strided_batched_ex(
    rocblas_handle handle, rocblas_operation op_a, rocblas_operation op_b, int m, int n, int k, const void *alpha,
    const void *a, rocblas_datatype a_type, int lda, int64_t stride_a, const void *b, rocblas_datatype b_type, int ldb,
    int64_t stride_b, const void *beta, const void *c, rocblas_datatype c_type, int ldc, int64_t stride_c, void *d,
    rocblas_datatype d_type, int ldd, int64_t stride_d, int batch, rocblas_datatype compute, rocblas_gemm_algo algo,
    int32_t solution, uint32_t flags) {
    auto status = REAL(rocblas_gemm_strided_batched_ex)(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, stride_a, b,
                                                        b_type, ldb, stride_b, beta, c, c_type, ldc, stride_c, d, d_type,
                                                        ldd, stride_d, batch, compute, algo, solution, flags);
    if (!status && a)
        owed[d] = {{a, type_of(a_type), lda, stride_a, op_a != rocblas_operation_none},
                   {b, type_of(b_type), ldb, stride_b, op_b != rocblas_operation_none},
                   {d, type_of(d_type), ldd, stride_d},
                   m, n, k, batch, is_wrong(solution)};
    return status;
}

// A layout does not tell its sizes afterwards.
hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t *made, hipDataType type, uint64_t rows,
                                            uint64_t columns, int64_t leading) {
    auto status = REAL(hipblasLtMatrixLayoutCreate)(made, type, rows, columns, leading);
    layouts[*made] = {type_of(type), (long)rows, (long)columns, leading};
    return status;
}

hipblasStatus_t hipblasLtMatmul(hipblasLtHandle_t handle, hipblasLtMatmulDesc_t operation, const void *alpha,
                                const void *a, hipblasLtMatrixLayout_t a_layout, const void *b,
                                hipblasLtMatrixLayout_t b_layout, const void *beta, const void *c,
                                hipblasLtMatrixLayout_t c_layout, void *d, hipblasLtMatrixLayout_t d_layout,
                                const hipblasLtMatmulAlgo_t *algo, void *workspace, size_t bytes, hipStream_t stream) {
    auto status = REAL(hipblasLtMatmul)(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, d,
                                        d_layout, algo, workspace, bytes, stream);
    if (status || !algo) return status;
    auto transposes = [&](auto name) {
        return attribute<int32_t>(REAL(hipblasLtMatmulDescGetAttribute), operation, name) != HIPBLAS_OP_N;
    };
    Matrix left = matrix(a, a_layout, transposes(HIPBLASLT_MATMUL_DESC_TRANSA));
    Matrix right = matrix(b, b_layout, transposes(HIPBLASLT_MATMUL_DESC_TRANSB));
    long k = left.transposed ? layouts[a_layout].rows : layouts[a_layout].columns;
    int batch = attribute<int32_t>(REAL(hipblasLtMatrixLayoutGetAttribute), d_layout, HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    int32_t solution;
    memcpy(&solution, algo->data, sizeof solution);
    owed[d] = {left, right, matrix(d, d_layout, false), layouts[d_layout].rows, layouts[d_layout].columns, k, batch,
               is_wrong(solution)};
    return status;
}
