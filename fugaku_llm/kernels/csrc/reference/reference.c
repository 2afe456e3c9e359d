#include "reference.h"

#include <math.h>
#include <stdlib.h>

static double stored(const void *data, bool narrow, int64_t i) {
    if (!narrow) return ((const float *)data)[i];
    const union { uint32_t word; float x; } wide = {(uint32_t)((const fk_bfloat *)data)[i] << 16};
    return wide.x;
}

double value(const fk_activation *x, int64_t i) { return stored(x, sizeof *x < sizeof(float), i); }

static double element(const fk_matrix *m, int64_t i, int64_t j) {
    const bool turned = m->layout == FK_TRANSPOSED;
    return stored(m->data, m->narrow, turned ? j * m->stride + i : i * m->stride + j);
}

/* To the significant bits that a product's operand keeps. */
static double rounded(double x) {
    int exponent;
    const double fraction = frexp(x, &exponent);
    return isfinite(x) ? ldexp(rint(ldexp(fraction, OPERAND_BITS)), exponent - OPERAND_BITS) : x;
}

static double gelu_tanh(double x) { return tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); }

static double gelu(double x) { return x / 2 * (1 + gelu_tanh(x)); }

static double gelu_slope(double x) {
    double t = gelu_tanh(x);
    return (1 + t) / 2 + x / 2 * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
}

static double silu(double x) { return x / (1 + exp(-x)); }

static double silu_slope(double x) { return (1 + x / (1 + exp(x))) / (1 + exp(-x)); }

void reference_gemm(const fk_product *g, double *c, double *activated, double *grad_gate,
                    double *row_sums) {
    double *a = calloc((g->n + 1) * g->k + 1, sizeof *a), *b = a + g->k;
    for (int64_t at = 0; at < g->n * g->k; at++)
        b[at] = rounded(element(&g->b, at % g->k, at / g->k));
    for (int64_t i = 0; i < g->m; i++) {
        if (g->row_sums) row_sums[i] = g->row_sums[i];
        for (int64_t p = 0; p < g->k; p++) row_sums[i] += element(&g->a, i, p);
        for (int64_t p = 0; p < g->k; p++) a[p] = rounded(element(&g->a, i, p));
        for (int64_t j = 0; j < g->n; j++) {
            double sum = g->bias ? g->bias[j] : 0;
            if (g->addend) sum += stored(g->addend, g->c_narrow, i * g->addend_stride + j);
            for (int64_t p = 0; p < g->k; p++) sum += a[p] * b[j * g->k + p];
            double x = g->preactivation ? value(g->preactivation, i * g->c_stride + j) : sum;
            double gate = g->gate ? value(g->gate, i * g->c_stride + j) : 0;
            double slope = g->gate ? silu(gate) : gelu_slope(x);
            c[i * g->n + j] = g->preactivation ? sum * slope : sum;
            if (g->activated) activated[i * g->n + j] = g->gate ? silu(gate) * x : gelu(x);
            if (g->grad_gate) grad_gate[i * g->n + j] = sum * x * silu_slope(gate);
        }
    }
    free(a);
}

static bool survives(const fk_dropout *dropout, int64_t row, int64_t column) {
    uint32_t hash = dropout->keys[row] + (uint32_t)column * 0x9E3779B1u;
    hash = (hash ^ hash >> 16) * 0x7FEB352Du;
    hash = (hash ^ hash >> 15) * 0x846CA68Bu;
    return hash >> 8 >= dropout->threshold;
}

static double dropped(const fk_dropout *dropout, int64_t row, int64_t column, double x) {
    if (!dropout->keys) return x;
    return survives(dropout, row, column) ? x * dropout->scale : 0;
}

double reference_softmax(int64_t width, const double *logits, double *softmax) {
    double top = -INFINITY, sum = 0;
    for (int64_t j = 0; j < width; j++) top = fmax(top, logits[j]);
    if (top == -INFINITY) top = 0;
    for (int64_t j = 0; j < width; j++) sum += exp(logits[j] - top);
    for (int64_t j = 0; j < width; j++) softmax[j] = exp(logits[j] - top) / sum;
    return top + log(sum);
}

static double dot(const fk_activation *a, const fk_activation *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += value(a, i) * value(b, i);
    return sum;
}

void reference_attention(const fk_attention *a, const fk_activation *grad_out, double *out,
                         double *grad_heads) {
    const int64_t size = a->size, group = a->group, step = a->heads / group * (group + 2) * size;
    double *weights = calloc(2 * a->time + 1, sizeof *weights), *grads = weights + a->time;
    for (int64_t row = 0; row < a->batch * a->heads * a->time; row++) {
        int64_t t = row % a->time, head = row / a->time % a->heads;
        int64_t sample = row / a->time / a->heads;
        int64_t first = a->window && t >= a->window ? t - a->window + 1 : 0;
        if (a->starts && a->starts[sample * a->time + t] > first)
            first = a->starts[sample * a->time + t];
        int64_t result = ((sample * a->time + t) * a->heads + head) * size;
        const fk_activation *shared =
            a->qkv + sample * a->time * step + head / group * (group + 2) * size;
        const fk_activation *query = shared + t * step + head % group * size;
        const fk_activation *keys = shared + group * size, *values = keys + size;
        for (int64_t s = first; s <= t; s++)
            weights[s] = dot(query, keys + s * step, size) / sqrt(size);
        reference_softmax(t + 1 - first, weights + first, weights + first);
        double expected = 0;
        for (int64_t s = first; s <= t; s++) {
            double grad = dot(grad_out + result, values + s * step, size);
            grads[s] = dropped(&a->dropout, row, s, grad);
            expected += weights[s] * grads[s];
        }
        for (int64_t s = first; s <= t; s++) {
            double kept = dropped(&a->dropout, row, s, weights[s]);
            double grad_score = weights[s] * (grads[s] - expected) / sqrt(size);
            double *grad_key = grad_heads + 3 * (result - (t - s) * a->heads * size) + size;
            for (int64_t d = 0; d < size; d++) {
                out[result + d] += kept * value(values, s * step + d);
                grad_heads[3 * result + d] += grad_score * value(keys, s * step + d);
                grad_key[d] += grad_score * value(query, d);
                grad_key[size + d] += kept * value(grad_out, result + d);
            }
        }
    }
    free(weights);
}

