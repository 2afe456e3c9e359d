/* Sums over rows, such as a norm's weight gradient, in an order that no thread count changes. */
#pragma once

#include "common.h"

typedef struct {
    int64_t rows, row_floats; /* the floats that a row passes over decide how many threads run */
    int64_t width;
    /* Does a row's work, and adds its terms to partial[2][width]. */
    void (*visit)(const void *job, int64_t row, float *partial);
    const void *job;
    float *totals[2]; /* added to; either may be null */
} column_sums;

int sum_columns(const fk_context *context, const column_sums *sums);
