/* The micro-kernel, on which GEMM and attention both run. */
#pragma once

#include "common.h"

/* c = a b + bias + addend, for at most TILE_ROWS x PANEL of c. bias and addend may be null.
 * Rows of b must be readable to a whole number of vectors. */
typedef struct {
    int64_t depth;
    const float *a;
    int64_t a_stride;
    bool a_transposed; /* a[i, p] is at p * a_stride + i, not at i * a_stride + p */
    const float *b;
    int64_t b_stride;
    float *c;
    int64_t c_stride;
    const float *bias, *addend;
    int64_t addend_stride;
} tile;

void multiply_tile(const tile *t, int64_t rows, int64_t columns);
