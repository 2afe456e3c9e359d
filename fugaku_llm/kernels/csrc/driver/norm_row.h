/* LayerNorm and RMSNorm of one row. `centred` is a constant at every call: RMSNorm is what is left
 * without the mean and the bias. */
#pragma once

#include <math.h>

#include "functions.h"

typedef struct {
    float mean, inverse_deviation;
} moments;

INLINE vec deviation(vec x, float mean, const bool centred) {
    return centred ? v_sub(x, v_set(mean)) : x;
}

INLINE moments measure_row(const float *x, int64_t width, float epsilon, const bool centred) {
    vec sum = v_set(0), squares = v_set(0);
    if (centred) FOR_VECTORS(width, sum = v_add(sum, load(x + at, n)));
    float mean = centred ? sum_lanes(sum) / width : 0;
    FOR_VECTORS(width, {
        vec term = first_or(deviation(load(x + at, n), mean, centred), n, 0);
        squares = v_fma(term, term, squares);
    });
    return (moments){mean, 1 / sqrtf(sum_lanes(squares) / width + epsilon)};
}

INLINE vec normalised(vec x, moments m, vec gain, vec shift, const bool centred) {
    vec unit = v_mul(deviation(x, m.mean, centred), v_set(m.inverse_deviation));
    return centred ? v_fma(unit, gain, shift) : v_mul(unit, gain);
}

/* Adds to `partial` the weight's gradient and, after it, any bias's. `addend` may be null. */
INLINE void differentiate_row(const float *x, int64_t width, moments m, const float *weight,
                              const fk_activation *grad_y, const float *addend, float *grad_x,
                              float *partial, const bool centred) {
    vec inverse = v_set(m.inverse_deviation), sum = v_set(0), projection = v_set(0);
    FOR_VECTORS(width, {
        vec unit = first_or(v_mul(deviation(load(x + at, n), m.mean, centred), inverse), n, 0);
        vec grad = load(grad_y + at, n), weighted = v_mul(grad, load(weight + at, n));
        if (addend) __builtin_prefetch(addend + at, 0, 2);
        sum = v_add(sum, weighted);
        projection = v_fma(weighted, unit, projection);
        store(partial + at, n, v_fma(grad, unit, load(partial + at, n)));
        if (centred) store(partial + width + at, n, v_add(grad, load(partial + width + at, n)));
    });
    vec offset = v_set(centred ? -sum_lanes(sum) / width : 0);
    vec slope = v_set(-sum_lanes(projection) / width);
    FOR_VECTORS(width, {
        vec unit = v_mul(deviation(load(x + at, n), m.mean, centred), inverse);
        vec grad = v_fma(load(grad_y + at, n), load(weight + at, n), v_fma(unit, slope, offset));
        grad = v_mul(grad, inverse);
        store(grad_x + at, n, addend ? v_add(grad, load(addend + at, n)) : grad);
    });
}
