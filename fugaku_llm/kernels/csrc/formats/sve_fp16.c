#include "../narrow/format.h"

typedef svfloat16_t halves;
#define ALL_HALVES svptrue_b8()

INLINE halves h_zero(void) { return svdup_f16(0); }
INLINE halves h_load(const operand *p) { return svld1_f16(ALL_HALVES, (const float16_t *)p); }
INLINE halves h_set(const operand *p) { return svdup_f16(*(const float16_t *)p); }

INLINE halves h_accumulate(halves a, halves b, halves c) {
    __asm__ volatile("fmla %0.h, %3/m, %1.h, %2.h" : "+w"(c) : "w"(a), "w"(b), "Upl"(ALL_HALVES));
    return c;
}

/* A conversion reads and writes the even half of each 32 bits. */
INLINE bits converted(vec x) { return svreinterpret_u32(svcvt_f16_f32_x(ALL, x)); }

INLINE void h_store_floats(operand *p, int64_t n, vec x) {
    svst1h(first_lanes(n), p, converted(x));
}

INLINE void h_store_pairs(operand *p, vec even, vec odd) {
    svst1(ALL_HALVES, p,
          svtrn1(svreinterpret_u16(converted(even)), svreinterpret_u16(converted(odd))));
}

INLINE vec h_even(halves x) { return svcvt_f32_f16_x(ALL, x); }
INLINE vec h_odd(halves x) { return h_even(svreinterpret_f16(b_shift(svreinterpret_u32(x), 16))); }

INLINE float v_largest(vec x) { return svmaxv(ALL, x); }

INLINE vec v_power_of_two(vec x) {
    return svreinterpret_f32(svand_x(ALL, svreinterpret_u32(x), 0x7F800000));
}

#include "scaled_fp16.h"
