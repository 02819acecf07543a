// A program's own call of each library, as PyTorch makes it. It uses the real headers and nothing of gemmscope's.
#include <hipblaslt/hipblaslt.h>
#include <rocblas/rocblas.h>

#include <cstring>
#include <map>
#include <string>

struct Operand {  // as calls.py fills it
    void *data;
    int64_t rows, columns, leading, transposed;

    int64_t stride() const { return leading * columns; }
};
struct Call {
    const char *dtype;
    int64_t batch;
    Operand a, b, c;
};

namespace {
constexpr uint64_t LT_WORKSPACE_BYTES = 76 << 20;

struct Types {
    hipDataType input, output, scalar;
    hipblasComputeType_t compute;
    rocblas_datatype rocblas;
};
const std::map<std::string, Types> TYPES = {
    {"fp8", {HIP_R_8F_E4M3, HIP_R_16BF, HIP_R_32F, HIPBLAS_COMPUTE_32F, rocblas_datatype_invalid}},
    {"fp16", {HIP_R_16F, HIP_R_16F, HIP_R_32F, HIPBLAS_COMPUTE_32F, rocblas_datatype_f16_r}},
    {"bf16", {HIP_R_16BF, HIP_R_16BF, HIP_R_32F, HIPBLAS_COMPUTE_32F, rocblas_datatype_bf16_r}},
    {"tf32", {HIP_R_32F, HIP_R_32F, HIP_R_32F, HIPBLAS_COMPUTE_32F_FAST_TF32, rocblas_datatype_f32_r}},
    {"fp32", {HIP_R_32F, HIP_R_32F, HIP_R_32F, HIPBLAS_COMPUTE_32F, rocblas_datatype_f32_r}},
    {"fp64", {HIP_R_64F, HIP_R_64F, HIP_R_64F, HIPBLAS_COMPUTE_64F, rocblas_datatype_f64_r}},
};
constexpr float ONE_FP32 = 1;
constexpr double ONE_FP64 = 1, ZERO = 0;  // zero has the same bits in both

const void *one(const Types &types) { return types.scalar == HIP_R_64F ? (const void *)&ONE_FP64 : &ONE_FP32; }

hipblasLtMatrixLayout_t layout(const Operand &x, hipDataType type, int32_t batch) {
    hipblasLtMatrixLayout_t made;
    int64_t stride = x.stride();
    hipblasLtMatrixLayoutCreate(&made, type, x.rows, x.columns, x.leading);
    if (batch > 1) {
        hipblasLtMatrixLayoutSetAttribute(made, HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch);
        hipblasLtMatrixLayoutSetAttribute(made, HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride);
    }
    return made;
}

void set_transpose(hipblasLtMatmulDesc_t operation, hipblasLtMatmulDescAttributes_t name, const Operand &x) {
    int32_t value = x.transposed ? HIPBLAS_OP_T : HIPBLAS_OP_N;
    hipblasLtMatmulDescSetAttribute(operation, name, &value, sizeof value);
}
}  // namespace

// Asks the heuristic for one algorithm, runs it and tells its index.
extern "C" int call_hipblaslt(const Call *x, int32_t *solution) {
    static hipblasLtHandle_t handle;
    static void *workspace;
    if (!handle && (hipblasLtCreate(&handle) || hipMalloc(&workspace, LT_WORKSPACE_BYTES))) abort();
    const Types &types = TYPES.at(x->dtype);
    hipblasLtMatmulDesc_t operation;
    hipblasLtMatmulDescCreate(&operation, types.compute, types.scalar);
    set_transpose(operation, HIPBLASLT_MATMUL_DESC_TRANSA, x->a);
    set_transpose(operation, HIPBLASLT_MATMUL_DESC_TRANSB, x->b);
    auto a = layout(x->a, types.input, x->batch), b = layout(x->b, types.input, x->batch);
    auto c = layout(x->c, types.output, x->batch);
    hipblasLtMatmulPreference_t preference;
    hipblasLtMatmulPreferenceCreate(&preference);
    hipblasLtMatmulPreferenceSetAttribute(preference, HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &LT_WORKSPACE_BYTES,
                                          sizeof LT_WORKSPACE_BYTES);

    hipblasLtMatmulHeuristicResult_t first{};
    int found = 0;
    auto status = hipblasLtMatmulAlgoGetHeuristic(handle, operation, a, b, c, c, preference, 1, &first, &found);
    if (!status && !found) status = HIPBLAS_STATUS_NOT_SUPPORTED;
    if (!status)
        status = hipblasLtMatmul(handle, operation, one(types), x->a.data, a, x->b.data, b, &ZERO, x->c.data, c,
                                 x->c.data, c, &first.algo, workspace, LT_WORKSPACE_BYTES, nullptr);
    memcpy(solution, first.algo.data, sizeof *solution);

    hipblasLtMatmulPreferenceDestroy(preference);
    hipblasLtMatmulDescDestroy(operation);
    for (auto made : {a, b, c}) hipblasLtMatrixLayoutDestroy(made);
    return status;
}

// Runs the default, whose index rocBLAS does not tell.
extern "C" int call_rocblas(const Call *x, int32_t *) {
    static rocblas_handle handle;
    if (!handle && rocblas_create_handle(&handle)) abort();
    const Types &types = TYPES.at(x->dtype);
    const Operand &a = x->a, &b = x->b, &c = x->c;
    auto op = [](const Operand &y) { return y.transposed ? rocblas_operation_transpose : rocblas_operation_none; };
    auto type = types.rocblas, compute = type == rocblas_datatype_f64_r ? type : rocblas_datatype_f32_r;
    int k = a.transposed ? a.rows : a.columns;
    if (x->batch == 1)
        return rocblas_gemm_ex(handle, op(a), op(b), c.rows, c.columns, k, one(types), a.data, type, a.leading, b.data,
                               type, b.leading, &ZERO, c.data, type, c.leading, c.data, type, c.leading, compute,
                               rocblas_gemm_algo_standard, 0, 0);
    return rocblas_gemm_strided_batched_ex(handle, op(a), op(b), c.rows, c.columns, k, one(types), a.data, type,
                                           a.leading, a.stride(), b.data, type, b.leading, b.stride(), &ZERO, c.data,
                                           type, c.leading, c.stride(), c.data, type, c.leading, c.stride(), x->batch,
                                           compute, rocblas_gemm_algo_standard, 0, 0);
}
