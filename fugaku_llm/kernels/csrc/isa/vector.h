/* The vector layer. Each instruction set defines the same few names:
 *
 *   vec, LANES              a vector of floats; SVE's length is known only at run time
 *   USUAL_LANES, MAX_LANES  constants: the length to prefetch for, and to size arrays for
 *   v_set, v_load, v_store  broadcast, and unaligned access
 *   v_load_first, v_store_first   the first n < LANES floats; other lanes load as zero
 *   v_add, v_sub, v_mul, v_div, v_sqrt, v_fma(a, b, c) = a b + c
 *   v_accumulate            v_fma of one float, pinned in order and to c's register: otherwise GCC
 *                           reorders an unrolled tile until its accumulators spill
 *   v_max, v_min            give NaN when their second argument is NaN
 *   v_where_less(a, b, x, y)      x where a < b, else y
 *   v_to_exponent           shifts each lane's low bits into the exponent field
 *   bits, b_set, b_load, b_add, b_mul, b_xor, b_shift, b_to_float   the same lanes as uint32
 *   SQUARE, v_transpose     transposes SQUARE x SQUARE floats in memory
 */
#pragma once

#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))

#if defined(FK_AVX512)
#include "avx512.h"
#elif defined(FK_AVX2)
#include "avx2.h"
#elif defined(FK_SVE)
#include "sve.h"
#elif defined(FK_NEON)
#include "neon.h"
#elif defined(FK_PORTABLE)
#include "portable.h"
#else
#error "Choose an instruction set, as in -DFK_AVX2"
#endif
