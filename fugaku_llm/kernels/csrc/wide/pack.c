#include "pack.h"

/* A new row starts on another page, where the hardware's prefetcher has yet to find it. */
enum { ROWS_AHEAD = 4 };

void copy_rows(const float *from, int64_t from_stride, int64_t rows, int64_t width, float *to,
               int64_t to_stride) {
    for (int64_t i = 0; i < rows; i++, from += from_stride, to += to_stride) {
        if (i + ROWS_AHEAD < rows) prefetch(from + ROWS_AHEAD * from_stride, width);
        FOR_VECTORS(width, v_store(to + at, load(from + at, n)));
    }
}

void pack_block(const fk_matrix *b, range rows, range columns, float *to, int64_t panel_stride) {
    int64_t depth = rows.end - rows.begin, width = columns.end - columns.begin;
    int64_t stride = b->stride, whole = width / PANEL;
    if (width % PANEL) memset(to + whole * panel_stride, 0, depth * PANEL * sizeof *to);
    if (b->layout == FK_TRANSPOSED) {
        const float *from = (const float *)b->data + columns.begin * stride + rows.begin;
        for (int64_t j = 0; j < width; j += PANEL, to += panel_stride)
            transpose(from + j * stride, stride, min(PANEL, width - j), depth, to, PANEL);
        return;
    }
    const float *from = (const float *)b->data + rows.begin * stride + columns.begin;
    for (int64_t p = 0; p < depth; p++, from += stride, to += PANEL) {
        for (int64_t panel = 0; panel < whole; panel++) {
            const float *source = from + panel * PANEL;
            for (int j = 0; j < PANEL; j += LINE)
                __builtin_prefetch(source + ROWS_AHEAD * stride + j, 0, 2);
#pragma GCC unroll 4
            for (int j = 0; j < TILE_VECTORS; j++)
                v_store(to + panel * panel_stride + j * LANES, v_load(source + j * LANES));
        }
        FOR_VECTORS(width % PANEL,
                    v_store(to + whole * panel_stride + at, load(from + whole * PANEL + at, n)));
    }
}

typedef struct {
    int64_t k, n, depth;
    const fk_matrix *b;
    float *packed;
} packing;

/* Threads divide the columns here as they do in a product, so that on a machine with several
 * memories a panel is first touched near the cores that will read it. */
static void pack_columns(const void *argument, worker self) {
    const packing *job = argument;
    range columns = share(job->n, PANEL, self.index, self.count);
    int64_t panel_stride = panel_size(job->depth);
    float *to = job->packed + columns.begin / PANEL * panel_stride;
    for (int64_t p = 0; p < job->k; p += job->depth, to += ceil_div(job->n, PANEL) * panel_stride)
        pack_block(job->b, (range){p, min(job->k, p + job->depth)}, columns, to, panel_stride);
}

int64_t fk_packed_bytes(const fk_context *context, int64_t k, int64_t n) {
    int64_t depth = block_depth(&context->blocks, k, SQUARE);
    return ceil_div(k, depth) * ceil_div(n, PANEL) * panel_size(depth) * sizeof(float);
}

void fk_pack(const fk_context *context, int64_t k, int64_t n, const fk_matrix *b, void *packed) {
    packing job = {k, n, block_depth(&context->blocks, k, SQUARE), b, packed};
    run_workers(threads_for(context, k * n), 0, pack_columns, &job);
}
