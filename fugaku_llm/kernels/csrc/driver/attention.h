/* What attention's schedule and softmax share with its products, which each number format has. */
#pragma once

#include "common.h"

typedef struct job job;

/* A thread's scratch. Arrays that end in _t are [size][query]. */
typedef struct {
    float *result_t, *scores, *top, *total;
    uint32_t *row_keys;
    float *starts;      /* of each query's document, or null */
    float *grad_scores; /* backward only */
    float *operands;    /* the products' own */
    int64_t floats;
} workspace;

struct job {
    const fk_attention *attention;
    const fk_activation *grad_out;
    fk_activation *grad_heads;
    void (*attend)(const job *, const workspace *, int64_t head, int64_t block, float *key_sums);
    int64_t window, queries, keys, query_blocks, key_blocks;
    int64_t key_rows;                  /* of scratch arrays: `keys`, in whole tiles */
    int64_t query_stride, size_stride; /* of scratch rows that run along queries, along a head */
    float *key_sums; /* for each head at work: [key_blocks][key, value][key_rows][size_stride] */
    _Atomic int64_t *next_task;
    _Atomic int64_t *turns; /* [heads][key_blocks]: query blocks that have added their gradient */
};

/* One head's block of queries, and the block of keys it is meeting. */
typedef struct {
    int64_t first_query, queries, lanes; /* lanes: queries, rounded up to whole vectors */
    int64_t first_key, keys;
    const fk_activation *query, *key; /* the first query, and the head's key at time 0 */
    int64_t out_offset, row;          /* of the head at time 0 */
    int64_t qkv_stride, out_stride;
    float scale;
} block;

/* How many of the block's keys the panel that holds query `i` can see. */
INLINE int64_t visible_keys(const block *b, int64_t i) {
    int64_t end = min(b->queries, (i / PANEL + 1) * PANEL);
    return max(0, min(b->keys, b->first_query + end - b->first_key));
}

/* The two sides of each product: keys go with queries, and values with the output's gradient. */
typedef enum { KEYS, VALUES } side;

int64_t operand_floats(const job *j);

/* Take the block's queries, with their `grad_out` in backward; and its keys and values. */
void load_queries(const job *j, const workspace *w, const block *b, const fk_activation *grad_out);
void load_keys(const job *j, const workspace *w, const block *b);

/* scores[key][query] = key . query, or value . grad_out, for the panel at query `i`. */
void score_panel(const job *j, const workspace *w, const block *b, int64_t i, side s,
                 float *scores);

/* result_t[:, query] += the sum of keys or values, weighed by scores[key][query], for that panel.
 * Forward mixes only values, and backward only keys. */
void mix_panel(const job *j, const workspace *w, const block *b, int64_t i, side s,
               const float *scores);

/* to[key] (+)= the sum of queries or their grad_out, weighed by scores[key][query]. */
void spread_to_keys(const job *j, const workspace *w, const block *b, side s, const float *scores,
                    float *to, bool add);

/* to[query] = result_t[:, query] */
void store_result(const job *j, const workspace *w, const block *b, fk_activation *to,
                  int64_t stride);
