/* The packing that AVX512_BF16 and AMX share. Both multiply pairs: two neighbours in depth, as one
 * 32-bit word. A is [row][depth], and a panel of B is [depth / 2][PANEL][2].
 */
#pragma once

#include "../narrow/format.h"

/* n <= 32 neighbours in memory, as bfloat16. */
INLINE __m512i load_run(const char *p, int64_t n, const bool narrow) {
    if (narrow && n == 32) return _mm512_loadu_si512(p);
    if (narrow) return _mm512_maskz_loadu_epi16((__mmask32)((1ull << n) - 1), p);
    const float *floats = (const float *)p;
    vec high = n > LANES ? load(floats + LANES, n - LANES) : v_set(0);
    return (__m512i)_mm512_cvtne2ps_pbh(high, load(floats, min(n, LANES)));
}

/* n <= 32 elements from each of two runs, as two vectors of pairs. */
INLINE void load_pairs(const char *p, int64_t stride, int64_t runs, int64_t n, const bool narrow,
                       __m512i *low, __m512i *high) {
#define PAIRS(i) i, i + 32, i + 1, i + 33, i + 2, i + 34, i + 3, i + 35
    static const uint16_t ORDER[2][32] = {{PAIRS(0), PAIRS(4), PAIRS(8), PAIRS(12)},
                                          {PAIRS(16), PAIRS(20), PAIRS(24), PAIRS(28)}};
    __m512i even = runs > 0 ? load_run(p, n, narrow) : _mm512_setzero_si512();
    __m512i odd = runs > 1 ? load_run(p + stride, n, narrow) : _mm512_setzero_si512();
    *low = _mm512_permutex2var_epi16(even, _mm512_loadu_si512(ORDER[0]), odd);
    *high = _mm512_permutex2var_epi16(even, _mm512_loadu_si512(ORDER[1]), odd);
}

INLINE void transpose_words(__m512i x[16]) {
    __m512i y[16];
#pragma GCC unroll 8
    for (int i = 0; i < 16; i += 2) {
        y[i] = _mm512_unpacklo_epi32(x[i], x[i + 1]);
        y[i + 1] = _mm512_unpackhi_epi32(x[i], x[i + 1]);
    }
#pragma GCC unroll 8
    for (int n = 0; n < 8; n++) {
        const int i = n / 2 * 4, h = n % 2;
        x[i + 2 * h] = _mm512_unpacklo_epi64(y[i + h], y[i + h + 2]);
        x[i + 2 * h + 1] = _mm512_unpackhi_epi64(y[i + h], y[i + h + 2]);
    }
#pragma GCC unroll 8
    for (int n = 0; n < 8; n++) {
        const int i = n / 4 * 8 + n % 4;
        y[i] = _mm512_shuffle_i32x4(x[i], x[i + 4], 0x88);
        y[i + 4] = _mm512_shuffle_i32x4(x[i], x[i + 4], 0xDD);
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++) {
        x[i] = _mm512_shuffle_i32x4(y[i], y[i + 8], 0x88);
        x[i + 8] = _mm512_shuffle_i32x4(y[i], y[i + 8], 0xDD);
    }
}

INLINE int64_t clamp(int64_t count, int64_t most) { return max(0, min(count, most)); }

INLINE void copy_lines(const source s, operand *to, const bool narrow) {
    const int64_t stride = line_size(s.depth), size = element_bytes(narrow);
    for (int64_t i = 0; i < s.lines; i++, to += stride) {
        const char *from = s.data + i * s.stride;
        int64_t p = 0;
        for (; p + 32 <= s.depth; p += 32)
            _mm512_storeu_si512(to + p, load_run(from + p * size, 32, narrow));
        if (p < s.depth) _mm512_storeu_si512(to + p, load_run(from + p * size, s.depth - p, narrow));
    }
}

/* Up to 32 runs of up to 32 lines, as that many lines of A. */
INLINE void gather_square(const char *from, int64_t from_stride, int64_t runs, int64_t lines,
                          const bool narrow, operand *to, int64_t stride) {
    __m512i x[2][16];
#pragma GCC unroll 16
    for (int q = 0; q < 16; q++, from += 2 * from_stride)
        load_pairs(from, from_stride, runs - 2 * q, lines, narrow, &x[0][q], &x[1][q]);
#pragma GCC unroll 2
    for (int half = 0; half < 2; half++) {
        transpose_words(x[half]);
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++, to += stride)
            if (16 * half + i < lines) _mm512_storeu_si512(to, x[half][i]);
    }
}

