#include "tile.h"

/* SVE vectors cannot be array elements, so the 6 x 4 accumulators are named one by one. `rows` and
 * `vectors` are constants wherever these macros expand, and the compiler drops what is unused. */
#define EACH_VECTOR(DO, i) DO(i, 0) DO(i, 1) DO(i, 2) DO(i, 3)
#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5)
#define EACH_SUM(DO)                                                                               \
    EACH_VECTOR(DO, 0) EACH_VECTOR(DO, 1) EACH_VECTOR(DO, 2)                                       \
    EACH_VECTOR(DO, 3) EACH_VECTOR(DO, 4) EACH_VECTOR(DO, 5)
#define USED(i, j) (i < rows && j < vectors)

#define CLEAR(i, j) vec sum##i##j = v_set(0);
#define LOAD_B(i, j) vec b##j = j < vectors ? v_load(b + j * LANES) : v_set(0);
#define MULTIPLY(i, j) if (j < vectors) sum##i##j = v_accumulate(factor, b##j, sum##i##j);
#define MULTIPLY_ROW(i)                                                                            \
    if (i < rows) {                                                                                \
        float factor = transposed ? a0[i] : a##i[along];                                           \
        EACH_VECTOR(MULTIPLY, i)                                                                   \
    }
#define STEP(offset)                                                                               \
    {                                                                                              \
        const int along = offset;                                                                  \
        if (full) prefetch_ahead(b);                                                               \
        EACH_VECTOR(LOAD_B, 0)                                                                     \
        EACH_ROW(MULTIPLY_ROW)                                                                     \
        b += b_stride, a0 += transposed ? a_stride : 0;                                            \
    }
/* Each row has its own pointer, since SVE's broadcast takes no index register. The empty assembly
 * stops the compiler from deriving them from one another in every step. */
#define POINT(i) const float *a##i = t->a + (i < rows ? i * a_stride : 0);
#define MOVE_ON(i)                                                                                 \
    if (i < rows && !transposed) {                                                                 \
        a##i += steps;                                                                             \
        __asm__("" : "+r"(a##i));                                                                  \
    }
#define FOUR_STEPS                                                                                 \
    {                                                                                              \
        const int steps = 4;                                                                       \
        STEP(0) STEP(1) STEP(2) STEP(3)                                                            \
        EACH_ROW(MOVE_ON)                                                                          \
    }
#define ADD(i, j)                                                                                  \
    if (USED(i, j)) sum##i##j = v_add(sum##i##j, v_load(term + i * stride + j * LANES));
#define STORE(i, j) if (USED(i, j)) v_store(c + i * c_stride + j * LANES, sum##i##j);

_Static_assert(TILE_ROWS == 6 && TILE_VECTORS <= 4, "the macros above name 6 x 4 accumulators");

/* A panel streams from L2, and is asked for eight rows before it is needed. */
INLINE void prefetch_ahead(const float *b) {
#pragma GCC unroll 4
    for (int j = 0; j < TILE_VECTORS * USUAL_LANES; j += LINE)
        __builtin_prefetch(b + 8 * TILE_VECTORS * USUAL_LANES + j);
}

/* Into L2, or into an L1 of many ways, which measures 2% faster on Zen 5. */
INLINE void prefetch_wish(const float *end) {
#pragma GCC unroll 4
    for (int j = 0; j < WISH_FLOATS; j += LINE) __builtin_prefetch(end - j, 0, A_IN_PLACE ? 3 : 2);
}

INLINE void multiply(const tile *t, const int rows, const int vectors, const bool transposed) {
    const bool full = rows == TILE_ROWS && vectors == TILE_VECTORS;
    const int64_t a_stride = t->a_stride, b_stride = t->b_stride;
    const float *b = t->b;
    int64_t left = t->depth;
    EACH_ROW(POINT)
    EACH_SUM(CLEAR)
    const int64_t granted = full && t->wishes ? min(t->wishes->count, left / 4) : 0;
    for (int64_t wish = 0; wish < granted; wish++) {
        prefetch_wish(t->wishes->ends[wish]);
        FOUR_STEPS
    }
    for (left -= 4 * granted; full && left >= 4; left -= 4) FOUR_STEPS
    for (const int steps = 1; left >= steps; left -= steps) {
        STEP(0)
        EACH_ROW(MOVE_ON)
    }
    if (t->bias) {
        const float *term = t->bias;
        const int64_t stride = 0;
        EACH_SUM(ADD)
    }
    if (t->addend) {
        const float *term = t->addend;
        const int64_t stride = t->addend_stride;
        EACH_SUM(ADD)
    }
    float *c = t->c;
    const int64_t c_stride = t->c_stride;
    EACH_SUM(STORE)
}

/* The two full tiles, where nearly all of a training step is spent. */
__attribute__((noinline)) static void full_tile(const tile *t) {
    multiply(t, TILE_ROWS, TILE_VECTORS, false);
}

__attribute__((noinline)) static void full_tile_transposed(const tile *t) {
    multiply(t, TILE_ROWS, TILE_VECTORS, true);
}

__attribute__((noinline)) static void edge_tile(const tile *t, int64_t rows, int64_t vectors) {
#define CASE(i, j)                                                                                 \
    case i * 4 + j:                                                                                \
        if (j >= TILE_VECTORS) break;                                                              \
        if (t->a_transposed) multiply(t, i + 1, j + 1, true);                                      \
        else multiply(t, i + 1, j + 1, false);                                                     \
        break;
    switch ((rows - 1) * 4 + vectors - 1) { EACH_SUM(CASE) }
}

/* A tile that ends inside a vector goes through a buffer. */
__attribute__((noinline)) static void ragged_tile(const tile *t, int64_t rows, int64_t columns) {
    float sums[TILE_ROWS * TILE_VECTORS * MAX_LANES];
    tile whole = *t;
    whole.c = sums, whole.c_stride = PANEL, whole.bias = whole.addend = NULL;
    edge_tile(&whole, rows, ceil_div(columns, LANES));
    for (int64_t i = 0; i < rows; i++)
        FOR_VECTORS(columns, {
            vec sum = v_load(sums + i * PANEL + at);
            if (t->bias) sum = v_add(sum, load(t->bias + at, n));
            if (t->addend) sum = v_add(sum, load(t->addend + i * t->addend_stride + at, n));
            store(t->c + i * t->c_stride + at, n, sum);
        });
}

void multiply_tile(const tile *t, int64_t rows, int64_t columns) {
    if (rows == TILE_ROWS && columns == PANEL) {
        if (t->a_transposed) full_tile_transposed(t);
        else full_tile(t);
    } else if (columns % LANES == 0) {
        edge_tile(t, rows, columns / LANES);
    } else {
        ragged_tile(t, rows, columns);
    }
}
