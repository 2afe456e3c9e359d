/* The gradient norm and AdamW. Both are bound by memory, so each makes one pass. */
#include <math.h>

#include "functions.h"

/* The parts are fixed, so the sum does not depend on the threads. Runs of RUN floats are summed
 * in single precision, and the runs in double. */
enum { PARTS = 48, RUN = 1024, AHEAD = 8 * LINE };

typedef struct {
    int64_t count;
    const float *x;
    double *sums;
} squaring;

static void sum_squares(const void *argument, worker self) {
    const squaring *job = argument;
    range parts = share(PARTS, 1, self.index, self.count);
    for (int64_t part = parts.begin; part < parts.end; part++) {
        range span = share(job->count, RUN, part, PARTS);
        double total = 0;
        for (int64_t begin = span.begin; begin < span.end; begin += RUN) {
            vec sum = v_set(0), other = v_set(0);
            FOR_VECTORS(min(RUN, span.end - begin), {
                __builtin_prefetch(job->x + begin + at + RUN / 2);
                vec x = load(job->x + begin + at, n), grown = v_fma(x, x, sum);
                sum = other, other = grown; /* two chains hide half the latency */
            });
            total += sum_lanes(v_add(sum, other));
        }
        job->sums[part] = total;
    }
}

double fk_sum_of_squares(const fk_context *context, int64_t count, const float *x) {
    double sums[PARTS], total = 0;
    run_workers(threads_for(context, count), 0, sum_squares, &(squaring){count, x, sums});
    for (int part = 0; part < PARTS; part++) total += sums[part];
    return total;
}

typedef struct {
    fk_adamw adamw;
    int64_t count;
    float *weight;
    const float *grad;
    float *mean, *square;
} updating;

static void update(const void *argument, worker self) {
    const updating job = *(const updating *)argument;
    const fk_adamw a = job.adamw;
    const range span = share(job.count, LINE, self.index, self.count);
    const float scale = a.scale, pull = 1 - a.beta1, beta2 = a.beta2, rest2 = 1 - a.beta2;
    /* The second moment's bias correction moves out of the denominator, to save a division. */
    const double root = sqrt(1 - pow(a.beta2, a.step));
    const float pace = -a.rate * root / (1 - pow(a.beta1, a.step)), epsilon = a.epsilon * root;
    const float kept = 1 - a.rate * a.decay;
    FOR_VECTORS(span.end - span.begin, {
        int64_t i = span.begin + at;
        __builtin_prefetch(job.grad + i + AHEAD), __builtin_prefetch(job.weight + i + AHEAD);
        __builtin_prefetch(job.mean + i + AHEAD), __builtin_prefetch(job.square + i + AHEAD);
        vec grad = v_mul(load(job.grad + i, n), v_set(scale)), mean = load(job.mean + i, n);
        vec square = v_mul(load(job.square + i, n), v_set(beta2));
        mean = v_fma(v_sub(grad, mean), v_set(pull), mean);
        square = v_fma(v_mul(grad, v_set(rest2)), grad, square);
        vec direction = v_div(mean, v_add(v_sqrt(square), v_set(epsilon)));
        vec weight = v_fma(direction, v_set(pace), v_mul(load(job.weight + i, n), v_set(kept)));
        store(job.mean + i, n, mean), store(job.square + i, n, square);
        store(job.weight + i, n, weight);
    });
}

void fk_adamw_update(const fk_context *context, const fk_adamw *adamw, int64_t count, float *weight,
                     const float *grad, float *mean, float *square) {
    run_workers(threads_for(context, count), 0, update,
                &(updating){*adamw, count, weight, grad, mean, square});
}
