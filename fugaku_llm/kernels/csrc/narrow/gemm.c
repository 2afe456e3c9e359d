/* The matrix product on 16-bit operands.
 *
 * A packed block of B stays in cache while a run of A's rows passes it in strips. The tiles of one
 * strip ask for all that the next will touch, and the last strips for what is packed next, so cache
 * misses hide behind the arithmetic. Between blocks of depth, sums wait as floats in the order that
 * tiles meet them, and c is written once.
 */
#include "../driver/grid.h"
#include "finish.h"

typedef struct {
    const fk_product *product;
    int64_t depth, columns, group_columns, run_rows, strip_rows;
    int64_t closing_rows, ahead_bytes; /* which rows ask for what is packed next, and how much */
    bool a_in_place, b_outgrows_l2, streaming;
    bool keep_a; /* packed at every depth, for the later blocks of columns */
    int64_t b_size, a_size; /* of the scratch, in operands */
} plan;

/* A thread's part of the product, and its scratch. */
typedef struct {
    const plan *plan;
    region mine;
    int64_t runs, blocks;
    operand *b, *a;
    float *waiting;
    outbox *outbox;
} task;

/* One run of rows against one block of B, and the strip that it has reached. */
typedef struct {
    int64_t run, block;
    range rows, columns, depth, strip;
} pass;

INLINE range span(int64_t begin, int64_t most, int64_t end) {
    return (range){begin, min(end, begin + most)};
}

INLINE range part(range whole, int64_t unit, int64_t index, int64_t count) {
    const range r = share(length(whole), unit, index, count);
    return (range){whole.begin + r.begin, whole.begin + r.end};
}

static source part_of(const fk_matrix *m, fk_layout across, range lines, range depth) {
    source s = {.data = m->data, .stride = m->stride * element_bytes(m->narrow),
                .lines = lines.end - lines.begin, .depth = depth.end - depth.begin,
                .narrow = m->narrow, .across = m->layout == across};
    s.data = address(&s, lines.begin, depth.begin);
    return s;
}

/* Where a block starts in a packed B. Blocks of depth follow each other, each as wide as B. */
static int64_t packed_offset(int64_t n, int64_t full_depth, range depth, int64_t column) {
    return depth.begin / full_depth * ceil_div(n, PANEL) * panel_size(full_depth) +
           column / PANEL * panel_size(depth.end - depth.begin);
}

/* With k = 0 there is still one pass, for the bias and the addend. */
static pass first_pass(const task *t, int64_t run, int64_t block) {
    pass s = {run, block, .depth = span(0, t->plan->depth, t->plan->product->k)};
    s.rows = part(t->mine.rows, TILE_ROWS, run, t->runs);
    s.columns = part(t->mine.columns, PANEL, block, t->blocks);
    s.columns.end = min(s.columns.end, t->plan->product->n);
    s.strip = span(s.rows.begin, t->plan->strip_rows, s.rows.end);
    return s;
}

static pass next_pass(const task *t, pass s) {
    const int64_t k = t->plan->product->k;
    if (s.depth.end < k) s.depth = span(s.depth.end, t->plan->depth, k);
    else if (s.block + 1 < t->blocks) return first_pass(t, s.run, s.block + 1);
    else return first_pass(t, s.run + 1, 0);
    return s;
}

INLINE bool packs_a(const task *t, const pass *s) {
    return !t->plan->a_in_place && !(t->plan->keep_a && s->block);
}

INLINE bool packs_b(const task *t, const pass *s) {
    const fk_product *g = t->plan->product;
    return g->b.layout != FK_PACKED && !(s->run && t->blocks == 1 && g->k <= t->plan->depth);
}

static operand *packed_strip(const task *t, const pass *s) {
    const plan *p = t->plan;
    const int64_t level = p->keep_a ? s->depth.begin / p->depth : 0;
    return t->a + level * p->run_rows * line_size(p->depth) +
           (s->strip.begin - s->rows.begin) * line_size(length(s->depth));
}

