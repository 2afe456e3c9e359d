/* bfloat16 by `BFMMLA`, for NEON and SVE. Each 128 bits of it add a 2 x 4 by 4 x 2 product to a
 * 2 x 2 block of floats, so a tile and a panel are both [depth / 4][line][4].
 *
 * The including file defines `quads`, a vector of operands, and:
 *   q_load, q_load_two_rows     a whole vector; and 128 bits, repeated
 *   add_blocks(sum, a, b)       the instruction, pinned in order and to its register
 *   upper_row, lower_row        of the blocks in two vectors
 */
#pragma once

#include "../driver/functions.h"
#include "../driver/peak.h"
#include "staging.h"

/* Four neighbours in depth of each of four lines, which are lanes in `from`. */
INLINE void interleave(const float *from, int64_t stride, operand *to) {
    uint16x4x4_t rows;
#pragma GCC unroll 4
    for (int p = 0; p < 4; p++)
        rows.val[p] = vreinterpret_u16_bf16(vcvt_bf16_f32(vld1q_f32(from + p * stride)));
    vst4_u16(to, rows);
}

INLINE void pack(const source s, const int64_t width, operand *to) {
    enum { RUN = 64 };
    float staged[RUN * TILE_VECTORS * MAX_LANES];
    for (int64_t line = 0; line < s.lines; line += width, to += width * line_size(s.depth))
        for (int64_t first = 0; first < s.depth; first += RUN) {
            const source part = piece(s, line, width, first, RUN);
            if (part.lines < width || part.depth < RUN)
                memset(staged, 0, RUN * width * sizeof *staged);
            stage(part, s.across, staged, s.across ? width : RUN);
            for (int64_t p = 0; p < part.depth; p += 4) {
                operand *quad = to + (first + p) * width;
                for (int64_t i = 0; s.across && i < width; i += 4)
                    interleave(staged + p * width + i, width, quad + 4 * i);
                for (int64_t i = 0; !s.across && i < width; i++)
                    vst1_bf16((bfloat16_t *)quad + 4 * i,
                              vcvt_bf16_f32(vld1q_f32(staged + i * RUN + p)));
            }
        }
}

void pack_a(source s, operand *to) { pack(s, TILE_ROWS, to); }
void pack_b(source s, operand *to) { pack(s, PANEL, to); }

/* SVE vectors cannot be array elements, so the sums are named: four pairs of rows, six across. */
#define EACH_ACROSS(DO, i) DO(i, 0) DO(i, 1) DO(i, 2) DO(i, 3) DO(i, 4) DO(i, 5)
#define EACH_SUM(DO) EACH_ACROSS(DO, 0) EACH_ACROSS(DO, 1) EACH_ACROSS(DO, 2) EACH_ACROSS(DO, 3)
#define CLEAR(i, j) vec sum##i##j = v_set(0);
#define LOAD_B(i, j) const quads b##j = q_load(b + j * 2 * LANES);
#define MULTIPLY(i, j) sum##i##j = add_blocks(sum##i##j, rows, b##j);
#define MULTIPLY_ROWS(i)                                                                           \
    {                                                                                              \
        const quads rows = q_load_two_rows(a + 8 * i);                                             \
        EACH_ACROSS(MULTIPLY, i)                                                                   \
    }
#define STEP                                                                                       \
    {                                                                                              \
        EACH_ACROSS(LOAD_B, 0)                                                                     \
        MULTIPLY_ROWS(0) MULTIPLY_ROWS(1) MULTIPLY_ROWS(2) MULTIPLY_ROWS(3)                        \
        a += 4 * TILE_ROWS, b += 4 * PANEL;                                                        \
    }
#define STORE_TWO(i, j, left, right)                                                               \
    put(t, 2 * i, j, upper_row(sum##i##left, sum##i##right));                                      \
    put(t, 2 * i + 1, j, lower_row(sum##i##left, sum##i##right));
#define STORE(i) STORE_TWO(i, 0, 0, 1) STORE_TWO(i, 1, 2, 3) STORE_TWO(i, 2, 4, 5)

_Static_assert(TILE_ROWS == 8 && TILE_VECTORS == 3, "the macros above name 8 x 3 vectors of sums");

INLINE void put(const tile *t, int row, int vector, vec sum) {
    const int64_t at = row * t->c_stride + vector * LANES;
    v_store(t->c + at, t->addend ? v_add(sum, v_load(t->addend + at)) : sum);
}

void multiply_tile(const tile *original) {
    const tile copy = *original, *t = &copy; /* No store can change a copy. */
    const operand *a = t->a + t->depth.begin * TILE_ROWS, *b = t->b + t->depth.begin * PANEL;
    int64_t left = ceil_div(t->depth.end - t->depth.begin, 4);
    EACH_SUM(CLEAR)
    REPEAT_GRANTING(left, t->wishes, t->errands, STEP);
    STORE(0) STORE(1) STORE(2) STORE(3)
}

#define EXTEND(i, j) sum##i##j = add_blocks(sum##i##j, factor, factor);

int64_t spin(int64_t rounds) {
    static const operand zeros[8];
    const quads factor = q_load_two_rows(zeros);
    EACH_SUM(CLEAR)
    for (int64_t left = rounds; left > 0; left--) { EACH_SUM(EXTEND) }
    return 8 * rounds * TILE_ROWS * PANEL;
}
