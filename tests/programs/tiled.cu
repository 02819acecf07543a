// One FP32 kernel in two builds: with -DPAD=0, its shared memory has bank conflicts, and with -DPAD=1 it has none.
#include <cuda_runtime.h>

constexpr int SIZE = 2048, TILE = 32;

__global__ void tiled(const float* a, const float* b, float* c) {
    __shared__ float left[TILE][TILE + PAD], right[TILE][TILE + PAD];
    int x = threadIdx.x, y = threadIdx.y;
    float sum = 0;
    for (int start = 0; start < SIZE; start += TILE) {
        left[y][x] = a[(blockIdx.y * TILE + y) * SIZE + start + x];
        right[x][y] = b[(start + y) * SIZE + blockIdx.x * TILE + x];
        __syncthreads();
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[x][k];
        __syncthreads();
    }
    c[(blockIdx.y * TILE + y) * SIZE + blockIdx.x * TILE + x] = sum;
}

int main() {
    float* matrices;
    cudaMalloc(&matrices, 3 * SIZE * SIZE * sizeof(float));
    cudaMemset(matrices, 0x3c, 3 * SIZE * SIZE * sizeof(float));
    for (int step = 0; step < 500; step++)
        tiled<<<dim3(SIZE / TILE, SIZE / TILE), dim3(TILE, TILE)>>>(
            matrices, matrices + SIZE * SIZE, matrices + 2 * SIZE * SIZE);
    return cudaDeviceSynchronize() != cudaSuccess;
}
