/* Attention's products on 16-bit operands. Scores stay floats until a product packs them. */
#include "../driver/attention.h"
#include "../driver/transpose.h"
#include "format.h"

/* The packed operands. Those up to BY_QUERY come in pairs, one for each side. */
enum { BY_KEY = 0, BY_QUERY_T = 2, BY_QUERY = 4, BY_KEY_T = 6, SCORES, SLOTS };

/* Room for any of them, and for the result in floats. */
INLINE int64_t slot_floats(const job *j) {
    const int64_t size = j->attention->size, longer = max(j->key_rows, j->queries);
    const int64_t lines = max(longer, round_up(size, PANEL)) + TILE_ROWS;
    return round_up(lines * line_size(max(longer, size)) / 2, LINE) + LINE;
}

INLINE operand *slot(const job *j, const workspace *w, int index) {
    return (operand *)(w->operands + index * slot_floats(j));
}

int64_t operand_floats(const job *j) { return SLOTS * slot_floats(j); }

/* Rows of a head's size, as lines or, if `across`, as the depth. */
INLINE source heads(const job *j, const fk_activation *from, int64_t stride, int64_t rows,
                    bool across) {
    const int64_t size = j->attention->size;
    return (source){(const char *)from, stride * sizeof *from, across ? size : rows,
                    across ? rows : size, true, across};
}

void load_queries(const job *j, const workspace *w, const block *b, const fk_activation *grad_out) {
    for (side s = KEYS; s <= (grad_out ? VALUES : KEYS); s++) {
        const fk_activation *from = s == KEYS ? b->query : grad_out;
        const int64_t stride = s == KEYS ? b->qkv_stride : b->out_stride;
        if (grad_out) pack_b(heads(j, from, stride, b->queries, true), slot(j, w, BY_QUERY + s));
        pack_b(heads(j, from, stride, b->queries, false), slot(j, w, BY_QUERY_T + s));
    }
}

void load_keys(const job *j, const workspace *w, const block *b) {
    const fk_activation *key = b->key + b->first_key * b->qkv_stride;
    const fk_activation *value = key + j->attention->size, *mixed = j->grad_heads ? key : value;
    pack_a(heads(j, key, b->qkv_stride, b->keys, false), slot(j, w, BY_KEY + KEYS));
    if (j->grad_heads)
        pack_a(heads(j, value, b->qkv_stride, b->keys, false), slot(j, w, BY_KEY + VALUES));
    pack_a(heads(j, mixed, b->qkv_stride, b->keys, true), slot(j, w, BY_KEY_T));
}

void score_panel(const job *j, const workspace *w, const block *b, int64_t i, side s,
                 float *scores) {
    const int64_t size = j->attention->size;
    tile t = {.a = slot(j, w, BY_KEY + s), .a_stride = line_size(size), .depth = {0, size},
              .b = slot(j, w, BY_QUERY_T + s) + i / PANEL * panel_size(size),
              .columns = min(PANEL, b->lanes - i), .c_stride = j->query_stride};
    for (int64_t key = 0, keys = visible_keys(b, i); key < keys; key += TILE_ROWS) {
        t.c = scores + key * t.c_stride + i;
        multiply_tile(&t);
        t.a += tile_size(size);
    }
}

void mix_panel(const job *j, const workspace *w, const block *b, int64_t i, side s,
               const float *scores) {
    (void)s; /* load_keys knew which. */
    const int64_t keys = visible_keys(b, i), columns = min(PANEL, b->lanes - i);
    if (!keys) return;
    tile t = {.a = slot(j, w, BY_KEY_T), .a_stride = line_size(b->keys), .b = slot(j, w, SCORES),
              .depth = {0, keys}, .columns = columns, .c_stride = j->query_stride};
    const int64_t stride = j->query_stride * sizeof *scores;
    pack_b((source){(const char *)(scores + i), stride, columns, keys, false, true},
           slot(j, w, SCORES));
    for (int64_t d = 0; d < j->attention->size; d += TILE_ROWS, t.a += tile_size(b->keys)) {
        t.addend = t.c = w->result_t + d * t.c_stride + i;
        multiply_tile(&t);
    }
}

void spread_to_keys(const job *j, const workspace *w, const block *b, side s, const float *scores,
                    float *to, bool add) {
    const int64_t size = j->attention->size, stride = j->query_stride * sizeof *scores;
    tile t = {.a = slot(j, w, SCORES), .a_stride = line_size(b->queries),
              .c_stride = j->size_stride};
    pack_a((source){(const char *)scores, stride, b->keys, b->queries, false, false},
           slot(j, w, SCORES));
    for (int64_t key = 0; key < b->keys; key += TILE_ROWS, t.a += tile_size(b->queries)) {
        const int64_t blind = max(0, b->first_key + key - b->first_query);
        t.depth = (range){blind / DEPTH_UNIT * DEPTH_UNIT, b->queries};
        t.b = slot(j, w, BY_QUERY + s);
        for (int64_t d = 0; d < size; d += PANEL, t.b += panel_size(b->queries)) {
            t.columns = min(PANEL, size - d), t.c = to + key * t.c_stride + d;
            t.addend = add ? t.c : NULL;
            multiply_tile(&t);
        }
    }
}

/* The products are over, so their first two slots are free. */
void store_result(const job *j, const workspace *w, const block *b, fk_activation *to,
                  int64_t stride) {
    const int64_t size = j->attention->size;
    transpose(w->result_t, j->query_stride, size, b->queries, w->operands, size);
    for (int64_t i = 0; i < b->queries; i++)
        FOR_VECTORS(size, store(to + i * stride + at, n, load(w->operands + i * size + at, n)));
}
