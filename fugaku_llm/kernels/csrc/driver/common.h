/* What every kernel shares: sizes, row loops, threads and scratch memory. */
#pragma once

#include <stddef.h>

#include "../isa/bfloat.h"
#include "../isa/vector.h"
#include "../kernels.h"
#include "../tuning/tuning.h"

enum { NARROW = sizeof(fk_activation) < sizeof(float) };

/* The columns of a tile, and so of a packed panel. */
#define PANEL (TILE_VECTORS * LANES)

INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

/* An odd number of lines, so that consecutive rows fall in different cache sets. */
INLINE int64_t padded_stride(int64_t width) {
    return (ceil_div(round_up(width, LANES), LINE) | 1) * LINE;
}

/* Runs the statements for each vector of a row, with `at` its offset and `n` its length. The body
 * is compiled twice, so that only the last vector pays for masking. */
#define FOR_VECTORS(width, ...)                                                                    \
    do {                                                                                           \
        int64_t at = 0;                                                                            \
        for (const int64_t n = LANES; at + n <= (width); at += n) { __VA_ARGS__; }                 \
        const int64_t n = (width) - at;                                                            \
        if (n > 0) { __VA_ARGS__; }                                                                \
    } while (0)

INLINE vec load_floats(const float *p, int64_t n) {
    return n == LANES ? v_load(p) : v_load_first(p, n);
}

INLINE void store_floats(float *p, int64_t n, vec x) {
    if (n == LANES) v_store(p, x);
    else v_store_first(p, n, x);
}

/* The first n elements, floats or bfloat16 as the pointer says. */
#define load(p, n) _Generic(+*(p), float: load_floats, int: v_load_bfloat)(p, n)
#define store(p, n, x) _Generic(+*(p), float: store_floats, int: v_store_bfloat)(p, n, x)

INLINE void prefetch_bytes(const void *p, int64_t bytes) {
    uintptr_t line = LINE * sizeof(float);
    for (uintptr_t at = (uintptr_t)p & -line; at < (uintptr_t)p + bytes; at += line)
        __builtin_prefetch((const void *)at, 0, 2);
}

#define prefetch(p, width) prefetch_bytes(p, (width) * sizeof *(p))

typedef struct {
    int64_t index, count;
    float *scratch;
} worker;

typedef struct {
    int64_t begin, end;
} range;

INLINE int64_t length(range r) { return r.end - r.begin; }

/* Part `index` of `total` things, cut into `count` even parts at multiples of `unit`. */
INLINE range share(int64_t total, int64_t unit, int64_t index, int64_t count) {
    int64_t units = ceil_div(total, unit);
    return (range){min(total, units * index / count * unit),
                   min(total, units * (index + 1) / count * unit)};
}

/* Calls `work` on up to `threads` threads, each with its own aligned scratch floats. OpenMP may
 * give fewer threads than asked, so work must be divided by `worker.count`. */
int run_workers(int64_t threads, int64_t scratch_floats, void (*work)(const void *, worker),
                const void *job);

/* Waking a thread costs about as much as passing over this many floats. */
INLINE int64_t threads_for(const fk_context *context, int64_t floats) {
    return max(1, min(context->threads, floats / 4096));
}

/* The depth of the blocks into which k is cut: as even as can be, in whole units. */
INLINE int64_t block_depth(const fk_blocks *blocks, int64_t k, int64_t unit) {
    return k ? round_up(ceil_div(k, ceil_div(k, blocks->depth)), unit) : unit;
}

/* Around a worker's tiles. Only AMX has registers to set up, which other libraries also use. */
#ifdef FK_AMX_BF16
void begin_tiles(void);
void end_tiles(void);
#else
INLINE void begin_tiles(void) {}
INLINE void end_tiles(void) {}
#endif
