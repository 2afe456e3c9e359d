/* How a product is divided among threads.
 *
 * c is cut into bands of columns, and threads take turns down the bands. Nothing is split along k,
 * so threads never wait for each other and cannot change a sum's order. Consecutive threads take
 * the same columns: a core group then shares a packed B in its L2.
 */
#pragma once

#include "common.h"

typedef struct {
    range rows, columns;
} region;

typedef struct {
    int64_t m, n, bands, threads;
    /* Every thread gets as many tiles, so one may end a band and begin the next. Otherwise every
     * band gets as many threads. */
    bool flowing;
    int64_t rows, columns; /* about the most that a thread has of a band */
} grid;

/* The one whose slowest thread finishes first. */
static inline grid choose_grid(int64_t m, int64_t n, bool packed, int64_t threads) {
    /* Fetching and packing a float takes about as long as this many multiply-adds. */
    const int64_t fetch = 2 * LANES, tiles = ceil_div(m, TILE_ROWS), panels = ceil_div(n, PANEL);
    grid best = {0};
    int64_t best_cost = INT64_MAX;
    for (int flowing = 0; flowing < 2; flowing++)
        for (int64_t bands = min(threads, panels); bands >= 1; bands--) {
            const int64_t down = threads / bands, wide = ceil_div(panels, bands);
            const int64_t rows = TILE_ROWS * (flowing ? ceil_div(tiles * panels, threads * wide)
                                                      : ceil_div(tiles, down));
            const int64_t columns = wide * PANEL, sharers = packed ? min(down, CORE_GROUP) : 1;
            /* A is fetched for every few hundred columns, and about half of that time is hidden. */
            const int64_t fetched =
                rows * max(1, columns / 256) / 2 + (1 + flowing) * columns / sharers;
            const int64_t cost = rows * columns + fetch * fetched;
            if (cost >= best_cost) continue;
            best = (grid){m, n, bands, flowing ? threads : down * bands, flowing, rows, columns};
            best_cost = cost;
        }
    return best;
}

/* What thread `index` has of a band, which for most bands is nothing. */
static inline region thread_region(const grid *g, int64_t index, int64_t band) {
    const range columns = share(g->n, PANEL, band, g->bands);
    /* A place in the turns is counted in tiles, or else in rows of tiles. */
    const int64_t tiles = ceil_div(g->m, TILE_ROWS);
    const int64_t before = tiles * (g->flowing ? columns.begin / PANEL : band);
    const int64_t row = g->flowing ? ceil_div(length(columns), PANEL) : 1;
    const range own = share(tiles * (g->flowing ? ceil_div(g->n, PANEL) : g->bands), 1, index,
                            g->threads);
    return (region){{min(g->m, max(0, own.begin - before) / row * TILE_ROWS),
                     min(g->m, max(0, own.end - before) / row * TILE_ROWS)},
                    columns};
}