static const operand *panels_of(const task *t, const pass *s, int64_t column) {
    const fk_product *g = t->plan->product;
    if (g->b.layout == FK_PACKED)
        return (const operand *)g->b.data + packed_offset(g->n, t->plan->depth, s->depth, column);
    return t->b + (column - s->columns.begin) * line_size(length(s->depth));
}

static float *waiting_of(const task *t, const pass *s, int64_t column) {
    return t->waiting + (s->strip.begin - s->rows.begin) * round_up(length(s->columns), PANEL) +
           (column - s->columns.begin) * round_up(length(s->strip), TILE_ROWS);
}

/* A strip meets the block a group of panels at a time, and the errands look one group ahead. */
INLINE range group_at(const plan *p, const pass *s, int64_t column) {
    return span(column, p->group_columns, s->columns.end);
}

INLINE errand packed_errand(const operand *start, int64_t lines, range depth) {
    return errand_for(start, lines, line_size(length(depth)) * sizeof *start,
                      line_size(length(depth)) * sizeof *start);
}

static errand strip_errand(const task *t, const pass *s) {
    const fk_matrix *a = &t->plan->product->a;
    if (t->plan->a_in_place) return source_errand(part_of(a, FK_TRANSPOSED, s->strip, s->depth));
    return packed_errand(packed_strip(t, s), round_up(length(s->strip), TILE_ROWS), s->depth);
}

/* As much as cache has room for, of what a pass will begin by reading. */
static errand opening_errand(const task *t, const pass *s) {
    const fk_product *g = t->plan->product;
    errand e = {0};
    if (s->run == t->runs) return e;
    if (packs_b(t, s)) e = source_errand(part_of(&g->b, FK_PLAIN, s->columns, s->depth));
    else if (packs_a(t, s)) e = source_errand(part_of(&g->a, FK_TRANSPOSED, s->rows, s->depth));
    else e = packed_errand(panels_of(t, s, s->columns.begin), length(s->columns), s->depth);
    e.runs = min(e.runs, t->plan->ahead_bytes / WISH_BYTES / max(1, e.wishes_in_run));
    return e;
}

static void ask_for_matrix(errands *e, const void *matrix, int64_t stride, bool narrow, range rows,
                           range columns) {
    const int64_t size = element_bytes(narrow), corner = (rows.begin * stride + columns.begin);
    if (matrix)
        add_errand(e, errand_for((const char *)matrix + corner * size, length(rows), stride * size,
                                 length(columns) * size));
}

static void ask_for_group(errands *e, const task *t, const pass *s, range group) {
    const fk_product *g = t->plan->product;
    const int64_t width = round_up(length(group), PANEL);
    const int64_t sums = width * round_up(length(s->strip), TILE_ROWS);
    if (t->plan->b_outgrows_l2)
        add_errand(e, packed_errand(panels_of(t, s, group.begin), width, s->depth));
    if (g->k > t->plan->depth)
        add_errand(e, errand_for(waiting_of(t, s, group.begin), 1, 0, sums * sizeof(float)));
    if (s->depth.end < g->k) return;
    if (g->addend != g->c)
        ask_for_matrix(e, g->addend, g->addend_stride, g->c_narrow, s->strip, group);
    const void *touched[] = {g->preactivation, g->gate, g->c, g->activated, g->grad_gate};
    for (int i = 0; i < (t->plan->streaming ? 2 : 5); i++)
        ask_for_matrix(e, touched[i], g->c_stride, g->c_narrow, s->strip, group);
}

