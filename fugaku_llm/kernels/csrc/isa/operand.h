/* The number format of a product's packed A and B. Sums, C and all other kernels stay float.
 *
 * -DFK_OPERAND names a header that defines another: `operand`, and the three ways to write floats
 * as operands. Its library also needs its own `multiply_packed`.
 */
#pragma once

#ifdef FK_OPERAND
#include FK_OPERAND
#else
typedef float operand;
#define o_store v_store
#define o_copy(to, from, count) memcpy(to, from, (count) * sizeof(float))
#define o_transpose transpose
#define multiply_packed multiply_tile
#endif
