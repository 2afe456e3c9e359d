/* fp16, for A64FX, which has no bfloat16 and sums fp16 products only in fp16.
 *
 * Packing scales each row of A to below 8 and each column of B to below 16, by powers of two. DRAIN
 * products then stay within 32,768, whatever the size of the data, so training needs no loss scale.
 * Every DRAIN terms, the sums are scaled back and added to floats.
 *
 * A tile is its rows' scales as floats, then [row][depth]. A panel is its columns' scales, then
 * [depth][PANEL], where each vector of halves has two vectors of columns: one in its even lanes and
 * one in its odd lanes.
 *
 * The including file defines `halves`, a vector of 2 LANES operands, and:
 *   h_zero, h_load, h_set       a vector of zeros, from memory, and of one operand
 *   h_accumulate(a, b, c)       a b + c, rounded once, pinned in order and to c's register
 *   h_store_floats              the first n of a vector of floats, rounded
 *   h_store_pairs, h_even, h_odd   two vectors of floats into one of halves, and back
 *   v_power_of_two, v_largest   each lane's exponent alone; and the largest lane, or any NaN
 */
#pragma once

#include <math.h>

#include "../driver/functions.h"
#include "../driver/peak.h"
#include "staging.h"

enum { DRAIN = 256 };
/* In operands: a tile's scales. A line's spare room in line_size pays for them. */
enum { ROW_SCALES = 16 };
/* Lines are staged this deep, and longer ones twice: for their maxima, and for their values. */
enum { RUN = 256 };

INLINE vec v_abs(vec x) { return v_max(v_sub(v_set(0), x), x); }

/* What takes a line whose largest value is `top` to between `low` and twice that. A NaN or an
 * infinity gets some finite scale, and so stays what it is. */
INLINE vec scale_for(vec top, float low) {
    vec bounded = v_where_less(top, v_set(INFINITY), v_max(v_set(0x1p-100f), top), v_set(1));
    return v_div(v_set(low), v_power_of_two(bounded));
}

/* As floats in `staged`, filled up with zeros. */
INLINE source staged_run(const source s, int64_t line, int64_t lines, int64_t p, bool across,
                         float *staged) {
    const source part = piece(s, line, lines, p, RUN);
    const int64_t used = across ? round_up(part.depth, 4) * lines : RUN * lines;
    if (part.lines < lines || part.depth % (across ? 4 : RUN))
        memset(staged, 0, used * sizeof *staged);
    stage(part, across, staged, across ? lines : RUN);
    return part;
}

INLINE int64_t row_stride(int64_t line_size) { return line_size - ROW_SCALES; }

void pack_a(source s, operand *tiles) {
    /* Enough tiles at a time to fill the squares of a transposition. */
    enum { ROWS = 8 * TILE_ROWS };
    const int64_t size = line_size(s.depth);
    float staged[ROWS * RUN], tops[MAX_LANES + ROWS], scales[MAX_LANES + ROWS];
    for (int64_t line = 0; line < s.lines; line += ROWS, tiles += ROWS * size) {
        const int64_t rows = min(ROWS, round_up(s.lines - line, TILE_ROWS));
        memset(tops, 0, sizeof tops);
        for (int64_t p = 0; p < s.depth; p += RUN) {
            const int64_t depth = staged_run(s, line, rows, p, false, staged).depth;
            for (int64_t i = 0; i < rows; i++) {
                vec top = v_set(tops[i]);
                FOR_VECTORS(depth, top = v_max(v_abs(load(staged + i * RUN + at, n)), top));
                tops[i] = v_largest(top);
            }
        }
        FOR_VECTORS(rows, v_store(scales + at, scale_for(v_load(tops + at), 4)));
        for (int64_t i = 0; i < rows; i++)
            ((float *)(tiles + i / TILE_ROWS * TILE_ROWS * size))[i % TILE_ROWS] = 1 / scales[i];
        for (int64_t p = 0; p < s.depth; p += RUN) {
            if (s.depth > RUN) staged_run(s, line, rows, p, false, staged);
            for (int64_t i = 0; i < rows; i++) {
                operand *to = tiles + i / TILE_ROWS * TILE_ROWS * size + ROW_SCALES +
                              i % TILE_ROWS * row_stride(size) + p;
                FOR_VECTORS(round_up(min(RUN, s.depth - p), 4), {
                    vec scaled = v_mul(load(staged + i * RUN + at, n), v_set(scales[i]));
                    h_store_floats(to + at, n, scaled);
                });
            }
        }
    }
}

void pack_b(source s, operand *panel) {
    const int64_t pair = 2 * LANES;
    float staged[RUN * pair];
    for (int64_t line = 0; line < round_up(s.lines, PANEL); line += pair) {
        operand *to = panel + line / PANEL * panel_size(s.depth);
        const int64_t column = line % PANEL;
        vec even = v_set(0), odd = v_set(0);
        for (int64_t first = 0; first < s.depth; first += RUN) {
            const int64_t depth = staged_run(s, line, pair, first, true, staged).depth;
            for (int64_t p = 0; p < depth; p++) {
                even = v_max(v_abs(v_load(staged + p * pair)), even);
                odd = v_max(v_abs(v_load(staged + p * pair + LANES)), odd);
            }
        }
        even = scale_for(even, 8), odd = scale_for(odd, 8);
        v_store((float *)to + column, v_div(v_set(1), even));
        v_store((float *)to + column + LANES, v_div(v_set(1), odd));
        to += 2 * PANEL + column;
        for (int64_t first = 0; first < s.depth; first += RUN) {
            if (s.depth > RUN) staged_run(s, line, pair, first, true, staged);
            for (int64_t p = 0; p < round_up(min(RUN, s.depth - first), 4); p++, to += PANEL)
                h_store_pairs(to, v_mul(v_load(staged + p * pair), even),
                              v_mul(v_load(staged + p * pair + LANES), odd));
        }
    }
}

