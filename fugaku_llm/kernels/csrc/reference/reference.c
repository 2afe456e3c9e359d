#include "reference.h"

#include <math.h>
#include <stdlib.h>

static double element(const fk_matrix *m, int64_t i, int64_t j) {
    return m->layout == FK_TRANSPOSED ? m->data[j * m->stride + i] : m->data[i * m->stride + j];
}

static double gelu_tanh(double x) { return tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)); }

static double gelu(double x) { return x / 2 * (1 + gelu_tanh(x)); }

static double gelu_slope(double x) {
    double t = gelu_tanh(x);
    return (1 + t) / 2 + x / 2 * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x);
}

void reference_gemm(const fk_product *g, double *c, double *activated, double *row_sums) {
    for (int64_t i = 0; i < g->m; i++) {
        if (g->row_sums) row_sums[i] = g->row_sums[i];
        for (int64_t p = 0; p < g->k; p++) row_sums[i] += element(&g->a, i, p);
        for (int64_t j = 0; j < g->n; j++) {
            double sum = g->bias ? g->bias[j] : 0;
            if (g->addend) sum += g->addend[i * g->addend_stride + j];
            for (int64_t p = 0; p < g->k; p++) sum += element(&g->a, i, p) * element(&g->b, p, j);
            double x = g->preactivation ? g->preactivation[i * g->c_stride + j] : sum;
            c[i * g->n + j] = g->preactivation ? sum * gelu_slope(x) : sum;
            if (g->activated) activated[i * g->n + j] = gelu(x);
        }
    }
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

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return sum;
}

void reference_attention(const fk_attention *a, const float *grad_out, double *out,
                         double *grad_qkv) {
    const int64_t size = a->size, step = a->heads * 3 * size;
    double *weights = calloc(2 * a->time + 1, sizeof *weights), *grads = weights + a->time;
    for (int64_t row = 0; row < a->batch * a->heads * a->time; row++) {
        int64_t t = row % a->time, head = row / a->time % a->heads;
        int64_t sample = row / a->time / a->heads;
        int64_t result = ((sample * a->time + t) * a->heads + head) * size, query = 3 * result;
        int64_t key = query - t * step + size, value = key + size;
        for (int64_t s = 0; s <= t; s++)
            weights[s] = dot(a->qkv + query, a->qkv + key + s * step, size) / sqrt(size);
        reference_softmax(t + 1, weights, weights);
        double expected = 0;
        for (int64_t s = 0; s <= t; s++) {
            double grad = dot(grad_out + result, a->qkv + value + s * step, size);
            grads[s] = dropped(&a->dropout, row, s, grad);
            expected += weights[s] * grads[s];
        }
        for (int64_t s = 0; s <= t; s++) {
            double kept = dropped(&a->dropout, row, s, weights[s]);
            double grad_score = weights[s] * (grads[s] - expected) / sqrt(size);
            for (int64_t d = 0; d < size; d++) {
                out[result + d] += kept * a->qkv[value + s * step + d];
                grad_qkv[query + d] += grad_score * a->qkv[key + s * step + d];
                grad_qkv[key + s * step + d] += grad_score * a->qkv[query + d];
                grad_qkv[value + s * step + d] += kept * grad_out[result + d];
            }
        }
    }
    free(weights);
}

void reference_norm(const fk_norm *norm, const float *bias, float epsilon, const float *grad_y,
                    double *y, double *grad_x, double *grad_weight, double *grad_bias) {
    const int64_t width = norm->width;
    for (int64_t row = 0; row < norm->rows; row++, grad_y += width, y += width, grad_x += width) {
        const float *x = norm->x + row * width;
        double mean = 0, variance = 0, mean_grad = 0, projection = 0;
        for (int64_t j = 0; j < width; j++) mean += (double)x[j] / width;
        for (int64_t j = 0; j < width; j++) variance += (x[j] - mean) * (x[j] - mean) / width;
        double deviation = sqrt(variance + epsilon);
        for (int64_t j = 0; j < width; j++) {
            double unit = (x[j] - mean) / deviation, grad = (double)grad_y[j] * norm->weight[j];
            y[j] = unit * norm->weight[j] + bias[j];
            grad_weight[j] += grad_y[j] * unit, grad_bias[j] += grad_y[j];
            mean_grad += grad / width, projection += grad * unit / width;
        }
        for (int64_t j = 0; j < width; j++) {
            double unit = (x[j] - mean) / deviation, grad = (double)grad_y[j] * norm->weight[j];
            grad_x[j] = (grad - mean_grad - unit * projection) / deviation;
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
