/* The matrix product in fp32.
 *
 * A packed block of B stays in cache while all of A passes it, six rows at a time in L1. That
 * order walks c along its rows, and lets the activation run on rows that are still in L1. A is
 * fetched and packed strip by strip, a little with each tile, so its cache misses hide behind the
 * arithmetic.
 */
#include "../driver/epilogue.h"
#include "../driver/grid.h"
#include "../driver/transpose.h"
#include "pack.h"
#include "tile.h"

typedef struct {
    const fk_product *product;
    int64_t depth, panel_depth, columns, strip_rows;
    int64_t a_stride, tile_size; /* in a packed strip: tile.a_stride, and from tile to tile */
    int64_t strip_size, block_size;
} plan;

/* Packs one strip of A a few lines at a time. A line is a run of floats in A's memory. */
typedef struct {
    const float *from;
    float *to;
    float *sums;
    int64_t lines, width, copied, fetched;
} strip_packer;

static strip_packer begin_strip(const plan *p, range rows, range depth, float *to, float *sums) {
    const fk_matrix *a = &p->product->a;
    range lines = a->layout == FK_TRANSPOSED ? depth : rows;
    range along = a->layout == FK_TRANSPOSED ? rows : depth;
    if (rows.begin >= rows.end) return (strip_packer){0};
    if (sums) memset(sums, 0, round_up(rows.end - rows.begin, LANES) * sizeof *sums);
    return (strip_packer){(const float *)a->data + lines.begin * a->stride + along.begin, to, sums,
                          lines.end - lines.begin, along.end - along.begin, 0, 0};
}

INLINE void pack_line(const plan *p, const strip_packer *s, int64_t line) {
    const float *from = s->from + line * p->product->a.stride;
    float *sums = s->sums;
    const int64_t width = s->width;
    const bool transposed = p->product->a.layout == FK_TRANSPOSED;
    pack_a(from, width, transposed, s->to + line * p->a_stride, p->tile_size);
    if (!transposed) return;
    if (sums) FOR_VECTORS(width, v_store(sums + at, v_add(v_load(sums + at), load(from + at, n))));
}

/* Packs the lines that the last call wished for, and wishes for `lines` more. */
INLINE void advance(const plan *p, strip_packer *s, int64_t lines, wish_list *wishes) {
    for (; s->copied < s->fetched; s->copied++) pack_line(p, s, s->copied);
    for (int64_t end = min(s->lines, s->fetched + lines); s->fetched < end; s->fetched++) {
        const float *line = s->from + s->fetched * p->product->a.stride;
        int64_t skew = (uintptr_t)line / sizeof *line % LINE;
        wish_for(wishes, line - skew, s->width + skew);
    }
}

static void finish_strip(const plan *p, strip_packer *s, int64_t first_row) {
    const int64_t ahead = 4, stride = p->product->a.stride;
    for (; s->copied < s->lines; s->copied++) {
        int64_t later = s->copied + ahead;
        if (later < s->lines) prefetch(s->from + later * stride, s->width);
        pack_line(p, s, s->copied);
    }
    for (int64_t i = 0; s->sums && i < s->width; i++)
        p->product->row_sums[first_row + i] += s->sums[i];
}

INLINE void wish_for_tile(wish_list *wishes, const float *corner, int64_t stride) {
#pragma GCC unroll 6
    for (int i = 0; i < TILE_ROWS; i++) wish_for(wishes, corner + i * stride, PANEL);
}

INLINE void wish_for_epilogue(wish_list *wishes, const fk_product *g, int64_t offset) {
    wish_for_tile(wishes, g->activated + offset, g->c_stride);
    if (g->preactivation) wish_for_tile(wishes, g->preactivation + offset, g->c_stride);
    if (g->gate) wish_for_tile(wishes, g->gate + offset, g->c_stride);
    if (g->grad_gate) wish_for_tile(wishes, g->grad_gate + offset, g->c_stride);
}

/* Adds a[rows, depth] b[depth, columns] to c, given that block of b in panels. */
static void multiply_block(const plan *p, range rows, range columns, range depth,
                           const float *panels, float *scratch) {
    const fk_product *g = p->product;
    const bool first = depth.begin == 0, activating = g->activated && depth.end == g->k;
    const float *addend = first ? g->addend : g->c;
    float *sums = g->row_sums && columns.begin == 0 ? scratch + 2 * p->strip_size : NULL;
    wish_list wishes;
    tile t = {.depth = depth.end - depth.begin,
              .a_stride = p->a_stride,
              .a_transposed = g->a.layout == FK_TRANSPOSED,
              .b_stride = PANEL,
              .c_stride = g->c_stride,
              .addend_stride = first ? g->addend_stride : g->c_stride,
              .wishes = &wishes};
    const int64_t tiles = p->strip_rows / TILE_ROWS * ceil_div(columns.end - columns.begin, PANEL);

    float *strip = scratch, *spare = scratch + p->strip_size;
    range next = {rows.begin, min(rows.end, rows.begin + p->strip_rows)};
    strip_packer packer = begin_strip(p, next, depth, strip, sums);
    const int64_t pace = ceil_div(packer.lines, max(1, tiles));
    while (next.begin < rows.end) {
        finish_strip(p, &packer, next.begin);
        range now = next;
        next = (range){now.end, min(rows.end, now.end + p->strip_rows)};
        packer = begin_strip(p, next, depth, spare, sums);
        t.a = strip;
        if (A_IN_PLACE && !t.a_transposed) {
            t.a_stride = g->a.stride;
            t.a = (const float *)g->a.data + now.begin * t.a_stride + depth.begin;
        }
        for (int64_t i = now.begin; i < now.end; i += TILE_ROWS, t.a += p->tile_size) {
            int64_t height = min(TILE_ROWS, now.end - i);
            t.b = panels;
            const int64_t end = g->symmetric ? min(columns.end, i + height) : columns.end;
            for (int64_t j = columns.begin; j < end; j += PANEL) {
                int64_t offset = i * g->c_stride + j;
                t.c = (float *)g->c + offset;
                t.bias = first && g->bias ? g->bias + j : NULL;
                t.addend = addend ? addend + i * t.addend_stride + j : NULL;
                wishes.count = 0;
                wish_for_tile(&wishes, t.c, t.c_stride);
                if (t.addend && t.addend != t.c) wish_for_tile(&wishes, t.addend, t.addend_stride);
                advance(p, &packer, pace, &wishes);
                if (activating) wish_for_epilogue(&wishes, g, offset);
                multiply_tile(&t, height, min(PANEL, columns.end - j));
                t.b += panel_size(p->panel_depth);
            }
            if (activating) activate(g, i, height, columns);
        }
        float *used = strip;
        strip = spare, spare = used;
    }
}

