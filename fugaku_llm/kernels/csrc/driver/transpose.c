#include "transpose.h"

void transpose(const float *from, int64_t from_stride, int64_t rows, int64_t width, float *to,
               int64_t to_stride) {
    int64_t square_rows = rows - rows % SQUARE, square_width = width - width % SQUARE;
    for (int64_t i = 0; i < square_rows; i += SQUARE)
        for (int64_t j = 0; j < square_width; j += SQUARE) {
            const float *square = from + i * from_stride + j;
            if (j % LINE == 0)
                for (int row = SQUARE; row < 2 * SQUARE; row++)
                    __builtin_prefetch(square + row * from_stride, 0, 2);
            v_transpose(square, from_stride, to + j * to_stride + i, to_stride);
        }
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = i < square_rows ? square_width : 0; j < width; j++)
            to[j * to_stride + i] = from[i * from_stride + j];
}
