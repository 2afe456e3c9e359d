/* bfloat16 in memory, to and from vectors of floats. Storing rounds to nearest-even.
 *
 *   v_load_bfloat(p, n), v_store_bfloat(p, n, x)   the first n <= LANES; other lanes load as zero
 */
#pragma once

#include <string.h>

#include "vector.h"

#if defined(FK_AVX512_BF16) || defined(FK_AMX_BF16)

INLINE vec v_load_bfloat(const uint16_t *p, int64_t n) {
    __m256i x = n == LANES ? _mm256_loadu_si256((const __m256i *)p)
                           : _mm256_maskz_loadu_epi16(first_lanes(n), p);
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(x), 16));
}

INLINE void v_store_bfloat(uint16_t *p, int64_t n, vec x) {
    __m256i rounded = (__m256i)_mm512_cvtneps_pbh(x);
    if (n == LANES) _mm256_storeu_si256((__m256i *)p, rounded);
    else _mm256_mask_storeu_epi16(p, first_lanes(n), rounded);
}

#elif defined(FK_SVE)

INLINE vec v_load_bfloat(const uint16_t *p, int64_t n) {
    return svreinterpret_f32(svlsl_x(ALL, svld1uh_u32(first_lanes(n), p), 16));
}

INLINE void v_store_bfloat(uint16_t *p, int64_t n, vec x) {
#ifdef FK_SVE_BF16
    bits rounded = svreinterpret_u32(svcvt_bf16_f32_x(ALL, x));
#else
    /* Rounding by addition would carry some NaNs over into zero. */
    bits word = svreinterpret_u32(x), odd = svand_x(ALL, svlsr_x(ALL, word, 16), 1);
    bits rounded = svlsr_x(ALL, svadd_x(ALL, svadd_x(ALL, word, odd), 0x7FFF), 16);
    rounded = svsel(svcmpuo(ALL, x, x), b_set(0x7FC0), rounded);
#endif
    svst1h(first_lanes(n), p, rounded);
}

#elif defined(FK_NEON_BF16)

INLINE vec v_load_bfloat(const uint16_t *p, int64_t n) {
    uint16x4_t x = {0};
    memcpy(&x, p, n * sizeof *p);
    return vreinterpretq_f32_u32(vshll_n_u16(x, 16));
}

INLINE void v_store_bfloat(uint16_t *p, int64_t n, vec x) {
    bfloat16x4_t rounded = vcvt_bf16_f32(x);
    memcpy(p, &rounded, n * sizeof *p);
}

#else

INLINE vec v_load_bfloat(const uint16_t *p, int64_t n) {
    union { uint32_t words[MAX_LANES]; float floats[MAX_LANES]; } lanes = {{0}};
    for (int64_t i = 0; i < n; i++) lanes.words[i] = (uint32_t)p[i] << 16;
    return v_load(lanes.floats);
}

INLINE void v_store_bfloat(uint16_t *p, int64_t n, vec x) {
    union { uint32_t words[MAX_LANES]; float floats[MAX_LANES]; } lanes;
    v_store(lanes.floats, x);
    for (int64_t i = 0; i < n; i++) {
        uint32_t word = lanes.words[i], rounded = (word + 0x7FFF + (word >> 16 & 1)) >> 16;
        p[i] = lanes.floats[i] != lanes.floats[i] ? 0x7FC0 : rounded;
    }
}

#endif
