/* Kernels that pass over rows: dropout and the softmax of the loss. */
#include <float.h>
#include <math.h>

#include "functions.h"

typedef struct {
    int64_t rows, width;
    const float *x, *bias, *residual;
    fk_dropout dropout;
    float *y;
} dropping;

static void drop_and_add(const void *argument, worker self) {
    const dropping job = *(const dropping *)argument;
    range rows = share(job.rows, 1, self.index, self.count);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int64_t offset = row * job.width;
        FOR_VECTORS(job.width, {
            vec x = load(job.x + offset + at, n);
            if (job.bias) x = v_add(x, load(job.bias + at, n));
            if (job.dropout.keys) {
                bits columns = b_add(b_load(LANE_NUMBERS), b_set((uint32_t)at));
                x = drop(x, b_set(job.dropout.keys[row]), columns, job.dropout);
            }
            if (job.residual) x = v_add(x, load(job.residual + offset + at, n));
            store(job.y + offset + at, n, x);
        });
    }
}

void fk_dropout_add(const fk_context *context, int64_t rows, int64_t width, const float *x,
                    const float *bias, const float *residual, const fk_dropout *dropout, float *y) {
    run_workers(threads_for(context, rows * width), 0, drop_and_add,
                &(dropping){rows, width, x, bias, residual, *dropout, y});
}

typedef struct {
    int64_t rows, width;
    float *logits;
    int64_t stride;
    float *maxima, *sums;
} exponentiating;

/* Finite even for a row of minus infinity, whose terms must come out as 0 and not as NaN. */
static float row_maximum(const float *row, int64_t width) {
    vec top = v_set(-FLT_MAX);
    FOR_VECTORS(width, top = v_max(top, first_or(load(row + at, n), n, -FLT_MAX)));
    float lanes[MAX_LANES], maximum = -FLT_MAX;
    v_store(lanes, top);
    for (int i = 0; i < LANES; i++)
        if (!(lanes[i] <= maximum) && !isnan(maximum)) maximum = lanes[i];
    return maximum;
}

static float exponentiate_run(const float *run, int64_t width, float maximum, int64_t stride,
                              fk_activation *to) {
    vec sum = v_set(0);
    FOR_VECTORS(width, {
        /* The next row arrives from memory while this one is worked on. */
        __builtin_prefetch(run + stride + at, 0, 2);
        vec term = exp_bounded(v_sub(load(run + at, n), v_set(maximum)));
        store(to + at, n, term);
        sum = v_add(sum, first_or(term, n, 0));
    });
    return sum_lanes(sum);
}

/* Runs are added in double precision. A float that holds a likely word's term would drop those of
 * all the unlikely ones, and the gradient would no longer sum to zero. A row of the default
 * vocabulary loses little, and stays one run so that its losses are release 0.2's bit for bit. */
static void exponentiate(const void *argument, worker self) {
    const exponentiating job = *(const exponentiating *)argument;
    const int64_t run = job.width <= 8192 ? job.width : 32 * LANES;
    range rows = share(job.rows, 1, self.index, self.count);
    for (int64_t i = rows.begin; i < rows.end; i++) {
        float *row = job.logits + i * job.stride;
        float maximum = row_maximum(row, job.width);
        double sum = 0;
        for (int64_t j = 0; j < job.width; j += run)
            sum += exponentiate_run(row + j, min(run, job.width - j), maximum, job.stride,
                                    (fk_activation *)row + j);
        job.maxima[i] = maximum, job.sums[i] = (float)sum;
    }
}

void fk_exponentiate_rows(const fk_context *context, int64_t rows, int64_t width, float *logits,
                          int64_t stride, float *maxima, float *sums) {
    run_workers(threads_for(context, rows * width), 0, exponentiate,
                &(exponentiating){rows, width, logits, stride, maxima, sums});
}
