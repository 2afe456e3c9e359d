#pragma once

#include "common.h"

/* to[j, i] = from[i, j] */
void transpose(const float *from, int64_t from_stride, int64_t rows, int64_t width, float *to,
               int64_t to_stride);
