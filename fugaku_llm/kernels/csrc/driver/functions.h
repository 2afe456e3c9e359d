/* Elementary functions on vectors. All of them pass NaN on. */
#pragma once

#include "common.h"

#define COUNT_8(n) n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7
static const uint32_t LANE_NUMBERS[64] = {COUNT_8(0),  COUNT_8(8),  COUNT_8(16), COUNT_8(24),
                                          COUNT_8(32), COUNT_8(40), COUNT_8(48), COUNT_8(56)};

INLINE vec lane_numbers(void) { return b_to_float(b_load(LANE_NUMBERS)); }

/* x in the first n lanes, and `rest` in the others. */
INLINE vec first_or(vec x, int64_t n, float rest) {
    return n == LANES ? x : v_where_less(lane_numbers(), v_set((float)n), x, v_set(rest));
}

INLINE float sum_lanes(vec x) {
    float lanes[MAX_LANES], even = 0, odd = 0;
    v_store(lanes, x);
    for (int i = 0; i < LANES; i += 2) even += lanes[i], odd += lanes[i + 1];
    return even + odd;
}

/* exp(x) for x <= 89, within 2e-7. It is exactly 0 below -87.7, and infinite above 88.4. */
INLINE vec exp_bounded(vec x) {
    /* Adding this rounds to an integer, and leaves its exponent field in the low bits. */
    const vec shifter = v_set(0x1.8p23f + 127);
    x = v_max(v_set(-88), x);
    vec shifted = v_fma(x, v_set(1.44269504f), shifter);
    vec twos = v_sub(shifted, shifter);
    vec r = v_fma(twos, v_set(2.12194440e-4f), v_fma(twos, v_set(-0.693359375f), x));
    vec series = v_fma(r, v_set(0.00828929059f), v_set(0.0418978221f));
    series = v_fma(series, r, v_set(0.166676521f));
    series = v_fma(series, r, v_set(0.499991506f));
    series = v_fma(series, r, v_set(0.999999701f));
    return v_mul(v_fma(series, r, v_set(1)), v_to_exponent(shifted));
}

/* For a result that is rounded to an activation. Narrow ones need only 1e-4, in half the time. */
INLINE vec exp_activation(vec x) {
    if (!NARROW) return exp_bounded(x);
    const vec shifter = v_set(0x1.8p23f + 127);
    x = v_max(v_set(-88), x);
    vec shifted = v_fma(x, v_set(1.44269504f), shifter);
    vec r = v_fma(v_sub(shifted, shifter), v_set(-0.693147181f), x);
    vec series = v_fma(v_fma(r, v_set(0.165179759f), v_set(0.504130378f)), r, v_set(1.00019584f));
    return v_mul(v_fma(series, r, v_set(1)), v_to_exponent(shifted));
}

INLINE vec reciprocal(vec x) {
#if defined(FK_NARROW) && defined(__AVX512BF16__) && !defined(FK_SVE_FP16)
    return _mm512_rcp14_ps(x);
#else
    return v_div(v_set(1), x);
#endif
}

INLINE vec sigmoid_of_minus(vec minus) {
    return reciprocal(v_add(v_set(1), exp_activation(v_min(v_set(89), minus))));
}

INLINE vec sigmoid(vec x) { return sigmoid_of_minus(v_sub(v_set(0), x)); }

/* GELU's tanh form is x gate(x), where gate(x) = sigmoid(GELU_LINEAR x + GELU_CUBIC x^3). */
#define GELU_LINEAR 1.5957691216f
#define GELU_CUBIC 0.0713548163f

INLINE vec gelu_gate(vec x) {
    return sigmoid_of_minus(v_mul(x, v_fma(v_mul(x, x), v_set(-GELU_CUBIC), v_set(-GELU_LINEAR))));
}

INLINE vec gelu_slope(vec x, vec gate) {
    vec inner_slope = v_fma(v_mul(x, x), v_set(3 * GELU_CUBIC), v_set(GELU_LINEAR));
    return v_fma(v_mul(v_mul(x, gate), v_sub(v_set(1), gate)), inner_slope, gate);
}

/* x scaled where it survives, else 0. The hash is the one in dropout.py. */
INLINE vec drop(vec x, bits row_keys, bits columns, fk_dropout dropout) {
    bits hash = b_add(row_keys, b_mul(columns, b_set(0x9E3779B1)));
    hash = b_mul(b_xor(hash, b_shift(hash, 16)), b_set(0x7FEB352D));
    hash = b_mul(b_xor(hash, b_shift(hash, 15)), b_set(0x846CA68B));
    return v_where_less(b_to_float(b_shift(hash, 8)), v_set((float)dropout.threshold), v_set(0),
                        v_mul(x, v_set(dropout.scale)));
}
