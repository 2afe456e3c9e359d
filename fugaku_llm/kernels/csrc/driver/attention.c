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

#include "attention.h"
#include "functions.h"

static workspace lay_out(const job *j, float *scratch) {
    int64_t used = 0;
    workspace w = {0};
#define TAKE(floats) (used += (floats), scratch ? scratch + used - (floats) : NULL)
    w.result_t = TAKE(round_up(j->attention->size, TILE_ROWS) * j->query_stride);
    w.scores = TAKE(j->key_rows * j->query_stride);
    w.top = TAKE(j->query_stride), w.total = TAKE(j->query_stride);
    w.row_keys = (uint32_t *)TAKE(j->query_stride);
    if (j->attention->starts) w.starts = TAKE(j->query_stride);
    if (j->grad_heads) w.grad_scores = TAKE(j->key_rows * j->query_stride);
    w.operands = TAKE(operand_floats(j));
    w.floats = used;
    return w;
}

/* x for the queries from `i` on that see `key`, and `hidden` for the others. */
INLINE vec causal(const block *b, int64_t key, int64_t i, vec x, float hidden) {
    int64_t blind = b->first_key + key - b->first_query - i;
    return blind > 0 ? v_where_less(lane_numbers(), v_set((float)blind), v_set(hidden), x) : x;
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
    b.query = a->qkv + group_offset + own % a->group * a->size + b.first_query * b.qkv_stride;
    b.key = a->qkv + group_offset + a->group * a->size;
    memset(w->result_t, 0, round_up(a->size, TILE_ROWS) * j->query_stride * sizeof(float));
    if (a->dropout.keys)
        for (int64_t i = 0; i < b.lanes; i++)
            w->row_keys[i] = i < b.queries ? a->dropout.keys[b.row + b.first_query + i] : 0;
    for (int64_t i = 0; a->starts && i < b.lanes; i++)
        w->starts[i] = a->starts[sample * a->time + b.first_query + min(i, b.queries - 1)];
    return b;
}

/* Loads the keys and values from b->first_key. False when the queries see none of them. */
static bool meet_keys(const job *j, const workspace *w, block *b) {
    b->keys = min(j->keys, b->first_query + b->queries - b->first_key);
    if (b->keys > 0) load_keys(j, w, b);
    return b->keys > 0;
}

/* Hides from the panel at query `i` the keys that have left their window. */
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

