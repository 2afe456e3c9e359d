/* LayerNorm and RMSNorm. */
#include "column_sums.h"
#include "norm_row.h"

typedef struct {
    const fk_norm *norm;
    const float *bias;
    float epsilon;
    fk_activation *y;
} normalising;

INLINE void normalise_rows(const normalising *job, range rows, const bool centred) {
    const fk_norm *norm = job->norm;
    const int64_t width = norm->width;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *x = norm->x + row * width;
        moments m = measure_row(x, width, job->epsilon, centred);
        fk_activation *y = job->y + row * width;
        FOR_VECTORS(width, {
            vec shift = centred ? load(job->bias + at, n) : v_set(0);
            vec gain = load(norm->weight + at, n);
            store(y + at, n, normalised(load(x + at, n), m, gain, shift, centred));
        });
        if (centred) norm->mean[row] = m.mean;
        norm->inverse_deviation[row] = m.inverse_deviation;
    }
}

static void normalise(const void *argument, worker self) {
    const normalising *job = argument;
    range rows = share(job->norm->rows, 1, self.index, self.count);
    if (job->norm->mean) normalise_rows(job, rows, true);
    else normalise_rows(job, rows, false);
}

void fk_norm_forward(const fk_context *context, const fk_norm *norm, const float *bias,
                     float epsilon, fk_activation *y) {
    run_workers(threads_for(context, norm->rows * norm->width), 0, normalise,
                &(normalising){norm, bias, epsilon, y});
}

typedef struct {
    const fk_norm *norm;
    const fk_activation *grad_y;
    const float *grad_residual;
    float *grad_x;
} norm_gradient;

static void differentiate(const void *argument, int64_t row, float *partial) {
    const norm_gradient *job = argument;
    const fk_norm *norm = job->norm;
    const int64_t width = norm->width;
    const float *x = norm->x + row * width;
    const fk_activation *grad_y = job->grad_y + row * width;
    float *grad_x = job->grad_x + row * width;
    moments m = {norm->mean ? norm->mean[row] : 0, norm->inverse_deviation[row]};
    const float *addend = job->grad_residual ? job->grad_residual + row * width : NULL;
    if (norm->mean)
        differentiate_row(x, width, m, norm->weight, grad_y, addend, grad_x, partial, true);
    else differentiate_row(x, width, m, norm->weight, grad_y, addend, grad_x, partial, false);
}

int fk_norm_backward(const fk_context *context, const fk_norm *norm, const fk_activation *grad_y,
                     const float *grad_residual, float *grad_x, float *grad_weight,
                     float *grad_bias) {
    column_sums sums = {.rows = norm->rows, .row_floats = norm->width, .width = norm->width,
                        .visit = differentiate,
                        .job = &(norm_gradient){norm, grad_y, grad_residual, grad_x},
                        .totals = {grad_weight, grad_bias}};
    return sum_columns(context, &sums);
}
