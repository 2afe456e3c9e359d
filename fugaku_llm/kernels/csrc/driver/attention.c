/* Causal attention, a block of queries against a block of keys at a time.
 *
 * Scores are held as [key][query], so that each lane follows one query: the softmax needs no sum
 * across lanes, and the head size need not fill a vector. Tiles above the diagonal are skipped,
 * as are blocks before the window. Backward recomputes the scores from each query's log-sum-exp.
 */
#include <float.h>
#include <math.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "functions.h"
#include "pack.h"
#include "tile.h"

typedef struct job job;

/* A thread's scratch. Arrays that end in _t are [size][query]. */
typedef struct {
    float *query_t, *result_t, *key, *value, *scores, *top, *total;
    uint32_t *row_keys;
    float *grad_out_t, *query, *grad_out, *grad_scores; /* backward only */
    int64_t floats;
} workspace;

struct job {
    const fk_attention *attention;
    const float *grad_out;
    float *grad_heads;
    void (*attend)(const job *, const workspace *, int64_t head, int64_t block);
    int64_t window, queries, keys, query_blocks, key_blocks;
    int64_t query_stride, size_stride; /* of scratch rows that run along queries, along a head */
    _Atomic int64_t *next_task;
    _Atomic int64_t *turns; /* [heads][key_blocks]: query blocks that have added their gradient */
};

static workspace lay_out(const job *j, float *scratch) {
    int64_t used = 0, transposed = j->attention->size * j->query_stride;
    workspace w = {0};
#define TAKE(floats) (used += (floats), scratch ? scratch + used - (floats) : NULL)
    w.query_t = TAKE(transposed), w.result_t = TAKE(transposed);
    w.key = TAKE(j->keys * j->size_stride), w.value = TAKE(j->keys * j->size_stride);
    w.scores = TAKE(j->keys * j->query_stride);
    w.top = TAKE(j->query_stride), w.total = TAKE(j->query_stride);
    w.row_keys = (uint32_t *)TAKE(j->query_stride);
    if (j->grad_heads) {
        w.grad_out_t = TAKE(transposed), w.grad_scores = TAKE(j->keys * j->query_stride);
        w.query = TAKE(j->queries * j->size_stride), w.grad_out = TAKE(j->queries * j->size_stride);
    }
    w.floats = used;
    return w;
}

/* One head's block of queries, and the block of keys it is meeting. */
typedef struct {
    int64_t first_query, queries, lanes; /* lanes: queries, rounded up to whole vectors */
    int64_t first_key, keys;
    int64_t query_offset, key_offset, out_offset, row; /* of the head at time 0 */
    int64_t qkv_stride, out_stride;
    float scale;
} block;

/* How many of the block's keys the panel that holds query `i` can see. */
INLINE int64_t visible_keys(const block *b, int64_t i) {
    int64_t end = min(b->queries, (i / PANEL + 1) * PANEL);
    return max(0, min(b->keys, b->first_query + end - b->first_key));
}

/* x for the queries from `i` on that see `key`, and `hidden` for the others. */
INLINE vec causal(const block *b, int64_t key, int64_t i, vec x, float hidden) {
    int64_t blind = b->first_key + key - b->first_query - i;
    return blind > 0 ? v_where_less(lane_numbers(), v_set((float)blind), v_set(hidden), x) : x;
}

static void load_transposed(const job *j, const block *b, const float *from, int64_t stride,
                            float *to) {
    int64_t size = j->attention->size;
    if (b->lanes > b->queries) memset(to, 0, size * j->query_stride * sizeof *to);
    transpose(from, stride, b->queries, size, to, j->query_stride);
}

static block begin_block(const job *j, const workspace *w, int64_t head, int64_t index) {
    const fk_attention *a = j->attention;
    block b = {.first_query = index * j->queries, .scale = 1 / sqrtf((float)a->size)};
    b.queries = min(j->queries, a->time - b.first_query), b.lanes = round_up(b.queries, LANES);
    b.first_key = max(0, b.first_query - j->window + 1) / j->keys * j->keys;
    const int64_t sample = head / a->heads, own = head % a->heads;
    const int64_t group_floats = (a->group + 2) * a->size;
    b.out_stride = a->heads * a->size, b.qkv_stride = a->heads / a->group * group_floats;
    b.out_offset = sample * a->time * b.out_stride + own * a->size, b.row = head * a->time;
    const int64_t group_offset = sample * a->time * b.qkv_stride + own / a->group * group_floats;
    b.query_offset = group_offset + own % a->group * a->size;
    b.key_offset = group_offset + a->group * a->size;
    const float *query = a->qkv + b.query_offset + b.first_query * b.qkv_stride;
    load_transposed(j, &b, query, b.qkv_stride, w->query_t);
    memset(w->result_t, 0, a->size * j->query_stride * sizeof(float));
    if (a->dropout.keys)
        for (int64_t i = 0; i < b.lanes; i++)
            w->row_keys[i] = i < b.queries ? a->dropout.keys[b.row + b.first_query + i] : 0;
    return b;
}

