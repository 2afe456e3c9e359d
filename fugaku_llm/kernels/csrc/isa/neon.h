#pragma once

#include <arm_neon.h>

#include "arm_transpose.h"

typedef float32x4_t vec;
typedef uint32x4_t bits;
enum { LANES = 4, USUAL_LANES = 4, MAX_LANES = 4 };

INLINE vec v_set(float x) { return vdupq_n_f32(x); }
INLINE vec v_load(const float *p) { return vld1q_f32(p); }
INLINE void v_store(float *p, vec x) { vst1q_f32(p, x); }
INLINE vec v_load_first(const float *p, int64_t n) {
    return (vec){n > 0 ? p[0] : 0, n > 1 ? p[1] : 0, n > 2 ? p[2] : 0, 0};
}
INLINE void v_store_first(float *p, int64_t n, vec x) {
    for (int i = 0; i < n; i++) p[i] = x[i];
}
INLINE vec v_add(vec a, vec b) { return vaddq_f32(a, b); }
INLINE vec v_sub(vec a, vec b) { return vsubq_f32(a, b); }
INLINE vec v_mul(vec a, vec b) { return vmulq_f32(a, b); }
INLINE vec v_div(vec a, vec b) { return vdivq_f32(a, b); }
INLINE vec v_sqrt(vec a) { return vsqrtq_f32(a); }
INLINE vec v_fma(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec v_accumulate(float a, vec b, vec c) {
    __asm__ volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(c) : "w"(a), "w"(b));
    return c;
}
INLINE vec v_max(vec a, vec b) { return vmaxq_f32(a, b); }
INLINE vec v_min(vec a, vec b) { return vminq_f32(a, b); }
INLINE vec v_where_less(vec a, vec b, vec x, vec y) { return vbslq_f32(vcltq_f32(a, b), x, y); }
INLINE vec v_to_exponent(vec x) {
    return vreinterpretq_f32_u32(vshlq_n_u32(vreinterpretq_u32_f32(x), 23));
}

INLINE bits b_set(uint32_t x) { return vdupq_n_u32(x); }
INLINE bits b_load(const uint32_t *p) { return vld1q_u32(p); }
INLINE bits b_add(bits a, bits b) { return vaddq_u32(a, b); }
INLINE bits b_mul(bits a, bits b) { return vmulq_u32(a, b); }
INLINE bits b_xor(bits a, bits b) { return veorq_u32(a, b); }
INLINE bits b_shift(bits a, int count) { return a >> count; }
INLINE vec b_to_float(bits a) { return vcvtq_f32_u32(a); }
