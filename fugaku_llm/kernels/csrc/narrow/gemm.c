/* The matrix product on 16-bit operands.
 *
 * A packed block of B stays in cache while A passes it in strips. The tiles of one strip ask for
 * the next, so its cache misses hide behind the arithmetic. Between blocks of depth, sums wait as
 * floats in the order that tiles meet them, and c is written once.
 */
#include "../driver/epilogue.h"
#include "../driver/grid.h"
#include "format.h"

/* Bounds the waiting sums. B is packed again for each such run of rows. */
enum { MOST_ROWS = 2304 };

typedef struct {
    const fk_product *product;
    int64_t depth, columns, strip_rows;
    int64_t block_floats, strip_floats;
} plan;

INLINE int64_t floats_for(int64_t operands) { return operands * sizeof(operand) / sizeof(float); }

static source part_of(const fk_matrix *m, fk_layout across, range lines, range depth) {
    source s = {.data = m->data, .stride = m->stride * element_bytes(m->narrow),
                .lines = lines.end - lines.begin, .depth = depth.end - depth.begin,
                .narrow = m->narrow, .across = m->layout == across};
    s.data = address(&s, lines.begin, depth.begin);
    return s;
}

/* Memory in runs of equal length, which is asked for in order. */
typedef struct {
    const char *run;
    int64_t runs, stride, bytes, done;
} errand;

static errand errand_for(const source *s) {
    if (s->lines <= 0) return (errand){0};
    const int64_t bytes = (s->across ? s->lines : s->depth) * element_bytes(s->narrow);
    return (errand){s->data, s->across ? s->depth : s->lines, s->stride, bytes, 0};
}

INLINE void wish_for(wish_list *wishes, errand *e, int64_t most) {
    int64_t count = wishes->count;
    for (const int64_t end = min(MOST_WISHES, count + most); count < end && e->runs; count++) {
        wishes->starts[count] = e->run + e->done;
        if ((e->done += WISH_BYTES) >= e->bytes) e->done = 0, e->run += e->stride, e->runs--;
    }
    wishes->count = count;
}

INLINE void wish_for_tile(wish_list *wishes, const void *matrix, int64_t stride, bool narrow,
                          int64_t i, int64_t j) {
    if (!matrix) return;
    const int64_t size = element_bytes(narrow);
    const char *row = (const char *)matrix + (i * stride + j) * size;
    int64_t count = wishes->count;
    if (count + TILE_ROWS * ceil_div(PANEL * size, WISH_BYTES) > MOST_WISHES) return;
    for (int r = 0; r < TILE_ROWS; r++, row += stride * size)
        for (int64_t at = 0; at < PANEL * size; at += WISH_BYTES) wishes->starts[count++] = row + at;
    wishes->count = count;
}

INLINE void wish_for_results(wish_list *wishes, const fk_product *g, int64_t i, int64_t j) {
    if (g->c_narrow) wish_for_tile(wishes, g->c, g->c_stride, true, i, j);
    else wish_for_tile(wishes, g->c, g->c_stride, false, i, j);
    if (g->addend != g->c) wish_for_tile(wishes, g->addend, g->addend_stride, g->c_narrow, i, j);
    wish_for_tile(wishes, g->activated, g->c_stride, true, i, j);
    wish_for_tile(wishes, g->preactivation, g->c_stride, true, i, j);
    wish_for_tile(wishes, g->gate, g->c_stride, true, i, j);
    wish_for_tile(wishes, g->grad_gate, g->c_stride, true, i, j);
}

INLINE void store_sums(const fk_product *g, const float *sums, range rows, int64_t j,
                       const int64_t width, const bool narrow) {
    const int64_t size = element_bytes(narrow), c_stride = g->c_stride * size;
    const int64_t addend_stride = g->addend_stride * size;
    const float *bias = g->bias ? g->bias + j : NULL;
    const char *addend = g->addend;
    char *c = (char *)g->c + rows.begin * c_stride + j * size;
    for (int64_t i = rows.begin; i < rows.end; i++, sums += PANEL, c += c_stride)
        FOR_VECTORS(width, {
            vec sum = v_load(sums + at);
            if (bias) sum = v_add(sum, load(bias + at, n));
            if (addend) sum = v_add(sum, load_either(addend + i * addend_stride, narrow, j + at, n));
            if (narrow) store((fk_bfloat *)c + at, n, sum);
            else store((float *)c + at, n, sum);
        });
}