/* Loads the keys and values from b->first_key. False when the queries see none of them. */
static bool load_keys(const job *j, const workspace *w, block *b) {
    int64_t size = j->attention->size;
    b->keys = min(j->keys, b->first_query + b->queries - b->first_key);
    if (b->keys <= 0) return false;
    const float *row = j->attention->qkv + b->key_offset + b->first_key * b->qkv_stride;
    copy_rows(row, b->qkv_stride, b->keys, size, w->key, j->size_stride);
    copy_rows(row + size, b->qkv_stride, b->keys, size, w->value, j->size_stride);
    return true;
}

/* scores[key][query] = by_key[key] . by_query_t[:, query], for the panel at query `i`. */
static void score_panel(const job *j, const block *b, int64_t i, const float *by_key,
                        const float *by_query_t, float *scores) {
    tile t = {.depth = j->attention->size, .a_stride = j->size_stride, .b = by_query_t + i,
              .b_stride = j->query_stride, .c_stride = j->query_stride};
    for (int64_t key = 0, keys = visible_keys(b, i); key < keys; key += TILE_ROWS) {
        t.a = by_key + key * t.a_stride, t.c = scores + key * t.c_stride + i;
        multiply_tile(&t, min(TILE_ROWS, keys - key), min(PANEL, b->lanes - i));
    }
}

/* Hides from that panel's queries the keys that have left their window. */
static void close_window(const job *j, const block *b, int64_t i, float *scores) {
    const int64_t end = min(b->queries, i + PANEL);
    for (int64_t key = 0; key < b->keys; key++) {
        const int64_t too_late = b->first_key + key + j->window - b->first_query;
        if (too_late >= end) return;
        for (int64_t lane = i; lane < end; lane += LANES) {
            float *at = scores + key * j->query_stride + lane;
            vec seeing = v_set((float)(too_late - lane));
            v_store(at, v_where_less(lane_numbers(), seeing, v_load(at), v_set(-INFINITY)));
        }
    }
}

/* result_t[:, query] += the sum over keys of by_key[key] scores[key][query], for that panel. */
static void mix_panel(const job *j, const block *b, int64_t i, const float *by_key,
                      const float *scores, float *result_t) {
    tile t = {.depth = visible_keys(b, i), .a_stride = j->size_stride, .a_transposed = true,
              .b = scores + i, .b_stride = j->query_stride, .c_stride = j->query_stride,
              .addend_stride = j->query_stride};
    for (int64_t d = 0, size = j->attention->size; t.depth && d < size; d += TILE_ROWS) {
        t.a = by_key + d, t.addend = t.c = result_t + d * t.c_stride + i;
        multiply_tile(&t, min(TILE_ROWS, size - d), min(PANEL, b->lanes - i));
    }
}

/* Turns one vector of queries' scores into weights, relative to each query's running maximum. */
static void update_softmax(const job *j, const workspace *w, const block b, int64_t i) {
    const fk_dropout dropout = j->attention->dropout;
    const int64_t keys = visible_keys(&b, i), stride = j->query_stride;
    float *scores = w->scores + i, *result_t = w->result_t + i;
    if (!keys) return;
    vec scale = v_set(b.scale), old_top = v_load(w->top + i), top = old_top, total = v_set(0);
    for (int64_t key = 0; key < keys; key++) {
        vec score = causal(&b, key, i, v_mul(v_load(scores + key * stride), scale), -INFINITY);
        v_store(scores + key * stride, score);
        top = v_max(score, top);
    }
    for (int64_t key = 0; key < keys; key++) {
        vec weight = exp_bounded(v_sub(v_load(scores + key * stride), top));
        total = v_add(total, weight);
        if (dropout.keys)
            weight = drop(weight, b_load(w->row_keys + i), b_set(b.first_key + key), dropout);
        v_store(scores + key * stride, weight);
    }
    vec decay = exp_bounded(v_sub(old_top, top));
    v_store(w->top + i, top);
    v_store(w->total + i, v_fma(v_load(w->total + i), decay, total));
    for (int64_t d = 0, size = j->attention->size; b.first_key && d < size; d++)
        v_store(result_t + d * stride, v_mul(v_load(result_t + d * stride), decay));
}

