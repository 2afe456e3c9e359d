#pragma once

#include <immintrin.h>

typedef __m512 vec;
typedef __m512i bits;
enum { LANES = 16, USUAL_LANES = 16, MAX_LANES = 16 };

INLINE __mmask16 first_lanes(int64_t n) { return (__mmask16)((1u << n) - 1); }

INLINE vec v_set(float x) { return _mm512_set1_ps(x); }
INLINE vec v_load(const float *p) { return _mm512_loadu_ps(p); }
INLINE void v_store(float *p, vec x) { _mm512_storeu_ps(p, x); }
INLINE vec v_load_first(const float *p, int64_t n) {
    return _mm512_maskz_loadu_ps(first_lanes(n), p);
}
INLINE void v_store_first(float *p, int64_t n, vec x) {
    _mm512_mask_storeu_ps(p, first_lanes(n), x);
}
INLINE vec v_add(vec a, vec b) { return _mm512_add_ps(a, b); }
INLINE vec v_sub(vec a, vec b) { return _mm512_sub_ps(a, b); }
INLINE vec v_mul(vec a, vec b) { return _mm512_mul_ps(a, b); }
INLINE vec v_div(vec a, vec b) { return _mm512_div_ps(a, b); }
INLINE vec v_sqrt(vec a) { return _mm512_sqrt_ps(a); }
INLINE vec v_fma(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec v_accumulate(float a, vec b, vec c) {
#ifdef __AVX512F__
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(v_set(a)), "v"(b));
#else /* the tests emulate the intrinsics on processors that lack them */
    c = v_fma(v_set(a), b, c);
#endif
    return c;
}
INLINE vec v_max(vec a, vec b) { return _mm512_max_ps(a, b); }
INLINE vec v_min(vec a, vec b) { return _mm512_min_ps(a, b); }
INLINE vec v_where_less(vec a, vec b, vec x, vec y) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), y, x);
}
INLINE vec v_to_exponent(vec x) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_castps_si512(x), 23));
}

INLINE bits b_set(uint32_t x) { return _mm512_set1_epi32((int)x); }
INLINE bits b_load(const uint32_t *p) { return _mm512_loadu_si512(p); }
INLINE bits b_add(bits a, bits b) { return _mm512_add_epi32(a, b); }
INLINE bits b_mul(bits a, bits b) { return _mm512_mullo_epi32(a, b); }
INLINE bits b_xor(bits a, bits b) { return _mm512_xor_si512(a, b); }
INLINE bits b_shift(bits a, int count) { return _mm512_srli_epi32(a, count); }
INLINE vec b_to_float(bits a) { return _mm512_cvtepi32_ps(a); }

enum { SQUARE = 16 };

INLINE void v_transpose(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
#pragma GCC unroll 4
    for (int quarter = 0; quarter < 16; quarter += 4) {
        /* Gathering every fourth row while loading saves the shuffles across 128-bit lanes. */
        vec rows[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            const float *row = from + i * from_stride + quarter;
            rows[i] = _mm512_castps128_ps512(_mm_loadu_ps(row));
            rows[i] = _mm512_insertf32x4(rows[i], _mm_loadu_ps(row + 4 * from_stride), 1);
            rows[i] = _mm512_insertf32x4(rows[i], _mm_loadu_ps(row + 8 * from_stride), 2);
            rows[i] = _mm512_insertf32x4(rows[i], _mm_loadu_ps(row + 12 * from_stride), 3);
        }
        vec a = _mm512_unpacklo_ps(rows[0], rows[2]), b = _mm512_unpacklo_ps(rows[1], rows[3]);
        vec c = _mm512_unpackhi_ps(rows[0], rows[2]), d = _mm512_unpackhi_ps(rows[1], rows[3]);
        v_store(to + (quarter + 0) * to_stride, _mm512_unpacklo_ps(a, b));
        v_store(to + (quarter + 1) * to_stride, _mm512_unpackhi_ps(a, b));
        v_store(to + (quarter + 2) * to_stride, _mm512_unpacklo_ps(c, d));
        v_store(to + (quarter + 3) * to_stride, _mm512_unpackhi_ps(c, d));
    }
}
