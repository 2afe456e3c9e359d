/* The packing that AVX512_BF16 and AMX share. Both multiply pairs: two neighbours in depth, as one
 * 32-bit word. A panel of B is [depth / 2][PANEL][2]. A tile of A is [row][depth], or for AMX
 * [depth / 32][row][32].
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

#ifdef FK_AMX_BF16
INLINE int64_t row_stride(int64_t depth) { return (void)depth, 32; }
INLINE int64_t place(int64_t depth, int64_t i, int64_t p) {
    return i / TILE_ROWS * tile_size(depth) + i % TILE_ROWS * 32 + p * TILE_ROWS;
}
#else
INLINE int64_t row_stride(int64_t depth) { return line_size(depth); }
INLINE int64_t place(int64_t depth, int64_t i, int64_t p) { return i * line_size(depth) + p; }
#endif

/* Asks for a source in memory's order, a band of runs ahead of a packer that reads the band's runs
 * side by side. The hardware's prefetcher follows only one run in each page. */
typedef struct {
    errands list;
    cursor at;
    int64_t pace;
} scout;

INLINE void send_ahead(scout *ahead, source s, int64_t band, int64_t squares_in_band) {
    const errand all = source_errand(s);
    ahead->list.count = ahead->list.wishes = 0;
    add_errand(&ahead->list, all);
    ahead->at = begin_errands(&ahead->list), ahead->pace = 0;
    if (ahead->list.wishes * WISH_BYTES <= 128 << 10) return; /* attention's are in cache */
    ahead->pace = ceil_div(band * all.wishes_in_run, squares_in_band);
    for (int64_t left = band * all.wishes_in_run; left > 0; left--) grant(&ahead->at);
}

INLINE void move_on(scout *ahead) {
    cursor at = ahead->at;
    for (int64_t left = ahead->pace; left > 0; left--) grant(&at);
    ahead->at = at;
}

INLINE void copy_lines(const source s, operand *to, const bool narrow) {
    const int64_t step = place(s.depth, 0, 32), size = element_bytes(narrow);
    for (int64_t i = 0; i < s.lines; i++) {
        const char *from = s.data + i * s.stride;
        operand *run = to + place(s.depth, i, 0);
        int64_t p = 0;
        for (; p + 32 <= s.depth; p += 32, run += step)
            _mm512_storeu_si512(run, load_run(from + p * size, 32, narrow));
        if (p < s.depth) _mm512_storeu_si512(run, load_run(from + p * size, s.depth - p, narrow));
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
    const int64_t stride = row_stride(s.depth);
    scout ahead;
    send_ahead(&ahead, s, 32, ceil_div(s.lines, 32));
    for (int64_t p = 0; p < s.depth; p += 32)
        for (int64_t i = 0; i < s.lines; i += 32) {
            move_on(&ahead);
            const char *from = s.data + p * s.stride + i * element_bytes(narrow);
            const int64_t runs = min(32, s.depth - p), lines = min(32, s.lines - i);
            operand *corner = to + place(s.depth, i, p);
            if (runs == 32 && lines == 32)
                gather_square(from, s.stride, 32, 32, narrow, corner, stride);
            else
                gather_square(from, s.stride, runs, lines, narrow, corner, stride);
        }
}

void pack_a(source s, operand *to) {
    if (s.lines % TILE_ROWS)
        memset(to + s.lines / TILE_ROWS * tile_size(s.depth), 0, tile_size(s.depth) * sizeof *to);
    if (s.across) s.narrow ? gather_lines(s, to, true) : gather_lines(s, to, false);
    else s.narrow ? copy_lines(s, to, true) : copy_lines(s, to, false);
}

INLINE void interleave_rows(const source s, operand *to, const bool narrow) {
    const int64_t size = element_bytes(narrow), panel = panel_size(s.depth);
    const int64_t width = round_up(s.lines, PANEL);
    scout ahead;
    send_ahead(&ahead, s, 8, 4 * width / 32);
    for (int64_t p = 0; p < round_up(s.depth, DEPTH_UNIT); p += 2, to += 2 * PANEL)
        for (int64_t j = 0; j < width; j += 32) {
            move_on(&ahead);
            const char *from = s.data + p * s.stride + j * size;
            __m512i low, high;
            if (p + 2 <= s.depth && j + 32 <= s.lines) {
                load_pairs(from, s.stride, 2, 32, narrow, &low, &high);
            } else {
                const int64_t n = clamp(s.lines - j, 32);
                load_pairs(from, s.stride, s.depth - p, n, narrow, &low, &high);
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
    for (int j = 0; j < 16; j++, from += stride)
        x[j] = j < lines ? load_run(from, n, narrow) : _mm512_setzero_si512();
    transpose_words(x);
#pragma GCC unroll 16
    for (int q = 0; q < 16; q++) _mm512_storeu_si512(to + q * 2 * PANEL, x[q]);
}

INLINE void turn_columns(const source s, operand *to, const bool narrow) {
    scout ahead;
    send_ahead(&ahead, s, 16, ceil_div(s.depth, 32));
    for (int64_t j = 0; j < round_up(s.lines, PANEL); j += 16)
        for (int64_t p = 0; p < s.depth; p += 32) {
            move_on(&ahead);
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
