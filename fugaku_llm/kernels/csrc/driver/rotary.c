/* What happens to each head before attention: an optional RMSNorm, then RoPE.
 *
 * One pass does both, since attention reads a key again for every block of queries. The pass back
 * also sums the gradients that a group's queries gave their key and value.
 */
#include "column_sums.h"
#include "norm_row.h"

/* Turns each pair (j, j + half) by its angle, or back. `to` may be `from`. */
INLINE void turn(const fk_activation *from, int64_t half, const float *rotation, fk_activation *to,
                 const bool back) {
    FOR_VECTORS(half, {
        vec low = load(from + at, n), high = load(from + half + at, n);
        vec cosine = load(rotation + at, n), sine = load(rotation + half + at, n);
        vec minus_sine = v_sub(v_set(0), sine);
        store(to + at, n, v_fma(high, back ? sine : minus_sine, v_mul(low, cosine)));
        store(to + half + at, n, v_fma(low, back ? minus_sine : sine, v_mul(high, cosine)));
    });
}

/* The sum of `count` heads that lie `stride` apart. */
INLINE void sum_heads(const fk_activation *from, int64_t count, int64_t stride, int64_t size,
                      fk_activation *to) {
    FOR_VECTORS(size, {
        vec sum = load(from + at, n);
        for (int64_t i = 1; i < count; i++) sum = v_add(sum, load(from + i * stride + at, n));
        store(to + at, n, sum);
    });
}

/* A head's norm works on a copy in floats. */
static void normalise_head(const fk_rotary *r, const fk_activation *head, const float *weight,
                           fk_activation *y) {
    float x[r->size];
    FOR_VECTORS(r->size, store(x + at, n, load(head + at, n)));
    moments m = measure_row(x, r->size, r->epsilon, false);
    FOR_VECTORS(r->size, {
        store(y + at, n, normalised(load(x + at, n), m, load(weight + at, n), v_set(0), false));
    });
}

static void differentiate_head(const fk_rotary *r, const fk_activation *head, const float *weight,
                               fk_activation *grad, float *partial) {
    float x[r->size], grad_x[r->size];
    FOR_VECTORS(r->size, store(x + at, n, load(head + at, n)));
    moments m = measure_row(x, r->size, r->epsilon, false);
    differentiate_row(x, r->size, m, weight, grad, NULL, grad_x, partial, false);
    FOR_VECTORS(r->size, store(grad + at, n, load(grad_x + at, n)));
}

INLINE int64_t token_floats(const fk_rotary *r) { return r->kv_heads * (r->group + 2) * r->size; }

typedef struct {
    const fk_rotary *rotary;
    const fk_activation *grad_heads; /* backward only */
    fk_activation *result;
} rotating;

static void rotate_group(const fk_rotary *r, const float *rotation, const fk_activation *x,
                         fk_activation *y) {
    const int64_t size = r->size;
    for (int64_t head = 0; head <= r->group; head++, x += size, y += size) {
        const float *weight = head < r->group ? r->query_weight : r->key_weight;
        if (weight) normalise_head(r, x, weight, y);
        turn(weight ? y : x, size / 2, rotation, y, false);
    }
    FOR_VECTORS(size, store(y + at, n, load(x + at, n)));
}

static void rotate(const void *argument, worker self) {
    const rotating *job = argument;
    const fk_rotary *r = job->rotary;
    range groups = share(r->batch * r->time * r->kv_heads, 1, self.index, self.count);
    for (int64_t i = groups.begin; i < groups.end; i++) {
        const float *rotation = r->rotation + i / r->kv_heads % r->time * r->size;
        int64_t offset = i * (r->group + 2) * r->size;
        rotate_group(r, rotation, r->qkv + offset, job->result + offset);
    }
}

void fk_rotate(const fk_context *context, const fk_rotary *rotary, fk_activation *rotated) {
    run_workers(threads_for(context, rotary->batch * rotary->time * token_floats(rotary)), 0,
                rotate, &(rotating){rotary, NULL, rotated});
}

static void differentiate_token(const void *argument, int64_t token, float *partial) {
    const rotating *job = argument;
    const fk_rotary *r = job->rotary;
    const int64_t size = r->size, group = r->group;
    const float *rotation = r->rotation + token % r->time * size;
    for (int64_t i = token * r->kv_heads; i < (token + 1) * r->kv_heads; i++) {
        const fk_activation *from = job->grad_heads + i * group * 3 * size;
        const int64_t offset = i * (group + 2) * size;
        fk_activation *to = job->result + offset;
        sum_heads(from + size, group, 3 * size, 2 * size, to + group * size);
        for (int64_t head = 0; head <= group; head++, to += size) {
            const bool key = head == group;
            const float *weight = key ? r->key_weight : r->query_weight;
            turn(key ? to : from + head * 3 * size, size / 2, rotation, to, true);
            if (weight)
                differentiate_head(r, r->qkv + offset + head * size, weight, to,
                                   partial + key * size);
        }
    }
}

int fk_rotate_backward(const fk_context *context, const fk_rotary *rotary,
                       const fk_activation *grad_heads, fk_activation *grad_qkv,
                       float *grad_query_weight, float *grad_key_weight) {
    column_sums sums = {.rows = rotary->batch * rotary->time, .row_floats = token_floats(rotary),
                        .width = rotary->size, .visit = differentiate_token,
                        .job = &(rotating){rotary, grad_heads, grad_qkv},
                        .totals = {grad_query_weight, grad_key_weight}};
    return sum_columns(context, &sums);
}
