#include "driver/tile.h"

static float widened(operand x) { return (word){.bits = (uint32_t)x << 16}.value; }

void multiply_packed(const tile *t, int64_t rows, int64_t columns) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            float sum = t->bias ? t->bias[j] : 0;
            for (int64_t p = 0; p < t->depth; p++)
                sum += widened(t->packed_a[t->a_transposed ? p * t->a_stride + i
                                                           : i * t->a_stride + p]) *
                       widened(t->packed_b[p * t->b_stride + j]);
            if (t->addend) sum += t->addend[i * t->addend_stride + j];
            t->c[i * t->c_stride + j] = sum;
        }
}
