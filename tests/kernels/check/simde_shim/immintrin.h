/* Stands in for <immintrin.h>, so that the AVX-512 source runs on any processor, through SIMDe. */
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

typedef simde__mmask16 __mmask16;

/* Not every release of SIMDe has these. */
#undef _mm512_maskz_loadu_ps
static inline __m512 _mm512_maskz_loadu_ps(__mmask16 mask, const float *p) {
    float lanes[16];
    for (int i = 0; i < 16; i++) lanes[i] = mask >> i & 1 ? p[i] : 0;
    return _mm512_loadu_ps(lanes);
}

#undef _mm512_mask_storeu_ps
static inline void _mm512_mask_storeu_ps(float *p, __mmask16 mask, __m512 x) {
    float lanes[16];
    _mm512_storeu_ps(lanes, x);
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) p[i] = lanes[i];
}

#undef _mm512_cvtepi32_ps
static inline __m512 _mm512_cvtepi32_ps(__m512i x) {
    int32_t integers[16];
    float lanes[16];
    _mm512_storeu_si512(integers, x);
    for (int i = 0; i < 16; i++) lanes[i] = (float)integers[i];
    return _mm512_loadu_ps(lanes);
}
