/* Arm's maximum and minimum pass on a NaN in either argument, and x86's only in the second. */
#pragma once

#include "isa/vector.h"

INLINE vec unless_nan(vec first, vec result) {
    const __auto_type is_nan = first != first;
    return (vec)((is_nan & (__typeof__(is_nan))first) | (~is_nan & (__typeof__(is_nan))result));
}

#define v_max(a, b) unless_nan(a, v_max(a, b))
#define v_min(a, b) unless_nan(a, v_min(a, b))
