/* Transformer kernels. The library is built once for each instruction set and number format.
 *
 * A wide library is fp32 throughout. A narrow one multiplies 16-bit operands and keeps activations
 * in bfloat16; its weights, sums and residual stream stay fp32.
 *
 * Matrices are row-major, and a stride is the distance between rows in elements. No result depends
 * on the number of threads. Denormal numbers count as zero. Functions that return int give 0, or
 * FK_NO_MEMORY. native.py mirrors these declarations.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FK_API __attribute__((visibility("default")))

enum { FK_NO_MEMORY = 1 };

typedef uint16_t fk_bfloat;
#ifdef FK_NARROW
typedef fk_bfloat fk_activation;
#else
typedef float fk_activation;
#endif

/* The block sizes that `bench tune` searches. Any positive values give a right result. */
typedef struct {
    int64_t depth;   /* of a packed block of B */
    int64_t columns; /* of that block, which stays in cache */
    int64_t strip;   /* rows of A that are packed together; if wide, only of a transposed A */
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
    const void *data;
    int64_t stride;
    int64_t layout;
    int64_t narrow; /* bfloat16 and not float, which only a narrow library accepts */
} fk_matrix;

/* c[m, n] = a[m, k] b[k, n] + bias + addend. Every pointer after c may be null. With an
 * activation, c holds fk_activation too. */
typedef struct {
    int64_t m, n, k;
    fk_matrix a, b; /* only b may be packed */
    void *c;
    int64_t c_stride, c_narrow;
    const float *bias;
    const void *addend; /* of c's type: a residual, or c itself to accumulate */
    int64_t addend_stride;
    /* With `activated` alone, it receives gelu(c). With both, it receives gelu(preactivation),
     * and c is multiplied by the slope there. Both have c's stride. */
    fk_activation *activated;
    const fk_activation *preactivation;
    float *row_sums; /* += the sum of each row of a transposed a: the bias gradient */
    /* With `gate`, the activation is SwiGLU: silu(gate) x in place of gelu(x). Given a
     * preactivation, `grad_gate` receives c times the slope along the gate. Strides are c's. */
    const fk_activation *gate;
    fk_activation *grad_gate;
    /* The caller knows that c is symmetric, so tiles above the diagonal may be copied from below
     * instead of computed. It needs m = n, and excludes an activation. */
    int64_t symmetric;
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
    int64_t group;            /* query heads that share a key and a value */
    int64_t window;           /* keys that a query sees, with its own; 0 for all before it */
    const fk_activation *qkv; /* [batch, time, heads / group, the queries, key and value, size] */
    fk_activation *out;       /* [batch, time, heads, size] */
    float *log_sums;          /* [batch, heads, time]: all that backward needs of the softmax */
    fk_dropout dropout;       /* keys are [batch, heads, time] */
    const int64_t *wanted;    /* [batch, (begin, end)] or null: forward may skip other queries */
    const int64_t *starts;    /* [batch, time] or null: the first key of each query's document */
} fk_attention;

FK_API int fk_attention_forward(const fk_context *context, const fk_attention *attention);
/* grad_heads is [batch, time, heads, 3, size]. Each query head has a key's and a value's gradient
 * of its own, so that the heads of a group never wait for each other. */
FK_API int fk_attention_backward(const fk_context *context, const fk_attention *attention,
                                 const fk_activation *grad_out, fk_activation *grad_heads);

/* RoPE on queries and keys, after an RMSNorm of each head where a weight is given. */
typedef struct {
    int64_t batch, time, kv_heads, group, size;
    const fk_activation *qkv; /* as attention's; backward reads it only for the norms */
    const float *rotation;    /* [time, (cos, sin), size / 2] */
    const float *query_weight, *key_weight;
    float epsilon;
} fk_rotary;

FK_API void fk_rotate(const fk_context *context, const fk_rotary *rotary, fk_activation *rotated);
/* From attention's grad_heads. Adds to the weights' gradients, which are null without norms. */
FK_API int fk_rotate_backward(const fk_context *context, const fk_rotary *rotary,
                              const fk_activation *grad_heads, fk_activation *grad_qkv,
                              float *grad_query_weight, float *grad_key_weight);

/* LayerNorm, or RMSNorm when mean, bias and grad_bias are null. */
typedef struct {
    int64_t rows, width;
    const float *x, *weight;
    float *mean, *inverse_deviation; /* of each row, written by forward */
} fk_norm;

FK_API void fk_norm_forward(const fk_context *context, const fk_norm *norm, const float *bias,
                            float epsilon, fk_activation *y);
/* Adds to grad_weight and grad_bias. grad_x includes grad_residual, unless that is null. */
FK_API int fk_norm_backward(const fk_context *context, const fk_norm *norm,
                            const fk_activation *grad_y, const float *grad_residual, float *grad_x,
                            float *grad_weight, float *grad_bias);

/* y = residual + dropout(x + bias), where bias and residual may be null. */
FK_API void fk_dropout_add(const fk_context *context, int64_t rows, int64_t width, const float *x,
                           const float *bias, const float *residual, const fk_dropout *dropout,
                           float *y);

/* Replaces each row by exp(row - its maximum), and reports that maximum and the new row's sum.
 * The new row holds fk_activation, and starts where the old one did. */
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
