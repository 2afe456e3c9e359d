/* Copies of operands in the order that tiles read them. */
#pragma once

#include <string.h>

#include "common.h"

/* Copies rows, and fills each with zeros up to a whole vector. */
void copy_rows(const float *from, int64_t from_stride, int64_t rows, int64_t width, float *to,
               int64_t to_stride);

/* to[j, i] = from[i, j] */
void transpose(const float *from, int64_t from_stride, int64_t rows, int64_t width, float *to,
               int64_t to_stride);

/* The depth of the blocks into which k is cut: as even as can be, in whole squares. */
INLINE int64_t block_depth(const fk_blocks *blocks, int64_t k) {
    return k ? round_up(ceil_div(k, ceil_div(k, blocks->depth)), SQUARE) : SQUARE;
}

/* A packed block of B is a run of panels, each [depth][PANEL]. One spare row keeps the panels
 * from falling in the same cache sets while they are written. */
INLINE int64_t panel_size(int64_t depth) { return (depth + 1) * PANEL; }

/* Packs b[rows, columns] into panels that lie `panel_stride` apart. */
void pack_block(const fk_matrix *b, range rows, range columns, operand *to, int64_t panel_stride);

/* Six values of a transposed A lie in eight operands, which one vector move fills. */
enum { SLOT = 8 };

/* Packs a line of A: a row, or a column that is dealt out to tiles `tile_size` apart. */
INLINE void pack_a(const float *from, int64_t width, bool column, operand *to, int64_t tile_size) {
    if (!column) {
        if (!A_IN_PLACE) FOR_VECTORS(width, o_store(to + at, load(from + at, n)));
        return;
    }
    int64_t i = 0;
    for (; i + SLOT <= width; i += TILE_ROWS, to += tile_size) o_copy(to, from + i, SLOT);
    for (; i + TILE_ROWS <= width; i += TILE_ROWS, to += tile_size) o_copy(to, from + i, TILE_ROWS);
    if (i < width) o_copy(to, from + i, width - i);
}
