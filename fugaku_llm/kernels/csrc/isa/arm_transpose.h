/* The transposition that NEON and SVE share, which keeps it free of the vector length. */
#pragma once

#include <arm_neon.h>

enum { SQUARE = 4 };

INLINE void v_transpose(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
    float32x4_t r0 = vld1q_f32(from), r1 = vld1q_f32(from + from_stride);
    float32x4_t r2 = vld1q_f32(from + 2 * from_stride), r3 = vld1q_f32(from + 3 * from_stride);
    float32x4_t a = vzip1q_f32(r0, r2), b = vzip1q_f32(r1, r3);
    float32x4_t c = vzip2q_f32(r0, r2), d = vzip2q_f32(r1, r3);
    vst1q_f32(to, vzip1q_f32(a, b));
    vst1q_f32(to + to_stride, vzip2q_f32(a, b));
    vst1q_f32(to + 2 * to_stride, vzip1q_f32(c, d));
    vst1q_f32(to + 3 * to_stride, vzip2q_f32(c, d));
}
