/* The micro-kernel, on which GEMM and attention both run. */
#pragma once

#include "../driver/common.h"

/* Memory that is needed soon, which a full tile asks for one run at a time between its steps. All
 * at once, the requests would outnumber the misses that a core can have under way, and stall it.
 * A run is named by its last float. Wishes that do not fit are dropped. */
enum { WISH_FLOATS = TILE_VECTORS * USUAL_LANES, MOST_WISHES = 128 };

typedef struct {
    int64_t count;
    const float *ends[MOST_WISHES];
} wish_list;

/* Counts from the right: a line that the floats only begin in came with those before them. */
INLINE void wish_for(wish_list *wishes, const float *from, int64_t width) {
    for (; width > 0 && wishes->count < MOST_WISHES; width -= WISH_FLOATS)
        wishes->ends[wishes->count++] = from + width - 1;
}

/* c = a b + bias + addend, for at most TILE_ROWS x PANEL of c. bias, addend and wishes may
 * be null. Rows of b must be readable to a whole number of vectors. */
typedef struct {
    int64_t depth;
    const float *a;
    int64_t a_stride;
    bool a_transposed; /* a[i, p] is at p * a_stride + i, not at i * a_stride + p */
    const float *b;
    int64_t b_stride;
    float *c;
    int64_t c_stride;
    const float *bias, *addend;
    int64_t addend_stride;
    const wish_list *wishes;
} tile;

void multiply_tile(const tile *t, int64_t rows, int64_t columns);
