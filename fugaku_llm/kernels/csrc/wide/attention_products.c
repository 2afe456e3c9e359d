/* Attention's products in fp32, on copies of its inputs that stay in cache. */
#include "../driver/attention.h"
#include "pack.h"
#include "tile.h"

/* For each side: [key][size], [size][query] and [query][size]. */
INLINE int64_t side_floats(const job *j) {
    return (j->keys + j->queries) * j->size_stride + j->attention->size * j->query_stride;
}

INLINE float *by_key(const job *j, const workspace *w, side s) {
    return w->operands + s * side_floats(j);
}

INLINE float *by_query_t(const job *j, const workspace *w, side s) {
    return by_key(j, w, s) + j->keys * j->size_stride;
}

INLINE float *by_query(const job *j, const workspace *w, side s) {
    return by_query_t(j, w, s) + j->attention->size * j->query_stride;
}

int64_t operand_floats(const job *j) { return 2 * side_floats(j); }

void load_queries(const job *j, const workspace *w, const block *b, const float *grad_out) {
    const int64_t size = j->attention->size;
    for (side s = KEYS; s <= (grad_out ? VALUES : KEYS); s++) {
        const float *from = s == KEYS ? b->query : grad_out;
        const int64_t stride = s == KEYS ? b->qkv_stride : b->out_stride;
        float *to = by_query_t(j, w, s);
        if (grad_out) copy_rows(from, stride, b->queries, size, by_query(j, w, s), j->size_stride);
        if (b->lanes > b->queries) memset(to, 0, size * j->query_stride * sizeof *to);
        transpose(from, stride, b->queries, size, to, j->query_stride);
    }
}

void load_keys(const job *j, const workspace *w, const block *b) {
    const int64_t size = j->attention->size;
    const float *row = b->key + b->first_key * b->qkv_stride;
    for (side s = KEYS; s <= VALUES; s++)
        copy_rows(row + s * size, b->qkv_stride, b->keys, size, by_key(j, w, s), j->size_stride);
}

void score_panel(const job *j, const workspace *w, const block *b, int64_t i, side s,
                 float *scores) {
    tile t = {.depth = j->attention->size, .a_stride = j->size_stride, .b = by_query_t(j, w, s) + i,
              .b_stride = j->query_stride, .c_stride = j->query_stride};
    for (int64_t key = 0, keys = visible_keys(b, i); key < keys; key += TILE_ROWS) {
        t.a = by_key(j, w, s) + key * t.a_stride, t.c = scores + key * t.c_stride + i;
        multiply_tile(&t, min(TILE_ROWS, keys - key), min(PANEL, b->lanes - i));
    }
}

void mix_panel(const job *j, const workspace *w, const block *b, int64_t i, side s,
               const float *scores) {
    tile t = {.depth = visible_keys(b, i), .a_stride = j->size_stride, .a_transposed = true,
              .b = scores + i, .b_stride = j->query_stride, .c_stride = j->query_stride,
              .addend_stride = j->query_stride};
    for (int64_t d = 0, size = j->attention->size; t.depth && d < size; d += TILE_ROWS) {
        t.a = by_key(j, w, s) + d, t.addend = t.c = w->result_t + d * t.c_stride + i;
        multiply_tile(&t, min(TILE_ROWS, size - d), min(PANEL, b->lanes - i));
    }
}

void spread_to_keys(const job *j, const workspace *w, const block *b, side s, const float *scores,
                    float *to, bool add) {
    tile t = {.a_stride = j->query_stride, .b_stride = j->size_stride, .c_stride = j->size_stride,
              .addend_stride = j->size_stride};
    const int64_t width = round_up(j->attention->size, LANES);
    for (int64_t key = 0; key < b->keys; key += TILE_ROWS) {
        int64_t blind = max(0, b->first_key + key - b->first_query);
        t.depth = b->queries - blind, t.a = scores + key * t.a_stride + blind;
        for (int64_t d = 0; d < width; d += PANEL) {
            t.b = by_query(j, w, s) + blind * t.b_stride + d, t.c = to + key * t.c_stride + d;
            t.addend = add ? t.c : NULL;
            multiply_tile(&t, min(TILE_ROWS, b->keys - key), min(PANEL, width - d));
        }
    }
}

void store_result(const job *j, const workspace *w, const block *b, float *to, int64_t stride) {
    transpose(w->result_t, j->query_stride, j->attention->size, b->queries, to, stride);
}
