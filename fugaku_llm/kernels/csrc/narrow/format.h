/* What a 16-bit number format gives the narrow product and attention. Each is a file in formats/.
 *
 * A is packed in tiles of TILE_ROWS rows, and B in panels of PANEL columns. Both are filled up with
 * zeros, in width and in depth, so a format never meets an edge.
 */
#pragma once

#include "errands.h"

typedef uint16_t operand;

/* Blocks of depth start at multiples of this, which every format's step divides. */
enum { DEPTH_UNIT = 32 };

/* Part of an operand: `lines` rows of A or columns of B, each `depth` long. */
typedef struct {
    const char *data;
    int64_t stride; /* in bytes */
    int64_t lines, depth;
    bool narrow; /* bfloat16, not float */
    bool across; /* memory runs across the lines, not along them */
} source;

INLINE int64_t element_bytes(bool narrow) { return narrow ? sizeof(fk_bfloat) : sizeof(float); }

INLINE const char *address(const source *s, int64_t line, int64_t p) {
    return s->data + (s->across ? p : line) * s->stride +
           (s->across ? line : p) * element_bytes(s->narrow);
}

INLINE vec load_either(const void *p, bool narrow, int64_t at, int64_t n) {
    return narrow ? load((const fk_bfloat *)p + at, n) : load((const float *)p + at, n);
}

INLINE errand source_errand(source s) {
    const int64_t bytes = (s.across ? s.lines : s.depth) * element_bytes(s.narrow);
    return errand_for(s.data, s.across ? s.depth : s.lines, s.stride, bytes);
}

/* In operands, and whole cache lines. Beside its numbers, a line has room for a format's scale, and
 * for a step that keeps neighbours in different cache sets. */
INLINE int64_t line_size(int64_t depth) {
    return ((ceil_div(depth, DEPTH_UNIT) + 1) | 1) * DEPTH_UNIT;
}

INLINE int64_t tile_size(int64_t depth) { return TILE_ROWS * line_size(depth); }
INLINE int64_t panel_size(int64_t depth) { return PANEL * line_size(depth); }

/* Tiles lie tile_size(s.depth) apart, and panels panel_size(s.depth). */
void pack_a(source s, operand *to);
void pack_b(source s, operand *to);

/* c = a[:, depth] b[depth, :] + addend, for all the rows of a tile, and at least `columns` columns
 * of a panel. The addend may be null or c, and has c's stride. Past depth.end, a or b is zero. */
typedef struct {
    const operand *a, *b;
    int64_t a_stride; /* line_size of the depth that was packed, or the stride of an A in place */
    bool a_in_place;
    range depth;
    int64_t columns;
    float *c;
    const float *addend;
    int64_t c_stride;
    struct outbox *outbox; /* AMX only, and may be null */
    cursor *errands;
    int64_t wishes; /* to grant on the way, as far as the steps allow */
} tile;

void multiply_tile(const tile *t);

/* Runs the statements `left` times, and grants one of the `wishes` before each while they last. */
#define REPEAT_GRANTING(left, wishes, errands, ...)                                                \
    do {                                                                                           \
        const int64_t granted = min(wishes, left);                                                 \
        cursor asking = granted ? *(errands) : (cursor){0};                                        \
        for (int64_t wish = 0; wish < granted; wish++) {                                           \
            grant(&asking);                                                                        \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (granted) *(errands) = asking;                                                          \
        for (left -= granted; left > 0; left--) { __VA_ARGS__; }                                   \
    } while (0)
