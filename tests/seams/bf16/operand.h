/* A second number format: bfloat16, by plain C and truncation. */
typedef uint16_t operand;

typedef union {
    float value;
    uint32_t bits;
} word;

INLINE void o_copy(operand *to, const float *from, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (word){from[i]}.bits >> 16;
}

INLINE void o_store(operand *to, vec x) {
    float lanes[MAX_LANES];
    v_store(lanes, x);
    o_copy(to, lanes, LANES);
}

INLINE void o_transpose(const float *from, int64_t from_stride, int64_t rows, int64_t width,
                        operand *to, int64_t to_stride) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < width; j++)
            o_copy(to + j * to_stride + i, from + i * from_stride + j, 1);
}
