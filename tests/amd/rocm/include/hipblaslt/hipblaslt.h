// As much of hipBLASLt's interface as the stand-in needs where ROCm's header is absent.
#include <cstddef>
#include <cstdint>

using hipblasLtHandle_t = void *;
using hipblasLtMatmulDesc_t = void *;
using hipblasLtMatmulPreference_t = void *;
using hipblasLtMatrixLayout_t = void *;
using hipStream_t = void *;
enum hipblasStatus_t { HIPBLAS_STATUS_SUCCESS, HIPBLAS_STATUS_INVALID_VALUE = 3, HIPBLAS_STATUS_NOT_SUPPORTED = 7 };
enum hipblasOperation_t { HIPBLAS_OP_N = 111, HIPBLAS_OP_T };
enum hipblasComputeType_t : int { HIPBLAS_COMPUTE_32F = 2 };
enum hipDataType : int { HIP_R_32F };
enum hipblasLtMatmulPreferenceAttributes_t { HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1 };
enum hipblasLtMatmulDescAttributes_t { HIPBLASLT_MATMUL_DESC_TRANSA, HIPBLASLT_MATMUL_DESC_TRANSB };
enum hipblasLtMatrixLayoutAttribute_t { HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT, HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET };
typedef struct _hipblasLtMatmulAlgo_t { uint8_t data[16]; size_t max_workspace_bytes; } hipblasLtMatmulAlgo_t;
struct hipblasLtMatmulHeuristicResult_t { hipblasLtMatmulAlgo_t algo; size_t workspaceSize; hipblasStatus_t state; int rest[5]; };
