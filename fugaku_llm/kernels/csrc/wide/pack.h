/* Copies of operands in the order that tiles read them. */
#pragma once

#include <string.h>

#include "../driver/transpose.h"

/* Copies rows, and fills each with zeros up to a whole vector. */
void copy_rows(const float *from, int64_t from_stride, int64_t rows, int64_t width, float *to,
               int64_t to_stride);

/* A packed block of B is a run of panels, each [depth][PANEL]. One spare row keeps the panels
 * from falling in the same cache sets while they are written. */
INLINE int64_t panel_size(int64_t depth) { return (depth + 1) * PANEL; }

/* Packs b[rows, columns] into panels that lie `panel_stride` apart. */
void pack_block(const fk_matrix *b, range rows, range columns, float *to, int64_t panel_stride);

/* Six values of a transposed A lie in eight floats, which one vector move fills. */
enum { SLOT = 8 };

/* Packs a line of A: a row, or a column that is dealt out to tiles `tile_size` apart. */
INLINE void pack_a(const float *from, int64_t width, bool column, float *to, int64_t tile_size) {
    if (!column) {
        if (!A_IN_PLACE) FOR_VECTORS(width, v_store(to + at, load(from + at, n)));
        return;
    }
    int64_t i = 0;
    for (; i + SLOT <= width; i += TILE_ROWS, to += tile_size)
        memcpy(to, from + i, SLOT * sizeof *to);
    for (; i + TILE_ROWS <= width; i += TILE_ROWS, to += tile_size)
        memcpy(to, from + i, TILE_ROWS * sizeof *to);
    if (i < width) memcpy(to, from + i, (width - i) * sizeof *to);
}
