/* Memory that is needed soon, which tiles ask for a wish at a time between their steps. All at
 * once, the requests would outnumber the misses that a core can have under way, and stall it. */
#pragma once

#include "../driver/common.h"

enum { LINE_BYTES = LINE * sizeof(float), WISH_BYTES = LINE_BYTES > 128 ? LINE_BYTES : 128 };

/* Runs of equal length. */
typedef struct {
    const char *start;
    int64_t runs, stride, wishes_in_run;
} errand;

/* A place in a list of errands, whose last never ends. */
typedef struct {
    errand *now;
    const char *next;
    int64_t left_in_run;
} cursor;

INLINE void grant(cursor *c) {
    if (__builtin_expect(--c->left_in_run < 0, 0)) {
        if (--c->now->runs < 0) (++c->now)->runs--;
        c->next = c->now->start, c->left_in_run = c->now->wishes_in_run - 1;
        c->now->start += c->now->stride;
    }
#pragma GCC unroll 2
    for (int at = 0; at < WISH_BYTES; at += LINE_BYTES) __builtin_prefetch(c->next + at, 0, 2);
    c->next += WISH_BYTES;
}

typedef struct {
    int64_t count, wishes;
    errand list[12];
} errands;

INLINE errand errand_for(const void *start, int64_t runs, int64_t stride, int64_t bytes) {
    const bool aligned = ((uintptr_t)start | stride) % LINE_BYTES == 0;
    const int64_t wishes = ceil_div(aligned ? bytes : bytes + LINE_BYTES - 1, WISH_BYTES);
    return (errand){start, bytes > 0 ? runs : 0, stride, wishes};
}

INLINE void add_errand(errands *e, errand more) {
    if (more.runs > 0) e->list[e->count++] = more, e->wishes += more.runs * more.wishes_in_run;
}

/* Takes the first of `shares` parts from what is left of an errand. */
INLINE void add_share(errands *e, errand *rest, int64_t shares) {
    errand taken = *rest;
    taken.runs = ceil_div(rest->runs, shares);
    add_errand(e, taken);
    rest->runs -= taken.runs, rest->start += taken.runs * rest->stride;
}

INLINE cursor begin_errands(errands *e) {
    e->list[e->count] = (errand){(const char *)e, INT64_MAX, 0, 1};
    return (cursor){e->list, NULL, 0};
}
