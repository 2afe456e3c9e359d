/* How a product is divided among threads. */
#pragma once

#include "common.h"

typedef struct {
    range rows, columns;
} region;

/* Thread `index`'s rectangle of c[m, n], in the grid whose slowest thread finishes first.
 *
 * Nothing is split along k, so threads never wait for each other and cannot change a sum's order.
 * Consecutive threads take the same columns: a core group then shares a packed B in its L2.
 */
static inline region thread_region(int64_t m, int64_t n, bool packed, int64_t index,
                                   int64_t count) {
    /* Fetching and packing a float takes about as long as this many multiply-adds. */
    const int64_t fetch = 2 * LANES;
    int64_t best_down = 1, best_cost = INT64_MAX;
    for (int64_t down = 1; down <= count; down++) {
        int64_t rows = ceil_div(ceil_div(m, TILE_ROWS), down) * TILE_ROWS;
        int64_t columns = ceil_div(ceil_div(n, PANEL), count / down) * PANEL;
        int64_t sharers = packed ? min(down, CORE_GROUP) : 1;
        /* A is fetched for every few hundred columns, and about half of that time is hidden. */
        int64_t fetched = rows * max(1, columns / 256) / 2 + columns / sharers;
        int64_t cost = rows * columns + fetch * fetched;
        if (cost < best_cost) best_cost = cost, best_down = down;
    }
    return (region){share(m, TILE_ROWS, index % best_down, best_down),
                    share(n, PANEL, index / best_down, count / best_down)};
}