/* Adds to the waiting sums, or finishes them. */
static void multiply_group(const task *t, const pass *s, range group, errands *e) {
    const plan *p = t->plan;
    const fk_product *g = p->product;
    const bool first = s->depth.begin == 0, last = s->depth.end == g->k;
    const int64_t deep = length(s->depth);
    const int64_t tiles = ceil_div(length(s->strip), TILE_ROWS) * ceil_div(length(group), PANEL);
    const operand *strip = !p->a_in_place ? packed_strip(t, s)
        : (const operand *)g->a.data + s->strip.begin * g->a.stride + s->depth.begin;
    const int64_t a_tile = p->a_in_place ? TILE_ROWS * g->a.stride : tile_size(deep);
    cursor asking = begin_errands(e);
    tile now = {.b = panels_of(t, s, group.begin), .a_stride = a_tile / TILE_ROWS,
                .a_in_place = p->a_in_place, .depth = {0, deep}, .c_stride = PANEL,
                .c = first && last ? t->waiting : waiting_of(t, s, group.begin),
                .outbox = t->outbox, .errands = &asking,
                .wishes = ceil_div(e->wishes, max(1, tiles))};
    for (int64_t j = group.begin; j < group.end; j += PANEL, now.b += panel_size(deep)) {
        now.a = strip, now.columns = min(PANEL, group.end - j);
        for (int64_t i = s->strip.begin; i < s->strip.end; i += TILE_ROWS, now.a += a_tile) {
            const range rows = span(i, TILE_ROWS, s->strip.end);
            now.addend = first ? NULL : now.c;
            multiply_tile(&now);
            if (last && p->streaming && now.columns == PANEL)
                post_tile(g, now.c, rows, j, t->outbox);
            else if (last)
                finish_tile(g, now.c, rows, j, now.columns);
            if (!(first && last)) now.c += TILE_ROWS * PANEL;
        }
    }
}

/* Of the values before rounding. */
static void add_row_sums(const source *s, float *sums) {
    enum { RUN = 16 };
    for (int64_t first = 0; first < s->depth; first += RUN)
        FOR_VECTORS(s->lines, {
            vec sum = v_set(0);
            for (int64_t p = first; p < min(s->depth, first + RUN); p++)
                sum = v_add(sum, load_either(s->data + p * s->stride, s->narrow, at, n));
            store(sums + at, n, v_add(load(sums + at, n), sum));
        });
}

static void pack_operands(const task *t, const pass *s) {
    const fk_product *g = t->plan->product;
    const source a = part_of(&g->a, FK_TRANSPOSED, s->rows, s->depth);
    if (packs_a(t, s)) pack_a(a, packed_strip(t, s));
    if (g->row_sums && s->columns.begin == 0) add_row_sums(&a, g->row_sums + s->rows.begin);
    if (packs_b(t, s)) pack_b(part_of(&g->b, FK_PLAIN, s->columns, s->depth), t->b);
}

static void multiply_pass(const task *t, pass s, const pass *next) {
    const plan *p = t->plan;
    const int64_t strip_rows = p->strip_rows;
    const int64_t groups = max(1, ceil_div(length(s.columns), p->group_columns));
    errand opening = opening_errand(t, next);
    for (pass below = s; length(s.strip); s = below) {
        below.strip = span(s.strip.end, strip_rows, s.rows.end);
        const pass *after = length(below.strip) ? &below : next->run < t->runs ? next : NULL;
        errand strip = {0};
        if (after == &below || (after && !packs_a(t, after))) strip = strip_errand(t, after);
        const int64_t rows_left = s.rows.end - s.strip.begin;
        range group = group_at(p, &s, s.columns.begin);
        for (int64_t left = groups; left > 0; left--, group = group_at(p, &s, group.end)) {
            errands e;
            e.count = e.wishes = 0;
            if (left > 1) ask_for_group(&e, t, &s, group_at(p, &s, group.end));
            else if (after) ask_for_group(&e, t, after, group_at(p, after, after->columns.begin));
            add_share(&e, &strip, left);
            if (rows_left <= p->closing_rows)
                add_share(&e, &opening, (ceil_div(rows_left, strip_rows) - 1) * groups + left);
            multiply_group(t, &s, group, &e);
        }
    }
}

