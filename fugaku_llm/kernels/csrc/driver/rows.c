/* Kernels that pass over rows: LayerNorm, dropout and the softmax of the loss. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "functions.h"

typedef struct {
    const fk_norm *norm;
    const float *bias;
    float epsilon;
    float *y;
} normalising;

static void normalise(const void *argument, worker self) {
    const normalising *job = argument;
    const fk_norm *norm = job->norm;
    const int64_t width = norm->width;
    const float *weight = norm->weight, *bias = job->bias;
    range rows = share(norm->rows, 1, self.index, self.count);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = norm->x + row * width;
        float *y = job->y + row * width;
        vec sum = v_set(0), squares = v_set(0);
        FOR_VECTORS(width, sum = v_add(sum, load(x + at, n)));
        float mean = sum_lanes(sum) / width;
        FOR_VECTORS(width, {
            vec centred = first_or(v_sub(load(x + at, n), v_set(mean)), n, 0);
            squares = v_fma(centred, centred, squares);
        });
        float inverse = 1 / sqrtf(sum_lanes(squares) / width + job->epsilon);
        FOR_VECTORS(width, {
            vec unit = v_mul(v_sub(load(x + at, n), v_set(mean)), v_set(inverse));
            store(y + at, n, v_fma(unit, load(weight + at, n), load(bias + at, n)));
        });
        norm->mean[row] = mean, norm->inverse_deviation[row] = inverse;
    }
}

void fk_norm_forward(const fk_context *context, const fk_norm *norm, const float *bias,
                     float epsilon, float *y) {
    run_workers(threads_for(context, norm->rows * norm->width), 0, normalise,
                &(normalising){norm, bias, epsilon, y});
}

/* Rows are summed in groups that depend on the shape alone, whatever the number of threads. */
enum { MOST_GROUPS = 48, FEWEST_GROUP_ROWS = 16 };

typedef struct {
    const fk_norm *norm;
    const float *grad_y;
    float *grad_x, *grad_weight, *grad_bias;
    int64_t groups;
    float *partial; /* [groups][weight, bias][width] */
} norm_gradient;

static void differentiate_row(const norm_gradient *job, int64_t row, float *partial) {
    const fk_norm *norm = job->norm;
    const int64_t width = norm->width;
    const float *x = norm->x + row * width, *grad_y = job->grad_y + row * width;
    const float *weight = norm->weight;
    float *grad_x = job->grad_x + row * width;
    vec mean = v_set(norm->mean[row]), inverse = v_set(norm->inverse_deviation[row]);
    vec sum = v_set(0), projection = v_set(0);
    FOR_VECTORS(width, {
        vec unit = first_or(v_mul(v_sub(load(x + at, n), mean), inverse), n, 0);
        vec grad = load(grad_y + at, n), weighted = v_mul(grad, load(weight + at, n));
        sum = v_add(sum, weighted);
        projection = v_fma(weighted, unit, projection);
        store(partial + at, n, v_fma(grad, unit, load(partial + at, n)));
        store(partial + width + at, n, v_add(grad, load(partial + width + at, n)));
    });
    vec offset = v_set(-sum_lanes(sum) / width), slope = v_set(-sum_lanes(projection) / width);
    FOR_VECTORS(width, {
        vec unit = v_mul(v_sub(load(x + at, n), mean), inverse);
        vec grad = v_fma(load(grad_y + at, n), load(weight + at, n), v_fma(unit, slope, offset));
        store(grad_x + at, n, v_mul(grad, inverse));
    });
}

static void differentiate_groups(const void *argument, worker self) {
    const norm_gradient *job = argument;
    range groups = share(job->groups, 1, self.index, self.count);
    for (int64_t group = groups.begin; group < groups.end; group++) {
        float *partial = job->partial + group * 2 * job->norm->width;
        memset(partial, 0, 2 * job->norm->width * sizeof *partial);
        range rows = share(job->norm->rows, 1, group, job->groups);
        for (int64_t row = rows.begin; row < rows.end; row++) differentiate_row(job, row, partial);
    }
}

static void sum_groups(const void *argument, worker self) {
    const norm_gradient *job = argument;
    const int64_t width = job->norm->width;
    range columns = share(width, LINE, self.index, self.count);
    for (int which = 0; which < 2; which++) {
        const float *partial = job->partial + which * width + columns.begin;
        float *total = (which ? job->grad_bias : job->grad_weight) + columns.begin;
        FOR_VECTORS(columns.end - columns.begin, {
            vec sum = v_set(0);
            for (int64_t group = 0; group < job->groups; group++)
                sum = v_add(sum, load(partial + group * 2 * width + at, n));
            store(total + at, n, v_add(load(total + at, n), sum));
        });
    }
}

int fk_norm_backward(const fk_context *context, const fk_norm *norm, const float *grad_y,
                     float *grad_x, float *grad_weight, float *grad_bias) {
    if (!norm->rows || !norm->width) return 0;
    int64_t groups = min(MOST_GROUPS, ceil_div(norm->rows, FEWEST_GROUP_ROWS));
    float *partial = malloc(groups * 2 * norm->width * sizeof *partial);
    if (!partial) return FK_NO_MEMORY;
    norm_gradient job = {norm, grad_y, grad_x, grad_weight, grad_bias, groups, partial};
    run_workers(threads_for(context, norm->rows * norm->width), 0, differentiate_groups, &job);
    run_workers(threads_for(context, groups * norm->width), 0, sum_groups, &job);
    free(partial);
    return 0;
}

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

static void exponentiate(const void *argument, worker self) {
    const exponentiating job = *(const exponentiating *)argument;
    range rows = share(job.rows, 1, self.index, self.count);
    for (int64_t i = rows.begin; i < rows.end; i++) {
        float *row = job.logits + i * job.stride;
        float maximum = row_maximum(row, job.width);
        vec sum = v_set(0);
        FOR_VECTORS(job.width, {
            /* The next row arrives from memory while this one is worked on. */
            __builtin_prefetch(row + job.stride + at, 0, 2);
            vec term = exp_bounded(v_sub(load(row + at, n), v_set(maximum)));
            store(row + at, n, term);
            sum = v_add(sum, first_or(term, n, 0));
        });
        job.maxima[i] = maximum, job.sums[i] = sum_lanes(sum);
    }
}

void fk_exponentiate_rows(const fk_context *context, int64_t rows, int64_t width, float *logits,
                          int64_t stride, float *maxima, float *sums) {
    run_workers(threads_for(context, rows * width), 0, exponentiate,
                &(exponentiating){rows, width, logits, stride, maxima, sums});
}
