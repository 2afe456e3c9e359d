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

/* What the bfloat16 formats use, after Intel's manual. */
typedef simde__mmask32 __mmask32;

#define MASKED_LOAD(type, lanes)                                                                   \
    static inline type load_##lanes##_words(uint32_t mask, const void *p) {                        \
        union { uint16_t words[lanes]; type all; } x = {{0}};                                      \
        for (int i = 0; i < lanes; i++)                                                            \
            if (mask >> i & 1) x.words[i] = ((const uint16_t *)p)[i];                              \
        return x.all;                                                                              \
    }
MASKED_LOAD(__m256i, 16)
MASKED_LOAD(__m512i, 32)

typedef union { uint16_t words[16]; __m256i all; } sixteen_words;
typedef union { uint32_t words[16]; float floats[16]; __m512i all; __m512 x; } sixteen_lanes;

static inline void store_16_words(void *p, uint32_t mask, __m256i x) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1) ((uint16_t *)p)[i] = (sixteen_words){.all = x}.words[i];
}

static inline __m512i widen_words(__m256i x) {
    sixteen_lanes wide;
    for (int i = 0; i < 16; i++) wide.words[i] = (sixteen_words){.all = x}.words[i];
    return wide.all;
}

static inline __m256i round_to_bfloat(__m512 x) {
    sixteen_words rounded;
    for (int i = 0; i < 16; i++) {
        const uint32_t word = (sixteen_lanes){.x = x}.words[i], size = word & 0x7FFFFFFF;
        rounded.words[i] = size > 0x7F800000 ? word >> 16 | 0x40
                           : size < 0x800000 ? word >> 16 & 0x8000
                                             : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
    }
    return rounded.all;
}

static inline __m512i round_two_to_bfloat(__m512 high, __m512 low) {
    typedef union { __m256i halves[2]; __m512i all; } both;
    return (both){{round_to_bfloat(low), round_to_bfloat(high)}}.all;
}

/* The odd pair comes first. Products of bfloat16 are exact, so each sum is rounded once. */
static inline __m512 model_of_vdpbf16ps(__m512 sum, __m512i a, __m512i b) {
    sixteen_lanes total = {.x = sum}, left = {.all = a}, right = {.all = b}, x, y;
    for (int shift = 0; shift <= 16; shift += 16)
        for (int i = 0; i < 16; i++) {
            x.words[i] = left.words[i] << shift & 0xFFFF0000;
            y.words[i] = right.words[i] << shift & 0xFFFF0000;
            total.floats[i] += x.floats[i] * y.floats[i];
        }
    return total.x;
}

static inline void store_aligned(void *p, __m512i x) {
    if ((uintptr_t)p % 64) __builtin_trap();
    _mm512_storeu_si512(p, x);
}

#undef _mm256_maskz_loadu_epi16
#undef _mm512_maskz_loadu_epi16
#undef _mm256_mask_storeu_epi16
#undef _mm512_cvtepu16_epi32
#undef _mm512_stream_si512
#define _mm256_maskz_loadu_epi16 load_16_words
#define _mm512_maskz_loadu_epi16 load_32_words
#define _mm256_mask_storeu_epi16 store_16_words
#define _mm512_cvtepu16_epi32 widen_words
#define _mm512_cvtneps_pbh round_to_bfloat
#define _mm512_cvtne2ps_pbh round_two_to_bfloat
#define _mm512_stream_si512 store_aligned