static void attend_forward(const job *j, const workspace *w, int64_t head, int64_t index) {
    const fk_attention *a = j->attention;
    block b = begin_block(j, w, head, index);
    for (int64_t i = 0; i < b.lanes; i++) w->top[i] = -FLT_MAX, w->total[i] = 0;
    for (; load_keys(j, w, &b); b.first_key += j->keys)
        for (int64_t i = 0; i < b.lanes; i += PANEL) {
            score_panel(j, &b, i, w->key, w->query_t, w->scores);
            close_window(j, &b, i, w->scores);
            for (int64_t lane = i; lane < min(b.lanes, i + PANEL); lane += LANES)
                update_softmax(j, w, b, lane);
            mix_panel(j, &b, i, w->value, w->scores, w->result_t);
        }
    for (int64_t i = 0; i < b.lanes; i += LANES) {
        vec inverse = v_div(v_set(1), v_load(w->total + i));
        for (int64_t d = 0; d < a->size; d++) {
            float *result = w->result_t + d * j->query_stride + i;
            v_store(result, v_mul(v_load(result), inverse));
        }
    }
    float *out = a->out + b.out_offset + b.first_query * b.out_stride;
    transpose(w->result_t, j->query_stride, a->size, b.queries, out, b.out_stride);
    for (int64_t i = 0; i < b.queries; i++)
        a->log_sums[b.row + b.first_query + i] = w->top[i] + logf(w->total[i]);
}

/* Turns scores into the weights that forward used, and the weights' gradient into the scores'.
 * `top` holds each query's log-sum-exp, and `total` its out . grad_out. */
static void differentiate_softmax(const job *j, const workspace *w, const block b, int64_t i) {
    const fk_dropout dropout = j->attention->dropout;
    const int64_t keys = visible_keys(&b, i), stride = j->query_stride;
    float *scores = w->scores + i, *grad_scores = w->grad_scores + i;
    vec scale = v_set(b.scale), log_sum = v_load(w->top + i), expected = v_load(w->total + i);
    for (int64_t key = 0; key < keys; key++) {
        vec score = v_sub(v_mul(v_load(scores + key * stride), scale), log_sum);
        vec weight = exp_bounded(causal(&b, key, i, score, -INFINITY)), kept = weight;
        if (dropout.keys)
            kept = drop(weight, b_load(w->row_keys + i), b_set(b.first_key + key), dropout);
        vec grad = v_sub(v_mul(kept, v_load(grad_scores + key * stride)), v_mul(weight, expected));
        v_store(scores + key * stride, kept);
        v_store(grad_scores + key * stride, v_mul(grad, scale));
    }
    /* A tile of keys may reach a few rows past this panel's last visible one. */
    for (int64_t key = keys; key < min(b.keys, keys + TILE_ROWS); key++) {
        v_store(scores + key * stride, v_set(0));
        v_store(grad_scores + key * stride, v_set(0));
    }
}

/* to[key] (+)= the sum over queries of scores[key][query] by_query[query] */
static void spread_to_keys(const job *j, const block *b, const float *scores, const float *by_query,
                           float *to, bool add) {
    tile t = {.a_stride = j->query_stride, .b_stride = j->size_stride,
              .c_stride = 3 * b->out_stride, .addend_stride = 3 * b->out_stride};
    for (int64_t key = 0, size = j->attention->size; key < b->keys; key += TILE_ROWS) {
        int64_t blind = max(0, b->first_key + key - b->first_query);
        t.depth = b->queries - blind, t.a = scores + key * t.a_stride + blind;
        for (int64_t row = key + TILE_ROWS; row < min(b->keys, key + 2 * TILE_ROWS); row++)
            prefetch(to + row * t.c_stride, size);
        for (int64_t d = 0; d < size; d += PANEL) {
            t.b = by_query + blind * t.b_stride + d, t.c = to + key * t.c_stride + d;
            t.addend = add ? t.c : NULL;
            multiply_tile(&t, min(TILE_ROWS, b->keys - key), min(PANEL, size - d));
        }
    }
}

/* The last block of queries that sees any of these keys, and so the first to add to them. */
INLINE int64_t last_reader(const job *j, const block *b) {
    int64_t last_key = b->first_key + j->keys - 1;
    return min(j->query_blocks - 1, (last_key + j->window - 1) / j->queries);
}

