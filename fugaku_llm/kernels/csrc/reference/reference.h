/* What each kernel computes, in plain loops and double precision. Nothing here writes to the
 * kernels' own outputs, and nothing is shared with them. Results are dense, and start as zeros. */
#pragma once

#include "../kernels.h"

#if defined(FK_SVE_FP16)
enum { OPERAND_BITS = 11 };
#elif defined(FK_NARROW)
enum { OPERAND_BITS = 8 };
#else
enum { OPERAND_BITS = 24 };
#endif

double value(const fk_activation *x, int64_t index);

void reference_gemm(const fk_product *product, double *c, double *activated, double *grad_gate,
                    double *row_sums);

void reference_attention(const fk_attention *attention, const fk_activation *grad_out, double *out,
                         double *grad_heads);

/* `grad_weights` holds the queries' norm's, and then the keys'. */
void reference_rotary(const fk_rotary *rotary, const fk_activation *grad_heads, double *rotated,
                      double *grad_qkv, double *grad_weights);

void reference_norm(const fk_norm *norm, const float *bias, float epsilon,
                    const fk_activation *grad_y, const float *grad_residual, double *y,
                    double *grad_x, double *grad_weight, double *grad_bias);

void reference_dropout_add(int64_t rows, int64_t width, const float *x, const float *bias,
                           const float *residual, const fk_dropout *dropout, double *y);

/* Of one row: its softmax, and as the result its log-sum-exp. */
double reference_softmax(int64_t width, const double *logits, double *softmax);

/* `state` is one weight and its two moments. */
void reference_adamw(const fk_adamw *adamw, double grad, double state[3]);
