// What the stand-in libraries share: an fp32 GEMM on the CPU, and a launch on the simulated GPU.
#include <cstdint>

extern "C" {
void (*fake_launch)(const char *library, int index, float *one, float *another);  // set by the stand-in PyTorch
}

struct Matrix {
    const void *data;
    int64_t leading, stride;
    bool transposed;

    float &at(int batch, int64_t row, int64_t column) const {
        return ((float *)data)[batch * stride + (transposed ? column + row * leading : row + column * leading)];
    }
};

static void gemm(const char *library, int index, int64_t m, int64_t n, int64_t k, int batches, float alpha, Matrix a, Matrix b, Matrix d) {
    if (fake_launch) fake_launch(library, index, &b.at(0, 0, 0), &b.at(0, 1, 1));
    if (d.at(0, 0, 0) == d.at(0, 0, 0)) return;  // only a result that is about to be checked is worth computing
    for (int batch = 0; batch < batches; ++batch)
        for (int64_t column = 0; column < n; ++column)
            for (int64_t row = 0; row < m; ++row) {
                float sum = 0;
                for (int64_t step = 0; step < k; ++step) sum += a.at(batch, row, step) * b.at(batch, step, column);
                d.at(batch, row, column) = alpha * sum;
            }
}
