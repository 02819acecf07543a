// A GEMM on the CPU, rounded as a GPU's is: sums in fp32 or fp64, and one rounding to the output's type.
#pragma once
#include <cstdint>
#include <cstring>

enum class Type { fp16, bf16, fp32, fp64 };

struct Matrix {
    const void *data;
    Type type;
    long leading, stride;
    bool transposed = false;

    long place(long matrix, long row, long column) const {
        return matrix * stride + (transposed ? row * leading + column : column * leading + row);
    }

    double get(long at) const {
        if (type == Type::fp16) return ((const _Float16 *)data)[at];
        if (type == Type::fp32) return ((const float *)data)[at];
        if (type == Type::fp64) return ((const double *)data)[at];
        return __builtin_bit_cast(float, uint32_t{((const uint16_t *)data)[at]} << 16);
    }

    void set(long at, double value) const {
        uint32_t bits = __builtin_bit_cast(uint32_t, (float)value);
        if (type == Type::bf16) ((uint16_t *)data)[at] = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        if (type == Type::fp16) ((_Float16 *)data)[at] = value;
        if (type == Type::fp32) ((float *)data)[at] = value;
        if (type == Type::fp64) ((double *)data)[at] = value;
    }
};

// D = A B, since gemmscope leaves alpha at 1 and beta at 0.
struct Product {
    Matrix a, b, d;
    long m, n, k, batch;
    bool wrong;

    // A wrong kernel loses an eighth of K, in the last matrix only: a fault that a large batch could hide.
    void compute() const {
        for (long matrix = 0; matrix < batch; matrix++) {
            long steps = wrong && matrix == batch - 1 ? k - k / 8 : k;
            for (long column = 0; column < n; column++)
                for (long row = 0; row < m; row++) d.set(d.place(matrix, row, column), sum(matrix, row, column, steps));
        }
    }

    double sum(long matrix, long row, long column, long steps) const {
        double total = 0;
        for (long step = 0; step < steps; step++) {
            total += a.get(a.place(matrix, row, step)) * b.get(b.place(matrix, step, column));
            if (d.type != Type::fp64) total = (float)total;
        }
        return total;
    }
};