INLINE void gather_lines(const source s, operand *to, const bool narrow) {
    const int64_t stride = line_size(s.depth);
    for (int64_t p = 0; p < s.depth; p += 32)
        for (int64_t i = 0; i < s.lines; i += 32) {
            const char *from = s.data + p * s.stride + i * element_bytes(narrow);
            const int64_t runs = min(32, s.depth - p), lines = min(32, s.lines - i);
            operand *corner = to + i * stride + p;
            if (runs == 32 && lines == 32) gather_square(from, s.stride, 32, 32, narrow, corner, stride);
            else gather_square(from, s.stride, runs, lines, narrow, corner, stride);
        }
}

void pack_a(source s, operand *to) {
    const int64_t stride = line_size(s.depth), missing = round_up(s.lines, TILE_ROWS) - s.lines;
    if (missing) memset(to + s.lines * stride, 0, missing * stride * sizeof *to);
    if (s.across) s.narrow ? gather_lines(s, to, true) : gather_lines(s, to, false);
    else s.narrow ? copy_lines(s, to, true) : copy_lines(s, to, false);
}

/* A new row starts on another page, where the hardware's prefetcher has yet to find it. */
enum { ROWS_AHEAD = 8 };

INLINE void interleave_rows(const source s, operand *to, const bool narrow) {
    const int64_t size = element_bytes(narrow), panel = panel_size(s.depth);
    const int64_t width = round_up(s.lines, PANEL);
    for (int64_t p = 0; p < round_up(s.depth, DEPTH_UNIT); p += 2, to += 2 * PANEL)
        for (int64_t j = 0; j < width; j += 32) {
            const char *from = s.data + p * s.stride + j * size;
            __m512i low, high;
            if (p + 2 <= s.depth && j + 32 <= s.lines) {
#pragma GCC unroll 4
                for (int at = 0; at < 64 * size; at += 64)
                    __builtin_prefetch(from + (ROWS_AHEAD + at / (32 * size)) * s.stride + at % (32 * size), 0, 2);
                load_pairs(from, s.stride, 2, 32, narrow, &low, &high);
            } else {
                load_pairs(from, s.stride, s.depth - p, clamp(s.lines - j, 32), narrow, &low, &high);
            }
            operand *pairs = to + j / PANEL * panel + j % PANEL * 2;
            _mm512_storeu_si512(pairs, low), _mm512_storeu_si512(pairs + 32, high);
        }
}

/* Up to 16 columns of B that are each a run of up to 32, as 16 rows of pairs. */
INLINE void turn_square(const char *from, int64_t stride, int64_t lines, int64_t n,
                        const bool narrow, operand *to) {
    __m512i x[16];
#pragma GCC unroll 16
    for (int j = 0; j < 16; j++, from += stride) {
        __builtin_prefetch(from + 16 * stride, 0, 2);
        if (!narrow) __builtin_prefetch(from + 16 * stride + 64, 0, 2);
        x[j] = j < lines ? load_run(from, n, narrow) : _mm512_setzero_si512();
    }
    transpose_words(x);
#pragma GCC unroll 16
    for (int q = 0; q < 16; q++) _mm512_storeu_si512(to + q * 2 * PANEL, x[q]);
}

INLINE void turn_columns(const source s, operand *to, const bool narrow) {
    for (int64_t j = 0; j < round_up(s.lines, PANEL); j += 16)
        for (int64_t p = 0; p < s.depth; p += 32) {
            const char *from = s.data + j * s.stride + p * element_bytes(narrow);
            operand *corner = to + j / PANEL * panel_size(s.depth) + p * PANEL + j % PANEL * 2;
            const int64_t lines = s.lines - j, n = min(32, s.depth - p);
            if (lines >= 16 && n == 32) turn_square(from, s.stride, 16, 32, narrow, corner);
            else turn_square(from, s.stride, lines, n, narrow, corner);
        }
}

void pack_b(source s, operand *to) {
    if (s.across) s.narrow ? interleave_rows(s, to, true) : interleave_rows(s, to, false);
    else s.narrow ? turn_columns(s, to, true) : turn_columns(s, to, false);
}
