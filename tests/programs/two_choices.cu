// Picks a cuBLASLt kernel for each of two shapes at start. The large shape's choice matters; the small one's does not.
#include <cublasLt.h>
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>

#define CHECK(call) if (int status = (call)) { std::printf("%s gave %d\n", #call, status); std::exit(1); }

static cublasLtHandle_t handle;
static void *a, *b, *c, *workspace;
static size_t workspace_bytes = 32 << 20;

struct Gemm {
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout;
    cublasLtMatmulHeuristicResult_t found[8];
    int count, chosen;

    Gemm(int size, bool last) {
        cublasLtMatmulPreference_t preference;
        cublasOperation_t transposed = CUBLAS_OP_T;
        CHECK(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
        CHECK(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
        CHECK(cublasLtMatrixLayoutCreate(&layout, CUDA_R_16BF, size, size, size));
        CHECK(cublasLtMatmulPreferenceCreate(&preference));
        CHECK(cublasLtMatmulPreferenceSetAttribute(
            preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_bytes, sizeof workspace_bytes));
        CHECK(cublasLtMatmulAlgoGetHeuristic(
            handle, operation, layout, layout, layout, layout, preference, 8, found, &count));
        chosen = last ? count - 1 : 0;
    }

    void run() {
        float one = 1, zero = 0;
        CHECK(cublasLtMatmul(handle, operation, &one, a, layout, b, layout, &zero, c, layout, c, layout,
                             &found[chosen].algo, workspace, workspace_bytes, 0));
    }
};

int main() {
    std::random_device chance;
    CHECK(cublasLtCreate(&handle));
    for (void** buffer : {&a, &b, &c, &workspace}) {
        CHECK(cudaMalloc(buffer, 8192 * 8192 * 2));
        CHECK(cudaMemset(*buffer, 0x3c, 8192 * 8192 * 2));
    }
    Gemm large(8192, chance() & 1), small(256, chance() & 1);
    auto steps = [&](int count) {
        for (int step = 0; step < count; step++) large.run(), small.run();
        CHECK(cudaDeviceSynchronize());
    };
    steps(10);
    auto start = std::chrono::steady_clock::now();
    steps(900);
    std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
    std::printf("a step took %.4f ms\n", took.count() / 900);
}