static void multiply_share(const void *argument, worker self) {
    const plan *p = argument;
    const fk_product *g = p->product;
    outbox results;
    results.rows = 0, results.waiting = false;
    task t = {.plan = p, .b = (operand *)self.scratch, .outbox = &results};
    t.a = t.b + p->b_size, t.waiting = (float *)(t.a + p->a_size);
    const grid cut = choose_grid(g->m, max(1, g->n), g->b.layout == FK_PACKED, self.count);
    begin_tiles();
    for (int64_t band = 0; band < cut.bands; band++) {
        t.mine = thread_region(&cut, self.index, band);
        if (!(t.runs = ceil_div(length(t.mine.rows), p->run_rows))) continue;
        t.blocks = ceil_div(length(t.mine.columns), p->columns);
        for (pass s = first_pass(&t, 0, 0), next; s.run < t.runs; s = next) {
            next = next_pass(&t, s);
            pack_operands(&t, &s);
            multiply_pass(&t, s, &next);
        }
    }
    send_rest(&results, 0);
    end_tiles();
}

static plan make_plan(const fk_blocks *blocks, const fk_product *g, int64_t threads) {
    const grid cut = choose_grid(g->m, max(1, g->n), g->b.layout == FK_PACKED, threads);
    const int64_t block_bytes = blocks->columns * blocks->depth * sizeof(operand);
    const int64_t room = min(block_bytes, L2_BYTES / 2);
    plan p = {.product = g, .depth = block_depth(blocks, g->k, DEPTH_UNIT)};
    const int64_t levels = max(1, ceil_div(g->k, p.depth)), line = line_size(p.depth);
    /* A shallow block may be wider. With n = 0, one empty block still gives the row sums. */
    p.columns = round_up(max(1, min(g->n, blocks->columns * blocks->depth / p.depth)), PANEL);
    p.strip_rows = round_up(blocks->strip, TILE_ROWS);
    /* Memory serves long runs twice as fast, so the lowest strips ask for whole rows. */
    const bool low = p.strip_rows <= 32;
    p.group_columns = low ? p.columns : round_up(64, PANEL);
    p.b_outgrows_l2 = p.columns * p.depth * (int64_t)sizeof(operand) > L2_BYTES * 3 / 4;
    p.streaming = may_stream(g) && g->m * g->n * element_bytes(g->c_narrow) >= threads * room;
    p.a_in_place = A_IN_PLACE && g->a.narrow && g->a.layout == FK_PLAIN && (low || levels == 1) &&
                   g->k % DEPTH_UNIT == 0 && g->m % TILE_ROWS == 0;
    /* Short runs bound the waiting sums, but B is packed again for each. */
    const int64_t most_rows = min(4 * blocks->depth, 2304);
    p.closing_rows = most_rows / 4, p.ahead_bytes = room * 5 / 8;
    int64_t rows = min(cut.rows + TILE_ROWS, most_rows);
    if (!p.a_in_place && cut.columns > p.columns) {
        const int64_t fitting = 12 * room / sizeof(operand) / (levels * line);
        if ((p.keep_a = fitting >= min(rows, p.closing_rows))) rows = min(rows, fitting);
    } else if (!p.a_in_place && levels == 1) {
        /* B is packed only once, so runs may be short enough to stay in cache. */
        rows = min(rows, max(p.strip_rows, room / 2 / sizeof(operand) / p.depth));
    }
    p.run_rows = round_up(rows, TILE_ROWS);
    p.a_size = p.a_in_place ? 0 : round_up((p.keep_a ? levels : 1) * p.run_rows * line, 2 * LINE);
    p.b_size = g->b.layout == FK_PACKED ? 0 : round_up(p.columns * line, 2 * LINE);
    return p;
}

int fk_gemm(const fk_context *context, const fk_product *g) {
    const int64_t threads = threads_for(context, g->m * g->n * (g->k / LANES + 1));
    const plan p = make_plan(&context->blocks, g, threads);
    const int64_t waiting = g->k > p.depth ? p.run_rows * p.columns : TILE_ROWS * PANEL;
    const int64_t packed = (p.a_size + p.b_size) * sizeof(operand) / sizeof(float);
    return run_workers(threads, packed + waiting, multiply_share, &p);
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
