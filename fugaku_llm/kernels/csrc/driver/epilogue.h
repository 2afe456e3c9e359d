/* The activations that follow a product, on rows that are still in L1. kernels.h defines them. */
#pragma once

#include "functions.h"

INLINE fk_activation *result(const fk_product *g) { return g->c; }

INLINE void gelu_forward(const fk_product *g, int64_t offset, int64_t width) {
    fk_activation *c = result(g) + offset, *activated = g->activated + offset;
    FOR_VECTORS(width, {
        vec x = load(c + at, n);
        store(activated + at, n, v_mul(x, gelu_gate(x)));
    });
}

INLINE void gelu_backward(const fk_product *g, int64_t offset, int64_t width) {
    const fk_activation *preactivation = g->preactivation + offset;
    fk_activation *c = result(g) + offset, *activated = g->activated + offset;
    FOR_VECTORS(width, {
        vec x = load(preactivation + at, n), gate = gelu_gate(x);
        store(activated + at, n, v_mul(x, gate));
        store(c + at, n, v_mul(load(c + at, n), gelu_slope(x, gate)));
    });
}

INLINE void swiglu_forward(const fk_product *g, int64_t offset, int64_t width) {
    const fk_activation *gate = g->gate + offset, *up = result(g) + offset;
    fk_activation *activated = g->activated + offset;
    FOR_VECTORS(width, {
        vec x = load(gate + at, n);
        store(activated + at, n, v_mul(v_mul(x, sigmoid(x)), load(up + at, n)));
    });
}

INLINE void swiglu_backward(const fk_product *g, int64_t offset, int64_t width) {
    const fk_activation *gate = g->gate + offset, *preactivation = g->preactivation + offset;
    fk_activation *c = result(g) + offset, *activated = g->activated + offset;
    fk_activation *grad_gate = g->grad_gate + offset;
    FOR_VECTORS(width, {
        vec x = load(gate + at, n), up = load(preactivation + at, n), grad = load(c + at, n);
        vec open = sigmoid(x), silu = v_mul(x, open);
        vec slope = v_fma(silu, v_sub(v_set(1), open), open);
        store(activated + at, n, v_mul(silu, up));
        store(grad_gate + at, n, v_mul(v_mul(grad, up), slope));
        store(c + at, n, v_mul(grad, silu));
    });
}

static inline void activate(const fk_product *g, int64_t row, int64_t rows, range columns) {
    int64_t width = length(columns);
    if (NARROW && width == g->c_stride) width *= rows, rows = 1;
    for (int64_t i = row; i < row + rows; i++) {
        int64_t offset = i * g->c_stride + columns.begin;
        if (g->gate && g->preactivation) swiglu_backward(g, offset, width);
        else if (g->gate) swiglu_forward(g, offset, width);
        else if (g->preactivation) gelu_backward(g, offset, width);
        else gelu_forward(g, offset, width);
    }
}