/* Hides from that panel the keys of earlier documents. Starts never fall from query to query. */
static void close_documents(const job *j, const workspace *w, const block *b, int64_t i) {
    for (int64_t lane = i; w->starts && lane < min(b->lanes, i + PANEL); lane += LANES) {
        const int64_t keys = min(b->keys, (int64_t)w->starts[lane + LANES - 1] - b->first_key);
        const vec starts = v_load(w->starts + lane);
        for (int64_t key = 0; key < keys; key++) {
            float *at = w->scores + key * j->query_stride + lane;
            vec position = v_set((float)(b->first_key + key));
            v_store(at, v_where_less(position, starts, v_set(-INFINITY), v_load(at)));
        }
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
        vec weight = exp_activation(v_sub(v_load(scores + key * stride), top));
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

static void attend_forward(const job *j, const workspace *w, int64_t head, int64_t index,
                           float *key_sums) {
    (void)key_sums;
    const fk_attention *a = j->attention;
    const int64_t *wanted = a->wanted ? a->wanted + 2 * (head / a->heads) : NULL;
    if (wanted && ((index + 1) * j->queries <= wanted[0] || index * j->queries >= wanted[1]))
        return;
    block b = begin_block(j, w, head, index);
    load_queries(j, w, &b, NULL);
    for (int64_t i = 0; i < b.lanes; i++) w->top[i] = -FLT_MAX, w->total[i] = 0;
    for (; meet_keys(j, w, &b); b.first_key += j->keys)
        for (int64_t i = 0; i < b.lanes; i += PANEL) {
            score_panel(j, w, &b, i, KEYS, w->scores);
            close_window(j, &b, i, w->scores);
            close_documents(j, w, &b, i);
            for (int64_t lane = i; lane < min(b.lanes, i + PANEL); lane += LANES)
                update_softmax(j, w, b, lane);
            mix_panel(j, w, &b, i, VALUES, w->scores);
        }
    for (int64_t i = 0; i < b.lanes; i += LANES) {
        vec inverse = v_div(v_set(1), v_load(w->total + i));
        for (int64_t d = 0; d < a->size; d++) {
            float *result = w->result_t + d * j->query_stride + i;
            v_store(result, v_mul(v_load(result), inverse));
        }
    }
    store_result(j, w, &b, a->out + b.out_offset + b.first_query * b.out_stride, b.out_stride);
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
        vec weight = exp_activation(causal(&b, key, i, score, -INFINITY)), kept = weight;
        if (dropout.keys)
            kept = drop(weight, b_load(w->row_keys + i), b_set(b.first_key + key), dropout);
        vec grad = v_sub(v_mul(kept, v_load(grad_scores + key * stride)), v_mul(weight, expected));
        v_store(scores + key * stride, kept);
        v_store(grad_scores + key * stride, v_mul(grad, scale));
    }
    /* Spreading to the keys may read past this panel's last visible one. */
    for (int64_t key = keys; key < b.keys; key++) {
        v_store(scores + key * stride, v_set(0));
        v_store(grad_scores + key * stride, v_set(0));
    }
}

/* The last block of queries that sees any of these keys, and so the first to add to them. */
INLINE int64_t last_reader(const job *j, const block *b) {
    int64_t last_key = b->first_key + j->keys - 1;
    return min(j->query_blocks - 1, (last_key + j->window - 1) / j->queries);
}

INLINE int64_t block_sums(const job *j) { return 2 * j->key_rows * j->size_stride; }
INLINE int64_t head_sums(const job *j) { return j->key_blocks * block_sums(j); }

/* No earlier query sees the keys at the block's own positions, so their sums are complete. */
static void store_own_keys(const job *j, const block *b, const float *sums) {
    const int64_t size = j->attention->size;
    for (int64_t key = max(0, b->first_query - b->first_key); key < b->keys; key++)
        for (side s = KEYS; s <= VALUES; s++) {
            const float *from = sums + (s * j->key_rows + key) * j->size_stride;
            const int64_t head = b->out_offset + (b->first_key + key) * b->out_stride;
            fk_activation *to = j->grad_heads + 3 * head + (1 + s) * size;
            FOR_VECTORS(size, store(to + at, n, v_load(from + at)));
        }
}

static void attend_backward(const job *j, const workspace *w, int64_t head, int64_t index,
                            float *key_sums) {
    const fk_attention *a = j->attention;
    block b = begin_block(j, w, head, index);
    const int64_t out_offset = b.out_offset + b.first_query * b.out_stride;
    load_queries(j, w, &b, j->grad_out + out_offset);
    for (int64_t i = b.queries; i < b.lanes; i++) w->top[i] = w->total[i] = 0;
    for (int64_t i = 0; i < b.queries; i++) {
        const fk_activation *out = a->out + out_offset + i * b.out_stride;
        const fk_activation *grad_out = j->grad_out + out_offset + i * b.out_stride;
        vec sum = v_set(0);
        FOR_VECTORS(a->size, sum = v_fma(load(out + at, n), load(grad_out + at, n), sum));
        w->top[i] = a->log_sums[b.row + b.first_query + i], w->total[i] = sum_lanes(sum);
    }
    _Atomic int64_t *turn = j->turns + head * j->key_blocks + b.first_key / j->keys;
    for (; meet_keys(j, w, &b); b.first_key += j->keys, turn++) {
        for (int64_t i = 0; i < b.lanes; i += PANEL) {
            score_panel(j, w, &b, i, KEYS, w->scores);
            close_window(j, &b, i, w->scores);
            close_documents(j, w, &b, i);
            score_panel(j, w, &b, i, VALUES, w->grad_scores);
            for (int64_t lane = i; lane < min(b.lanes, i + PANEL); lane += LANES)
                differentiate_softmax(j, w, b, lane);
            mix_panel(j, w, &b, i, KEYS, w->grad_scores);
        }
        /* Query blocks add to a key block from last to first, whichever threads hold them. Tasks
         * are handed out in that order, so the block waited for is already running. */
        const int64_t my_turn = last_reader(j, &b) - index;
        while (atomic_load_explicit(turn, memory_order_acquire) != my_turn) sched_yield();
        float *sums = key_sums + b.first_key / j->keys * block_sums(j);
        spread_to_keys(j, w, &b, KEYS, w->grad_scores, sums, my_turn > 0);
        spread_to_keys(j, w, &b, VALUES, w->scores, sums + block_sums(j) / 2, my_turn > 0);
        store_own_keys(j, &b, sums);
        atomic_store_explicit(turn, my_turn + 1, memory_order_release);
    }
    store_result(j, w, &b, j->grad_heads + 3 * out_offset, 3 * b.out_stride);
}

/* A thread takes whole heads while they divide evenly, which keeps a head in one cache. The rest
 * go out block by block, longest first: six heads then fill 48 threads. */
static void take_tasks(const void *argument, worker self) {
    const job *j = argument;
    const workspace w = lay_out(j, self.scratch);
    const int64_t heads = j->attention->batch * j->attention->heads;
    const int64_t split = heads % self.count, whole = heads - split, last = j->query_blocks - 1;
    begin_tiles();
    for (int64_t task; (task = (*j->next_task)++) < whole + split * j->query_blocks;) {
        const int64_t own = task < whole ? 0 : (task - whole) % split;
        const int64_t slot = task < whole ? split + self.index : own;
        float *sums = j->key_sums ? j->key_sums + slot * head_sums(j) : NULL;
        if (task < whole)
            for (int64_t index = last; index >= 0; index--) j->attend(j, &w, task, index, sums);
        else
            j->attend(j, &w, whole + own, last - (task - whole) / split, sums);
    }
    end_tiles();
}

static int run_attention(const fk_context *context, job j) {
    const fk_attention *a = j.attention;
    _Atomic int64_t next_task = 0;
    if (!a->batch || !a->time || !a->heads || !a->size) return 0;
    j.queries = round_up(min(a->time, context->blocks.queries), PANEL);
    j.keys = min(a->time, context->blocks.keys);
    j.query_blocks = ceil_div(a->time, j.queries), j.key_blocks = ceil_div(a->time, j.keys);
    j.window = a->window ? min(a->window, a->time) : a->time;
    j.key_rows = round_up(j.keys, TILE_ROWS), j.query_stride = padded_stride(j.queries);
    j.size_stride = padded_stride(round_up(a->size, NARROW ? PANEL : 1));
    j.next_task = &next_task;
    const int64_t heads = a->batch * a->heads;
    const int64_t threads = threads_for(context, heads * a->time * a->time * a->size / LANES);
    const int64_t sums = min(heads, 2 * threads - 1) * head_sums(&j);
    j.turns = calloc(heads * j.key_blocks, sizeof *j.turns);
    if (j.grad_heads) j.key_sums = aligned_alloc(LINE * sizeof(float), sums * sizeof(float));
    int status = FK_NO_MEMORY;
    if (j.turns && (j.key_sums || !j.grad_heads))
        status = run_workers(threads, lay_out(&j, NULL).floats, take_tasks, &j);
    free(j.turns), free(j.key_sums);
    return status;
}

int fk_attention_forward(const fk_context *context, const fk_attention *attention) {
    return run_attention(context, (job){.attention = attention, .attend = attend_forward});
}

int fk_attention_backward(const fk_context *context, const fk_attention *attention,
                          const fk_activation *grad_out, fk_activation *grad_heads) {
    return run_attention(context, (job){.attention = attention, .grad_out = grad_out,
                                        .grad_heads = grad_heads, .attend = attend_backward});
}
