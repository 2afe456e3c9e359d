/* The first half of packing on Arm: a part of any source, as floats in the order that is wanted. */
#pragma once

#include "../driver/transpose.h"
#include "../narrow/format.h"

/* to[line][p], or to[p][line] if `across`. `stride` is to's, and what the source lacks is left. */
static void stage(const source s, bool across, float *to, int64_t stride) {
    const int64_t runs = s.across ? s.depth : s.lines, width = s.across ? s.lines : s.depth;
    if (across == s.across) {
        for (int64_t i = 0; i < runs; i++)
            FOR_VECTORS(width, {
                store(to + i * stride + at, n, load_either(s.data + i * s.stride, s.narrow, at, n));
            });
    } else if (!s.narrow) {
        transpose((const float *)s.data, s.stride / sizeof(float), runs, width, to, stride);
    } else {
        enum { SIDE = 64 };
        float wide[SIDE * SIDE];
        for (int64_t i = 0; i < runs; i += SIDE)
            for (int64_t j = 0; j < width; j += SIDE) {
                const source part = {s.data + i * s.stride + j * sizeof(fk_bfloat), s.stride,
                                     min(SIDE, runs - i), min(SIDE, width - j), true, false};
                stage(part, false, wide, SIDE);
                transpose(wide, SIDE, part.lines, part.depth, to + j * stride + i, stride);
            }
    }
}

/* Up to `lines` lines from `line` on, and `depth` of them from `p` on. */
INLINE source piece(source s, int64_t line, int64_t lines, int64_t p, int64_t depth) {
    s.data = address(&s, line, p);
    s.lines = min(lines, s.lines - line), s.depth = min(depth, s.depth - p);
    return s;
}