static void finish_tile(const fk_product *g, const float *sums, range rows, int64_t j,
                        int64_t width) {
    if (width < PANEL) store_sums(g, sums, rows, j, width, g->c_narrow);
    else if (g->c_narrow) store_sums(g, sums, rows, j, PANEL, true);
    else store_sums(g, sums, rows, j, PANEL, false);
    if (g->activated) activate(g, rows.begin, rows.end - rows.begin, (range){j, j + width});
}

/* Before rounding, and while the strip is in cache. */
static void add_row_sums(const source *s, float *sums) {
    FOR_VECTORS(s->lines, {
        vec even = v_set(0), odd = v_set(0);
        for (int64_t p = 0; p < s->depth; p++) {
            vec grown = v_add(even, load_either(s->data + p * s->stride, s->narrow, at, n));
            even = odd, odd = grown;
        }
        store(sums + at, n, v_add(load(sums + at, n), v_add(even, odd)));
    });
}

/* Adds a[rows, depth] b[depth, columns] to the waiting sums, given that block of b in panels. */
static void multiply_block(const plan *p, range rows, range columns, range depth,
                           const operand *panels, operand *strip, float *waiting) {
    const fk_product *g = p->product;
    const int64_t deep = depth.end - depth.begin;
    const int64_t tiles = p->strip_rows / TILE_ROWS * ceil_div(columns.end - columns.begin, PANEL);
    const bool first = depth.begin == 0, last = depth.end == g->k;
    wish_list wishes;
    tile t = {.depth = {0, deep}, .c = waiting, .c_stride = PANEL,
              .wishes = &wishes};
    for (int64_t top = rows.begin; top < rows.end; top += p->strip_rows) {
        const int64_t bottom = min(rows.end, top + p->strip_rows);
        const source now = part_of(&g->a, FK_TRANSPOSED, (range){top, bottom}, depth);
        const range below = {bottom, min(rows.end, bottom + p->strip_rows)};
        const source next = part_of(&g->a, FK_TRANSPOSED, below, depth);
        errand fetching = errand_for(&next);
        const int64_t pace = ceil_div(fetching.runs * ceil_div(fetching.bytes, WISH_BYTES), max(1, tiles));
        const bool in_place = A_IN_PLACE && now.narrow && !now.across && first && last &&
                              deep % DEPTH_UNIT == 0 && now.lines % TILE_ROWS == 0;
        if (!in_place) pack_a(now, strip);
        t.a_stride = in_place ? g->a.stride : line_size(deep);
        if (g->row_sums && columns.begin == 0) add_row_sums(&now, g->row_sums + top);
        const int64_t height = ceil_div(bottom - top, TILE_ROWS), panel = panel_size(deep);
        const int64_t panel_pace = ceil_div(deep * PANEL * sizeof(operand), height * WISH_BYTES);
        t.b = panels;
        for (int64_t j = columns.begin; j < columns.end; j += PANEL, t.b += panel) {
            const operand *after = j + PANEL < columns.end ? t.b + panel : panels;
            errand following = {(const char *)after, 1, 0, deep * PANEL * sizeof(operand), 0};
            t.a = in_place ? (const operand *)now.data : strip;
            for (int64_t i = top; i < bottom; i += TILE_ROWS, t.a += TILE_ROWS * t.a_stride) {
                t.columns = min(PANEL, columns.end - j), t.addend = first ? NULL : t.c;
                wishes.count = 0;
                if (!(first && last)) wish_for_tile(&wishes, t.c, PANEL, false, 0, 0);
                if (last) wish_for_results(&wishes, g, i, j);
                wish_for(&wishes, &fetching, pace);
                wish_for(&wishes, &following, panel_pace);
                multiply_tile(&t);
                if (last) finish_tile(g, t.c, (range){i, min(bottom, i + TILE_ROWS)}, j, t.columns);
                if (!(first && last)) t.c += TILE_ROWS * PANEL;
            }
        }
    }
}

/* Where a block starts in a packed B. Blocks of depth follow each other, each as wide as B. */
static int64_t packed_offset(int64_t n, int64_t full_depth, range depth, int64_t column) {
    return depth.begin / full_depth * ceil_div(n, PANEL) * panel_size(full_depth) +
           column / PANEL * panel_size(depth.end - depth.begin);
}

