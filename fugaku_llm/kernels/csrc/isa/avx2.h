#pragma once

#include <immintrin.h>

typedef __m256 vec;
typedef __m256i bits;
enum { LANES = 8, USUAL_LANES = 8, MAX_LANES = 8 };

INLINE __m256i first_lanes(int64_t n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

INLINE vec v_set(float x) { return _mm256_set1_ps(x); }
INLINE vec v_load(const float *p) { return _mm256_loadu_ps(p); }
INLINE void v_store(float *p, vec x) { _mm256_storeu_ps(p, x); }
INLINE vec v_load_first(const float *p, int64_t n) { return _mm256_maskload_ps(p, first_lanes(n)); }
INLINE void v_store_first(float *p, int64_t n, vec x) { _mm256_maskstore_ps(p, first_lanes(n), x); }
INLINE vec v_add(vec a, vec b) { return _mm256_add_ps(a, b); }
INLINE vec v_sub(vec a, vec b) { return _mm256_sub_ps(a, b); }
INLINE vec v_mul(vec a, vec b) { return _mm256_mul_ps(a, b); }
INLINE vec v_div(vec a, vec b) { return _mm256_div_ps(a, b); }
INLINE vec v_sqrt(vec a) { return _mm256_sqrt_ps(a); }
INLINE vec v_fma(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec v_accumulate(float a, vec b, vec c) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(v_set(a)), "x"(b));
    return c;
}
INLINE vec v_max(vec a, vec b) { return _mm256_max_ps(a, b); }
INLINE vec v_min(vec a, vec b) { return _mm256_min_ps(a, b); }
INLINE vec v_where_less(vec a, vec b, vec x, vec y) {
    return _mm256_blendv_ps(y, x, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}
INLINE vec v_to_exponent(vec x) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_castps_si256(x), 23));
}

INLINE bits b_set(uint32_t x) { return _mm256_set1_epi32((int)x); }
INLINE bits b_load(const uint32_t *p) { return _mm256_loadu_si256((const __m256i *)p); }
INLINE bits b_add(bits a, bits b) { return _mm256_add_epi32(a, b); }
INLINE bits b_mul(bits a, bits b) { return _mm256_mullo_epi32(a, b); }
INLINE bits b_xor(bits a, bits b) { return _mm256_xor_si256(a, b); }
INLINE bits b_shift(bits a, int count) { return _mm256_srli_epi32(a, count); }
INLINE vec b_to_float(bits a) { return _mm256_cvtepi32_ps(a); }

enum { SQUARE = 8 };

INLINE void v_transpose(const float *from, int64_t from_stride, float *to, int64_t to_stride) {
#pragma GCC unroll 2
    for (int half = 0; half < 8; half += 4) {
        /* Pairing row i with row i + 4 while loading saves the shuffles across 128-bit halves. */
        __m256 rows[4];
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            __m256 low = _mm256_castps128_ps256(_mm_loadu_ps(from + i * from_stride + half));
            __m128 high = _mm_loadu_ps(from + (i + 4) * from_stride + half);
            rows[i] = _mm256_insertf128_ps(low, high, 1);
        }
        __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpacklo_ps(rows[2], rows[3]);
        __m256 c = _mm256_unpackhi_ps(rows[0], rows[1]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
        _mm256_storeu_ps(to + (half + 0) * to_stride, _mm256_shuffle_ps(a, b, 0x44));
        _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(a, b, 0xEE));
        _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(c, d, 0x44));
        _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(c, d, 0xEE));
    }
}
