/* A finished tile on its way past the caches, which the next tile sends between its steps.
 *
 * AMX fills a tile in less time than it takes to fetch the lines that the tile will overwrite. So
 * results that would not stay in L2 anyway go straight to memory. That is twice as fast in
 * pairs of lines, so a tile of bfloat16 waits for its neighbour.
 */
#pragma once

#include "format.h"

typedef struct outbox {
    /* For c, `activated` and `grad_gate`: a tile of floats, or up to two of bfloat16. */
    __m512i lines[3][2 * TILE_ROWS];
    char *to[3];
    const __m512i *from; /* `lines`, or sums that needed no finishing */
    int64_t results, rows, stride; /* in bytes */
    bool narrow, paired, waiting;
} outbox;

INLINE void send_row(const outbox *o, int64_t row) {
    const __m512i *from = o->from + (o->narrow ? row : 2 * row);
    for (int64_t i = 0; i < o->results; i++, from += 2 * TILE_ROWS) {
        __m512i *to = (__m512i *)(o->to[i] + row * o->stride);
        _mm512_stream_si512(to, from[0]);
        if (o->paired) _mm512_stream_si512(to + 1, from[o->narrow ? TILE_ROWS : 1]);
    }
}

INLINE void send_rest(outbox *o, int64_t sent) {
    for (; sent < o->rows; sent++) send_row(o, sent);
    o->rows = 0;
}