static void multiply_columns(const plan *p, range rows, range columns, float *scratch) {
    const fk_product *g = p->product;
    float *strip = scratch + p->block_floats, *waiting = strip + p->strip_floats;
    /* With k = 0 there is still one pass, for the bias and the addend. */
    for (int64_t level = 0; level < max(1, ceil_div(g->k, p->depth)); level++) {
        range depth = {level * p->depth, min(g->k, (level + 1) * p->depth)};
        const operand *panels = (operand *)scratch;
        if (g->b.layout == FK_PACKED)
            panels = (const operand *)g->b.data + packed_offset(g->n, p->depth, depth, columns.begin);
        else
            pack_b(part_of(&g->b, FK_PLAIN, columns, depth), (operand *)scratch);
        multiply_block(p, rows, columns, depth, panels, (operand *)strip, waiting);
    }
}

static void multiply_region(const void *argument, worker self) {
    const plan *p = argument;
    const fk_product *g = p->product;
    region mine = thread_region(g->m, max(1, g->n), g->b.layout == FK_PACKED, self.index, self.count);
    const int64_t top = mine.rows.begin, height = mine.rows.end - top;
    const int64_t left = mine.columns.begin, width = mine.columns.end - left;
    const int64_t runs = ceil_div(height, MOST_ROWS), blocks = ceil_div(width, p->columns);
    begin_tiles();
    for (int64_t run = 0; run < runs; run++)
        for (int64_t block = 0; block < blocks; block++) {
            range rows = share(height, TILE_ROWS, run, runs);
            range columns = share(width, PANEL, block, blocks);
            multiply_columns(p, (range){top + rows.begin, top + rows.end},
                             (range){left + columns.begin, min(g->n, left + columns.end)},
                             self.scratch);
        }
    end_tiles();
}

int fk_gemm(const fk_context *context, const fk_product *g) {
    const fk_blocks *blocks = &context->blocks;
    plan p = {.product = g, .depth = block_depth(blocks, g->k, DEPTH_UNIT)};
    /* A shallow block may be wider. With n = 0, one empty block still gives the row sums. */
    p.columns = round_up(max(1, min(g->n, blocks->columns * blocks->depth / p.depth)), PANEL);
    p.strip_rows = round_up(blocks->strip, TILE_ROWS);
    p.strip_floats = round_up(floats_for(p.strip_rows * line_size(p.depth)), LINE);
    p.block_floats = g->b.layout == FK_PACKED ? 0 : floats_for(p.columns * line_size(p.depth));
    const int64_t rows = round_up(min(g->m, MOST_ROWS), TILE_ROWS);
    const int64_t waiting = g->k > p.depth ? rows * p.columns : TILE_ROWS * PANEL;
    const int64_t threads = threads_for(context, g->m * g->n * (g->k / LANES + 1));
    return run_workers(threads, p.block_floats + p.strip_floats + waiting, multiply_region, &p);
}

typedef struct {
    int64_t k, n, depth;
    const fk_matrix *b;
    operand *packed;
} packing;

/* Threads divide the columns as they do in a product, and so first touch what they will read. */
static void pack_columns(const void *argument, worker self) {
    const packing *job = argument;
    range columns = share(job->n, PANEL, self.index, self.count);
    for (int64_t p = 0; p < max(1, job->k); p += job->depth) {
        range depth = {p, min(job->k, p + job->depth)};
        pack_b(part_of(job->b, FK_PLAIN, columns, depth),
               job->packed + packed_offset(job->n, job->depth, depth, columns.begin));
    }
}

int64_t fk_packed_bytes(const fk_context *context, int64_t k, int64_t n) {
    int64_t depth = block_depth(&context->blocks, k, DEPTH_UNIT);
    return max(1, ceil_div(k, depth)) * ceil_div(n, PANEL) * panel_size(depth) * sizeof(operand);
}

void fk_pack(const fk_context *context, int64_t k, int64_t n, const fk_matrix *b, void *packed) {
    packing job = {k, n, block_depth(&context->blocks, k, DEPTH_UNIT), b, packed};
    run_workers(threads_for(context, k * n), 0, pack_columns, &job);
}
