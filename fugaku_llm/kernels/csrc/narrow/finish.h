/* From a tile's finished sums to the product's results. */
#pragma once

#include "../driver/epilogue.h"
#include "format.h"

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
            if (addend)
                sum = v_add(sum, load_either(addend + i * addend_stride, narrow, j + at, n));
            if (narrow) store((fk_bfloat *)c + at, n, sum);
            else store((float *)c + at, n, sum);
        });
}

static void finish_tile(const fk_product *g, const float *sums, range rows, int64_t j,
                        int64_t width) {
    if (width < PANEL) store_sums(g, sums, rows, j, width, g->c_narrow);
    else if (g->c_narrow) store_sums(g, sums, rows, j, PANEL, true);
    else store_sums(g, sums, rows, j, PANEL, false);
    if (g->activated) activate(g, rows.begin, length(rows), (range){j, j + width});
}

#ifdef FK_AMX_BF16
#include "outbox.h"

INLINE bool may_stream(const fk_product *g) {
    const int64_t size = element_bytes(g->c_narrow);
    const uintptr_t starts = (uintptr_t)g->c | (uintptr_t)g->activated | (uintptr_t)g->grad_gate;
    return g->addend != g->c && (starts | g->c_stride * size) % LINE_BYTES == 0;
}

INLINE const fk_activation *gathered(const fk_activation *from, int64_t corner, int64_t stride,
                                     int64_t rows, __m512i *to) {
    for (int64_t i = 0; from && i < rows; i++)
        to[i] = _mm512_loadu_si512(from + corner + i * stride);
    return from ? (const fk_activation *)to : NULL;
}

/* Finishes a whole panel's width into the outbox. */
static void post_tile(const fk_product *g, const float *sums, range rows, int64_t j, outbox *o) {
    const int64_t size = element_bytes(g->c_narrow), corner = rows.begin * g->c_stride + j;
    char *to = (char *)g->c + corner * size;
    const bool second = o->rows && to == o->to[0] + LINE_BYTES;
    if (!second) {
        send_rest(o, 0);
        o->results = g->grad_gate ? 3 : g->activated ? 2 : 1, o->to[0] = to;
        if (g->activated) o->to[1] = (char *)(g->activated + corner);
        if (g->grad_gate) o->to[2] = (char *)(g->grad_gate + corner);
    }
    o->rows = length(rows), o->stride = g->c_stride * size, o->narrow = g->c_narrow;
    o->paired = second || !o->narrow, o->waiting = !o->paired && (uintptr_t)to % WISH_BYTES == 0;
    o->from = (const __m512i *)sums;
    if (!g->c_narrow && !g->bias && !g->addend) return;
    __m512i inputs[2][TILE_ROWS];
    const int64_t addend_corner = (rows.begin * g->addend_stride + j) * size;
    const fk_product near = {
        .c = o->lines[0] + second * TILE_ROWS, .c_stride = PANEL, .c_narrow = g->c_narrow,
        .bias = g->bias ? g->bias + j : NULL, .addend_stride = g->addend_stride,
        .addend = g->addend ? (const char *)g->addend + addend_corner : NULL,
        .preactivation = gathered(g->preactivation, corner, g->c_stride, o->rows, inputs[0]),
        .gate = gathered(g->gate, corner, g->c_stride, o->rows, inputs[1]),
        .activated = g->activated ? (fk_activation *)(o->lines[1] + second * TILE_ROWS) : NULL,
        .grad_gate = (fk_activation *)(o->lines[2] + second * TILE_ROWS)};
    finish_tile(&near, sums, (range){0, o->rows}, 0, PANEL);
    o->from = o->lines[0];
}

#else
typedef struct outbox { int64_t rows, waiting; } outbox;
#define may_stream(product) false
#define post_tile(product, sums, rows, j, outbox) (void)0
#define send_rest(outbox, sent) (void)0
#endif