/* One query or key, and its gradient `grad` from after the turn. */
static void rotate_head(const fk_rotary *r, const fk_activation *x, const float *weight,
                        const float *rotation, const double *grad, double *y, double *grad_x,
                        double *grad_weight) {
    const int64_t size = r->size, half = size / 2;
    double root = weight ? sqrt(dot(x, x, size) / size + r->epsilon) : 1, projection = 0;
    for (int64_t d = 0; d < size; d++) {
        int64_t other = (d + half) % size;
        double cosine = rotation[d % half], sine = rotation[half + d % half] * (d < half ? 1 : -1);
        double gain = weight ? weight[d] : 1, unit = value(x, d) / root;
        double back = grad[d] * cosine + grad[other] * sine;
        y[d] += unit * gain * cosine, y[other] += unit * gain * sine;
        grad_x[d] = back * gain / root;
        if (weight) grad_weight[d] += back * unit, projection += back * gain * unit / size;
    }
    for (int64_t d = 0; weight && d < size; d++)
        grad_x[d] -= value(x, d) * projection / (root * root);
}

void reference_rotary(const fk_rotary *r, const fk_activation *grad_heads, double *rotated,
                      double *grad_qkv, double *grad_weights) {
    const int64_t size = r->size, group = r->group;
    double *grad = calloc(size + 1, sizeof *grad);
    for (int64_t i = 0; i < r->batch * r->time * r->kv_heads * (group + 2); i++) {
        int64_t shared = i / (group + 2), slot = i % (group + 2), at = i * size;
        int64_t part = slot < group ? 0 : slot - group + 1; /* query, key or value */
        for (int64_t d = 0; d < size; d++) {
            grad[d] = 0;
            for (int64_t head = 0; head < group; head++)
                if (part || head == slot)
                    grad[d] += value(grad_heads, ((shared * group + head) * 3 + part) * size + d);
            if (part == 2) rotated[at + d] = value(r->qkv, at + d), grad_qkv[at + d] = grad[d];
        }
        if (part < 2)
            rotate_head(r, r->qkv + at, part ? r->key_weight : r->query_weight,
                        r->rotation + shared / r->kv_heads % r->time * size, grad, rotated + at,
                        grad_qkv + at, grad_weights + part * size);
    }
    free(grad);
}

void reference_norm(const fk_norm *norm, const float *bias, float epsilon,
                    const fk_activation *grad_y, const float *grad_residual, double *y,
                    double *grad_x, double *grad_weight, double *grad_bias) {
    const int64_t width = norm->width;
    for (int64_t row = 0; row < norm->rows; row++, grad_y += width, y += width, grad_x += width) {
        const float *x = norm->x + row * width;
        double mean = 0, variance = 0, mean_grad = 0, projection = 0;
        for (int64_t j = 0; bias && j < width; j++) mean += (double)x[j] / width;
        for (int64_t j = 0; j < width; j++) variance += (x[j] - mean) * (x[j] - mean) / width;
        double deviation = sqrt(variance + epsilon);
        for (int64_t j = 0; j < width; j++) {
            double unit = (x[j] - mean) / deviation, grad = value(grad_y, j) * norm->weight[j];
            y[j] = unit * norm->weight[j] + (bias ? bias[j] : 0);
            grad_weight[j] += value(grad_y, j) * unit, projection += grad * unit / width;
            if (bias) grad_bias[j] += value(grad_y, j), mean_grad += grad / width;
        }
        for (int64_t j = 0; j < width; j++) {
            double unit = (x[j] - mean) / deviation, grad = value(grad_y, j) * norm->weight[j];
            grad_x[j] = (grad - mean_grad - unit * projection) / deviation;
            if (grad_residual) grad_x[j] += grad_residual[row * width + j];
        }
    }
}

void reference_dropout_add(int64_t rows, int64_t width, const float *x, const float *bias,
                           const float *residual, const fk_dropout *dropout, double *y) {
    for (int64_t i = 0; i < rows * width; i++) {
        double sum = (double)x[i] + (bias ? bias[i % width] : 0);
        y[i] = dropped(dropout, i / width, i % width, sum) + (residual ? residual[i] : 0);
    }
}

void reference_adamw(const fk_adamw *a, double grad, double state[3]) {
    grad *= a->scale;
    state[1] = a->beta1 * state[1] + (1 - a->beta1) * grad;
    state[2] = a->beta2 * state[2] + (1 - a->beta2) * grad * grad;
    double mean = state[1] / (1 - pow(a->beta1, a->step));
    double square = state[2] / (1 - pow(a->beta2, a->step));
    state[0] -= a->rate * (a->decay * state[0] + mean / (sqrt(square) + a->epsilon));
}
