/* fp32 Transformer kernels. The library is built once for each instruction set.
 *
 * Matrices are row-major, and a stride is the distance between rows in floats. No result depends
 * on the number of threads. Denormal numbers count as zero. Functions that return int give 0, or
 * FK_NO_MEMORY. native.py mirrors these declarations.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FK_API __attribute__((visibility("default")))

enum { FK_NO_MEMORY = 1 };

/* The block sizes that `bench tune` searches. Any positive values give a right result. */
typedef struct {
    int64_t depth;   /* of a packed block of B; six rows of A this long stay in L1 */
    int64_t columns; /* of that block, which stays in cache */
    int64_t strip;   /* rows of a transposed A that are packed together */
    int64_t queries; /* attention works on queries x keys scores at a time */
    int64_t keys;
} fk_blocks;

typedef struct {
    int64_t threads;
    fk_blocks blocks;
} fk_context;

FK_API bool fk_cpu_supports(const char *instruction_set);
FK_API int64_t fk_vector_bits(void);
FK_API void fk_default_blocks(fk_blocks *blocks);

/* Runs nothing but independent multiply-adds on every thread, and returns the FLOP done. */
FK_API double fk_multiply_adds(const fk_context *context, int64_t rounds);

typedef enum { FK_PLAIN, FK_TRANSPOSED, FK_PACKED } fk_layout;

typedef struct {
    const float *data;
    int64_t stride;
    int64_t layout;
} fk_matrix;

/* c[m, n] = a[m, k] b[k, n] + bias + addend. Every pointer after c may be null. */
typedef struct {
    int64_t m, n, k;
    fk_matrix a, b; /* only b may be packed */
    float *c;
    int64_t c_stride;
    const float *bias;
    const float *addend; /* a residual, or c itself to accumulate */
    int64_t addend_stride;
    /* With `activated` alone, it receives gelu(c). With both, it receives gelu(preactivation),
     * and c is multiplied by the slope there. Both have c's stride. */
    float *activated;
    const float *preactivation;
    float *row_sums; /* += the sum of each row of a transposed a: the bias gradient */
    /* With `gate`, the activation is SwiGLU: silu(gate) x in place of gelu(x). Given a
     * preactivation, `grad_gate` receives c times the slope along the gate. Strides are c's. */
    const float *gate;
    float *grad_gate;
} fk_product;

FK_API int fk_gemm(const fk_context *context, const fk_product *product);

/* A packed b serves any number of products with the same block sizes. */
FK_API int64_t fk_packed_bytes(const fk_context *context, int64_t k, int64_t n);
FK_API void fk_pack(const fk_context *context, int64_t k, int64_t n, const fk_matrix *b,
                    void *packed);

/* The masks of dropout.py: one key for each row. Null keys drop nothing. */
typedef struct {
    const uint32_t *keys;
    uint32_t threshold;
    float scale;
} fk_dropout;

typedef struct {
    int64_t batch, time, heads, size;
    int64_t group;      /* query heads that share a key and a value */
    int64_t window;     /* keys that a query sees, with its own; 0 for all before it */
    const float *qkv;   /* [batch, time, heads / group, the queries, key and value, size] */
    float *out;         /* [batch, time, heads, size] */
    float *log_sums;    /* [batch, heads, time]: all that backward needs of the softmax */
    fk_dropout dropout; /* keys are [batch, heads, time] */
} fk_attention;

FK_API int fk_attention_forward(const fk_context *context, const fk_attention *attention);
/* grad_heads is [batch, time, heads, 3, size]. Each query head has a key's and a value's gradient
 * of its own, so that the heads of a group never wait for each other. */
FK_API int fk_attention_backward(const fk_context *context, const fk_attention *attention,
                                 const float *grad_out, float *grad_heads);

/* RoPE on queries and keys, after an RMSNorm of each head where a weight is given. */
typedef struct {
    int64_t batch, time, kv_heads, group, size;
    const float *qkv;      /* as attention's; backward reads it only for the norms */
    const float *rotation; /* [time, (cos, sin), size / 2] */
    const float *query_weight, *key_weight;
    float epsilon;
} fk_rotary;

FK_API void fk_rotate(const fk_context *context, const fk_rotary *rotary, float *rotated);
/* From attention's grad_heads. Adds to the weights' gradients, which are null without norms. */
FK_API int fk_rotate_backward(const fk_context *context, const fk_rotary *rotary,
                              const float *grad_heads, float *grad_qkv, float *grad_query_weight,
                              float *grad_key_weight);

/* LayerNorm, or RMSNorm when mean, bias and grad_bias are null. */
typedef struct {
    int64_t rows, width;
    const float *x, *weight;
    float *mean, *inverse_deviation; /* of each row, written by forward */
} fk_norm;

FK_API void fk_norm_forward(const fk_context *context, const fk_norm *norm, const float *bias,
                            float epsilon, float *y);
/* Adds to grad_weight and grad_bias. */
FK_API int fk_norm_backward(const fk_context *context, const fk_norm *norm, const float *grad_y,
                            float *grad_x, float *grad_weight, float *grad_bias);

/* y = residual + dropout(x + bias), where bias and residual may be null. */
FK_API void fk_dropout_add(const fk_context *context, int64_t rows, int64_t width, const float *x,
                           const float *bias, const float *residual, const fk_dropout *dropout,
                           float *y);

/* Replaces each row by exp(row - its maximum), and reports that maximum and the new row's sum. */
FK_API void fk_exponentiate_rows(const fk_context *context, int64_t rows, int64_t width,
                                 float *logits, int64_t stride, float *maxima, float *sums);

FK_API double fk_sum_of_squares(const fk_context *context, int64_t count, const float *x);

typedef struct {
    double rate, beta1, beta2, epsilon, decay;
    double step;  /* counted from 1 */
    double scale; /* of the gradient: clipping and averaging then need no pass of their own */
} fk_adamw;

FK_API void fk_adamw_update(const fk_context *context, const fk_adamw *adamw, int64_t count,
                            float *weight, const float *grad, float *mean, float *square);
