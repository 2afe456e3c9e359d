/* The compiler's generic vectors, for any processor. Multiply and add round separately here. */
#pragma once

#include <math.h>
#include <string.h>

typedef float vec __attribute__((vector_size(16)));
typedef uint32_t bits __attribute__((vector_size(16)));
enum { LANES = 4, USUAL_LANES = 4, MAX_LANES = 4, SQUARE = 4 };

INLINE vec v_set(float x) { return (vec){x, x, x, x}; }
INLINE vec v_load_first(const float *p, int64_t n) {
    vec x = {0};
    memcpy(&x, p, n * sizeof *p);
    return x;
}
INLINE void v_store_first(float *p, int64_t n, vec x) { memcpy(p, &x, n * sizeof *p); }
INLINE vec v_load(const float *p) { return v_load_first(p, LANES); }
INLINE void v_store(float *p, vec x) { v_store_first(p, LANES, x); }
INLINE vec v_add(vec a, vec b) { return a + b; }
INLINE vec v_sub(vec a, vec b) { return a - b; }
INLINE vec v_mul(vec a, vec b) { return a * b; }
INLINE vec v_div(vec a, vec b) { return a / b; }
INLINE vec v_sqrt(vec a) { return (vec){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])}; }
INLINE vec v_fma(vec a, vec b, vec c) { return a * b + c; }
INLINE vec v_accumulate(float a, vec b, vec c) { return a * b + c; }
INLINE vec v_where_less(vec a, vec b, vec x, vec y) {
    bits less = (bits)(a < b);
    return (vec)(((bits)x & less) | ((bits)y & ~less));
}
INLINE vec v_max(vec a, vec b) { return v_where_less(b, a, a, b); }
INLINE vec v_min(vec a, vec b) { return v_where_less(a, b, a, b); }
INLINE vec v_to_exponent(vec x) { return (vec)((bits)x << 23); }

INLINE bits b_set(uint32_t x) { return (bits){x, x, x, x}; }
INLINE bits b_load(const uint32_t *p) { return (bits){p[0], p[1], p[2], p[3]}; }
INLINE bits b_add(bits a, bits b) { return a + b; }
INLINE bits b_mul(bits a, bits b) { return a * b; }
INLINE bits b_xor(bits a, bits b) { return a ^ b; }
INLINE bits b_shift(bits a, int count) { return a >> count; }
INLINE vec b_to_float(bits a) { return (vec){a[0], a[1], a[2], a[3]}; }

INLINE void v_transpose(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    for (int i = 0; i < SQUARE; i++)
        for (int j = 0; j < SQUARE; j++) to[j * to_stride + i] = from[i * from_stride + j];
}
