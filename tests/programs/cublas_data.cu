// A BF16 GEMM through cuBLAS, on constant or on random data.
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <cstring>

constexpr int SIZE = 8192, COUNT = SIZE * SIZE;

__global__ void fill(__nv_bfloat16* values, bool random) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, hash = at * 2654435761u;
    hash = (hash ^ hash >> 15) * 2246822519u;
    values[at] = random ? (hash ^ hash >> 13) / 2147483648.f - 1 : 1.f;
}

int main(int count, char** arguments) {
    __nv_bfloat16* matrices;
    cudaMalloc(&matrices, 3 * sizeof(__nv_bfloat16) * COUNT);
    fill<<<2 * COUNT / 256, 256>>>(matrices, count > 1 && !strcmp(arguments[1], "random"));
    cublasHandle_t handle;
    cublasCreate(&handle);
    float one = 1, zero = 0;
    for (int step = 0; step < 1300; step++)
        cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, SIZE, SIZE, SIZE, &one, matrices, CUDA_R_16BF, SIZE,
                     matrices + COUNT, CUDA_R_16BF, SIZE, &zero, matrices + 2 * COUNT, CUDA_R_16BF, SIZE,
                     CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    return cudaDeviceSynchronize() != cudaSuccess;
}
