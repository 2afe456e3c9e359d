/* A64FX's fp16 arithmetic on an x86 vector layer, in place of formats/sve_fp16.c.
 *
 * A multiply-add rounds once, and counts as zero any operand or exact result below 2^-14.
 * Conversions keep denormals.
 */
#include <math.h>

#include "narrow/format.h"

typedef _Float16 halves __attribute__((vector_size(4 * LANES), aligned(2)));
typedef _Float16 half_halves __attribute__((vector_size(2 * LANES)));
typedef int16_t words __attribute__((vector_size(4 * LANES)));
#define EACH(i, count) for (int i = 0; i < (count); i++)

/* x, with only its sign left where `judge` is denormal. */
INLINE halves flushed(halves x, halves judge) {
    return (halves)((words)x & ((((words)judge & 0x7C00) != 0) | INT16_MIN));
}

INLINE halves h_zero(void) { return (halves){0}; }
INLINE halves h_load(const operand *p) { return flushed(*(halves *)p, *(halves *)p); }

INLINE halves h_set(const operand *p) {
    const halves x = (halves)((words){0} + (int16_t)*p);
    return flushed(x, x);
}

#ifdef __AVX512FP16__ /* fast enough to train with */
INLINE halves h_accumulate(halves a, halves b, halves c) {
    const int toward_zero = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;
    return flushed(_mm512_fmadd_ph(a, b, c), _mm512_fmadd_round_ph(a, b, c, toward_zero));
}
#else
static halves h_accumulate(halves a, halves b, halves c) {
    EACH(i, 2 * LANES) {
        const double exact = (double)(float)a[i] * (float)b[i] + (float)c[i];
        /* Rounding to odd first keeps the second rounding true. */
        union { double x; uint64_t word; } odd = {exact};
        odd.word = (odd.word | (uint64_t)!!(odd.word & 0x1FFFFFFF) << 29) & ~0x1FFFFFFFull;
        c[i] = (float)(fabs(exact) < 0x1p-14 ? exact * 0 : odd.x);
    }
    return c;
}
#endif

INLINE void h_store_floats(operand *p, int64_t n, vec x) {
    const half_halves rounded = __builtin_convertvector(x, half_halves);
    memcpy(p, &rounded, n * sizeof *p);
}

INLINE void h_store_pairs(operand *p, vec even, vec odd) {
    EACH(i, LANES) ((_Float16 *)p)[2 * i] = even[i], ((_Float16 *)p)[2 * i + 1] = odd[i];
}

static vec every_other(halves x, int first) {
    vec floats = v_set(0);
    EACH(i, LANES) floats[i] = x[2 * i + first];
    return floats;
}

#define h_even(x) every_other(x, 0)
#define h_odd(x) every_other(x, 1)

static float v_largest(vec x) {
    float top = x[0];
    EACH(i, LANES) top = isnan(x[i]) || x[i] > top ? x[i] : top;
    return top;
}

INLINE vec v_power_of_two(vec x) {
    typedef uint32_t exponents __attribute__((vector_size(sizeof x)));
    return (vec)((exponents)x & 0x7F800000);
}

#include "formats/scaled_fp16.h"