static void multiply_region(const plan *p, region mine, float *scratch) {
    const fk_product *g = p->product;
    const bool packed = g->b.layout == FK_PACKED;
    const int64_t panel_stride = panel_size(p->panel_depth);
    int64_t width = mine.columns.end - mine.columns.begin, blocks = ceil_div(width, p->columns);
    if (mine.rows.begin == mine.rows.end) return;
    for (int64_t block = 0; block < blocks; block++) {
        range part = share(width, PANEL, block, blocks);
        range columns = {mine.columns.begin + part.begin, min(g->n, mine.columns.begin + part.end)};
        /* With k = 0 there is still one pass, for the bias and the addend. */
        for (int64_t level = 0; level < max(1, ceil_div(g->k, p->depth)); level++) {
            range depth = {level * p->depth, min(g->k, (level + 1) * p->depth)};
            const float *panels = scratch;
            if (packed) {
                int64_t above = depth.begin / p->panel_depth * ceil_div(g->n, PANEL);
                panels = (const float *)g->b.data + depth.begin % p->panel_depth * PANEL +
                         (above + columns.begin / PANEL) * panel_stride;
            } else {
                pack_block(&g->b, depth, columns, scratch, panel_stride);
            }
            multiply_block(p, mine.rows, columns, depth, panels, scratch + p->block_size);
        }
    }
}

static void multiply_share(const void *argument, worker self) {
    const plan *p = argument;
    const fk_product *g = p->product;
    const grid cut = choose_grid(g->m, max(1, g->n), g->b.layout == FK_PACKED, self.count);
    for (int64_t band = 0; band < cut.bands; band++)
        multiply_region(p, thread_region(&cut, self.index, band), self.scratch);
}

/* Fills in the panels that lie wholly above the diagonal. */
static void mirror_share(const void *argument, worker self) {
    const fk_product *g = argument;
    float *c = g->c;
    for (int64_t j = (1 + self.index) * PANEL; j < g->n; j += self.count * PANEL)
        transpose(c + j * g->c_stride, g->c_stride, min(PANEL, g->n - j), j, c + j, g->c_stride);
}

int fk_gemm(const fk_context *context, const fk_product *g) {
    const fk_blocks *blocks = &context->blocks;
    plan p = {.product = g, .depth = block_depth(blocks, g->k, SQUARE)};
    p.panel_depth = p.depth;
    /* A is packed again for each block's columns, so where that is the exception, blocks are half
     * as deep and twice as wide. A packed B is then read half a panel at a time. */
    if (A_IN_PLACE && g->a.layout == FK_TRANSPOSED && 2 * p.depth > blocks->depth) p.depth /= 2;
    if (g->b.layout != FK_PACKED) p.panel_depth = p.depth;
    /* A shallow block may be wider. With n = 0, one empty block still gives the row sums. */
    p.columns = round_up(max(1, min(g->n, blocks->columns * blocks->depth / p.depth)), PANEL);
    if (g->a.layout == FK_TRANSPOSED) {
        p.strip_rows = round_up(blocks->strip, TILE_ROWS);
        p.a_stride = SLOT;
        p.tile_size = padded_stride(p.depth * SLOT);
    } else {
        p.strip_rows = TILE_ROWS;
        p.a_stride = padded_stride(p.depth);
        p.tile_size = TILE_ROWS * p.a_stride;
    }
    p.strip_size = p.strip_rows / TILE_ROWS * p.tile_size;
    p.block_size = g->b.layout == FK_PACKED ? 0 : p.columns / PANEL * panel_size(p.depth);
    int64_t packed = p.block_size + 2 * p.strip_size;
    int64_t threads = threads_for(context, g->m * g->n * (g->k / LANES + 1));
    int status = run_workers(threads, packed + round_up(p.strip_rows, LANES), multiply_share, &p);
    if (status || !g->symmetric) return status;
    return run_workers(threads_for(context, g->m * g->n), 0, mirror_share, g);
}