static void attend_backward(const job *j, const workspace *w, int64_t head, int64_t index) {
    const fk_attention *a = j->attention;
    block b = begin_block(j, w, head, index);
    const int64_t size = a->size, grad_stride = 3 * b.out_stride;
    const int64_t out_offset = b.out_offset + b.first_query * b.out_stride;
    const float *query = a->qkv + b.query_offset + b.first_query * b.qkv_stride;
    copy_rows(query, b.qkv_stride, b.queries, size, w->query, j->size_stride);
    copy_rows(j->grad_out + out_offset, b.out_stride, b.queries, size, w->grad_out, j->size_stride);
    load_transposed(j, &b, w->grad_out, j->size_stride, w->grad_out_t);
    for (int64_t i = b.queries; i < b.lanes; i++) w->top[i] = w->total[i] = 0;
    for (int64_t i = 0; i < b.queries; i++) {
        const float *out = a->out + out_offset + i * b.out_stride;
        const float *grad_out = w->grad_out + i * j->size_stride;
        vec sum = v_set(0);
        FOR_VECTORS(size, sum = v_fma(load(out + at, n), v_load(grad_out + at), sum));
        w->top[i] = a->log_sums[b.row + b.first_query + i], w->total[i] = sum_lanes(sum);
    }
    _Atomic int64_t *turn = j->turns + head * j->key_blocks + b.first_key / j->keys;
    for (; load_keys(j, w, &b); b.first_key += j->keys, turn++) {
        for (int64_t i = 0; i < b.lanes; i += PANEL) {
            score_panel(j, &b, i, w->key, w->query_t, w->scores);
            close_window(j, &b, i, w->scores);
            score_panel(j, &b, i, w->value, w->grad_out_t, w->grad_scores);
            for (int64_t lane = i; lane < min(b.lanes, i + PANEL); lane += LANES)
                differentiate_softmax(j, w, b, lane);
            mix_panel(j, &b, i, w->key, w->grad_scores, w->result_t);
        }
        /* Query blocks add to a key block from last to first, whichever threads hold them. Tasks
         * are handed out in that order, so the block waited for is already running. */
        const int64_t my_turn = last_reader(j, &b) - index;
        while (atomic_load_explicit(turn, memory_order_acquire) != my_turn) sched_yield();
        float *row = j->grad_heads + 3 * b.out_offset + b.first_key * grad_stride;
        spread_to_keys(j, &b, w->grad_scores, w->query, row + size, my_turn > 0);
        spread_to_keys(j, &b, w->scores, w->grad_out, row + 2 * size, my_turn > 0);
        atomic_store_explicit(turn, my_turn + 1, memory_order_release);
    }
    transpose(w->result_t, j->query_stride, size, b.queries, j->grad_heads + 3 * out_offset,
              grad_stride);
}

/* A thread takes whole heads while they divide evenly, which keeps a head in one cache. The rest
 * go out block by block, longest first: six heads then fill 48 threads. */
static void take_tasks(const void *argument, worker self) {
    const job *j = argument;
    const workspace w = lay_out(j, self.scratch);
    const int64_t heads = j->attention->batch * j->attention->heads;
    const int64_t split = heads % self.count, whole = heads - split, last = j->query_blocks - 1;
    for (int64_t task; (task = (*j->next_task)++) < whole + split * j->query_blocks;) {
        if (task < whole)
            for (int64_t index = last; index >= 0; index--) j->attend(j, &w, task, index);
        else
            j->attend(j, &w, whole + (task - whole) % split, last - (task - whole) / split);
    }
}

static int run_attention(const fk_context *context, job j) {
    const fk_attention *a = j.attention;
    _Atomic int64_t next_task = 0;
    if (!a->batch || !a->time || !a->heads || !a->size) return 0;
    j.queries = round_up(min(a->time, context->blocks.queries), PANEL);
    j.keys = min(a->time, context->blocks.keys);
    j.query_blocks = ceil_div(a->time, j.queries), j.key_blocks = ceil_div(a->time, j.keys);
    j.window = a->window ? min(a->window, a->time) : a->time;
    j.query_stride = padded_stride(j.queries), j.size_stride = padded_stride(a->size);
    j.next_task = &next_task;
    j.turns = calloc(a->batch * a->heads * j.key_blocks, sizeof *j.turns);
    if (!j.turns) return FK_NO_MEMORY;
    int64_t scores = a->batch * a->heads * a->time * a->time;
    int64_t threads = threads_for(context, scores * a->size / LANES);
    int status = run_workers(threads, lay_out(&j, NULL).floats, take_tasks, &j);
    free(j.turns);
    return status;
}

int fk_attention_forward(const fk_context *context, const fk_attention *attention) {
    return run_attention(context, (job){.attention = attention, .attend = attend_forward});
}

int fk_attention_backward(const fk_context *context, const fk_attention *attention,
                          const float *grad_out, float *grad_heads) {
    return run_attention(context, (job){.attention = attention, .grad_out = grad_out,
                                        .grad_heads = grad_heads, .attend = attend_backward});
}