/* SVE vectors cannot be array elements, so the 6 x 4 sums are named one by one. */
#define EACH_ACROSS(DO, i) DO(i, 0) DO(i, 1) DO(i, 2) DO(i, 3)
#define EACH_DOWN(DO, j) DO(0, j) DO(1, j) DO(2, j) DO(3, j) DO(4, j) DO(5, j)
#define EACH_SUM(DO) EACH_DOWN(DO, 0) EACH_DOWN(DO, 1) EACH_DOWN(DO, 2) EACH_DOWN(DO, 3)
#define CLEAR(i, j) halves sum##i##j = h_zero();
#define LOAD_B(i, j) const halves b##j = h_load(b + j * 2 * LANES);
#define MULTIPLY(i, j) sum##i##j = h_accumulate(factor, b##j, sum##i##j);
#define MULTIPLY_ROW(i, offset)                                                                    \
    {                                                                                              \
        const halves factor = h_set(a##i + offset);                                                \
        EACH_ACROSS(MULTIPLY, i)                                                                   \
    }
#define STEP(offset)                                                                               \
    {                                                                                              \
        __builtin_prefetch(b + 8 * TILE_VECTORS * USUAL_LANES);                                    \
        EACH_ACROSS(LOAD_B, 0)                                                                     \
        EACH_DOWN(MULTIPLY_ROW, offset)                                                            \
        b += PANEL;                                                                                \
    }
/* Each row has its own pointer, since SVE's broadcast takes no index register. The empty assembly
 * stops the compiler from deriving them from one another in every step. */
#define POINT(i, begin)                                                                            \
    const operand *a##i = t->a + ROW_SCALES + i * row_stride(t->a_stride) + begin;
#define MOVE_ON(i, steps)                                                                          \
    a##i += steps;                                                                                 \
    __asm__("" : "+r"(a##i));
#define FOUR_STEPS { STEP(0) STEP(1) STEP(2) STEP(3) EACH_DOWN(MOVE_ON, 4) }
#define DRAIN_SUM(i, j)                                                                            \
    drain(sum##i##j, row_scales[i], even, odd,                                                     \
          adding ? addend + i * stride + j * 2 * LANES : NULL, c + i * stride + j * 2 * LANES,     \
          adding);
#define DRAIN_COLUMNS(i, j)                                                                        \
    {                                                                                              \
        const vec even = v_load(column_scales + j * 2 * LANES);                                    \
        const vec odd = v_load(column_scales + j * 2 * LANES + LANES);                             \
        EACH_DOWN(DRAIN_SUM, j)                                                                    \
    }

_Static_assert(TILE_ROWS == 6 && TILE_VECTORS == 8, "the macros name 6 x 4 vectors of halves");

INLINE void drain(halves sum, float row_scale, vec even, vec odd, const float *addend, float *c,
                  const bool adding) {
    const vec row = v_set(row_scale);
    const vec left = v_mul(h_even(sum), even), right = v_mul(h_odd(sum), odd);
    v_store(c, adding ? v_fma(left, row, v_load(addend)) : v_mul(left, row));
    v_store(c + LANES, adding ? v_fma(right, row, v_load(addend + LANES)) : v_mul(right, row));
}

INLINE void multiply_run(const tile *t, range depth, int64_t wishes, const float *addend,
                         const bool adding) {
    const operand *b = t->b + (2 + depth.begin) * PANEL;
    int64_t left = ceil_div(depth.end - depth.begin, 4);
    EACH_DOWN(POINT, depth.begin)
    EACH_SUM(CLEAR)
    REPEAT_GRANTING(left, wishes, t->errands, FOUR_STEPS);
    const float *row_scales = (const float *)t->a, *column_scales = (const float *)t->b;
    const int64_t stride = t->c_stride;
    float *c = t->c;
    EACH_ACROSS(DRAIN_COLUMNS, 0)
}

__attribute__((noinline)) static void first_run(const tile *t, range depth) {
    multiply_run(t, depth, t->wishes, NULL, false);
}

__attribute__((noinline)) static void adding_run(const tile *t, range depth, int64_t wishes,
                                                 const float *addend) {
    multiply_run(t, depth, wishes, addend, true);
}

void multiply_tile(const tile *t) {
    range depth = {t->depth.begin, min(t->depth.end, t->depth.begin + DRAIN)};
    if (t->addend) adding_run(t, depth, t->wishes, t->addend);
    else first_run(t, depth);
    for (int64_t p = depth.end; p < t->depth.end; p += DRAIN)
        adding_run(t, (range){p, min(t->depth.end, p + DRAIN)}, 0, t->c);
}

#define EXTEND(i, j) sum##i##j = h_accumulate(factor, factor, sum##i##j);

int64_t spin(int64_t rounds) {
    const halves factor = h_zero();
    EACH_SUM(CLEAR)
    for (int64_t left = rounds; left > 0; left--) { EACH_SUM(EXTEND) }
    return 2 * rounds * TILE_ROWS * PANEL;
}
