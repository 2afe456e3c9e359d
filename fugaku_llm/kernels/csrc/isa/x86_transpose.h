/* The transposition that AVX2 and AVX-512 share. */
#pragma once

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
