/* SVE at any vector length. v_set of a value in memory becomes LD1RW, so the tile needs no
 * indexed FMLA, which takes two micro-operations on A64FX. */
#pragma once

#include <arm_sve.h>

#include "arm_transpose.h"

typedef svfloat32_t vec;
typedef svuint32_t bits;
#define LANES ((int64_t)svcntw())
#define ALL svptrue_b32()
enum { USUAL_LANES = 16, MAX_LANES = 64 };

INLINE svbool_t first_lanes(int64_t n) { return svwhilelt_b32_s64(0, n); }

INLINE vec v_set(float x) { return svdup_f32(x); }
INLINE vec v_load(const float *p) { return svld1_f32(ALL, p); }
INLINE void v_store(float *p, vec x) { svst1_f32(ALL, p, x); }
INLINE vec v_load_first(const float *p, int64_t n) { return svld1_f32(first_lanes(n), p); }
INLINE void v_store_first(float *p, int64_t n, vec x) { svst1_f32(first_lanes(n), p, x); }
INLINE vec v_add(vec a, vec b) { return svadd_f32_x(ALL, a, b); }
INLINE vec v_sub(vec a, vec b) { return svsub_f32_x(ALL, a, b); }
INLINE vec v_mul(vec a, vec b) { return svmul_f32_x(ALL, a, b); }
INLINE vec v_div(vec a, vec b) { return svdiv_f32_x(ALL, a, b); }
INLINE vec v_sqrt(vec a) { return svsqrt_f32_x(ALL, a); }
INLINE vec v_fma(vec a, vec b, vec c) { return svmla_f32_m(ALL, c, a, b); }
INLINE vec v_accumulate(float a, vec b, vec c) {
    __asm__ volatile("fmla %0.s, %3/m, %1.s, %2.s" : "+w"(c) : "w"(v_set(a)), "w"(b), "Upl"(ALL));
    return c;
}
INLINE vec v_max(vec a, vec b) { return svmax_f32_x(ALL, a, b); }
INLINE vec v_min(vec a, vec b) { return svmin_f32_x(ALL, a, b); }
INLINE vec v_where_less(vec a, vec b, vec x, vec y) {
    return svsel_f32(svcmplt_f32(ALL, a, b), x, y);
}
INLINE vec v_to_exponent(vec x) {
    return svreinterpret_f32_u32(svlsl_n_u32_x(ALL, svreinterpret_u32_f32(x), 23));
}

INLINE bits b_set(uint32_t x) { return svdup_u32(x); }
INLINE bits b_load(const uint32_t *p) { return svld1_u32(ALL, p); }
INLINE bits b_add(bits a, bits b) { return svadd_u32_x(ALL, a, b); }
INLINE bits b_mul(bits a, bits b) { return svmul_u32_x(ALL, a, b); }
INLINE bits b_xor(bits a, bits b) { return sveor_u32_x(ALL, a, b); }
INLINE bits b_shift(bits a, int count) { return svlsr_n_u32_x(ALL, a, count); }
INLINE vec b_to_float(bits a) { return svcvt_f32_u32_x(ALL, a); }
