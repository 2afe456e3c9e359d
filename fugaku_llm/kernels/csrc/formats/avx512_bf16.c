/* bfloat16 by `vdpbf16ps`, which adds the two products of a pair to each float. */
#include "../driver/functions.h"
#include "../driver/peak.h"
#include "x86_pairs.h"

#define EACH(i, count) _Pragma("GCC unroll 24") for (int i = 0; i < (count); i++)

/* Pinned in order and to its register: otherwise GCC reorders a tile until its sums spill. */
INLINE vec add_pairs(vec sum, __m512i a, __m512i b) {
#ifdef __AVX512BF16__
    __asm__ volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
#else /* the tests model the instruction on processors that lack it */
    return model_of_vdpbf16ps(sum, a, b);
#endif
}

INLINE void step(vec sums[TILE_ROWS][TILE_VECTORS], const operand *a, int64_t a_stride,
                 const operand *b, const int vectors) {
    __m512i columns[TILE_VECTORS];
    EACH(j, vectors) {
        __builtin_prefetch(b + 8 * 2 * PANEL + j * 2 * LANES);
        columns[j] = _mm512_loadu_si512(b + j * 2 * LANES);
    }
    EACH(i, TILE_ROWS) {
        int32_t pair;
        memcpy(&pair, a + i * a_stride, sizeof pair);
        const __m512i factor = _mm512_set1_epi32(pair);
        EACH(j, vectors) sums[i][j] = add_pairs(sums[i][j], factor, columns[j]);
    }
}

INLINE void multiply(const tile *t, const int vectors) {
    const int64_t a_stride = t->a_stride;
    const operand *a = t->a + t->depth.begin, *b = t->b + t->depth.begin * PANEL;
    int64_t left = ceil_div(t->depth.end - t->depth.begin, 4);
    vec sums[TILE_ROWS][TILE_VECTORS];
    EACH(i, TILE_ROWS) EACH(j, vectors) sums[i][j] = v_set(0);
    REPEAT_GRANTING(left, t->wishes, t->errands, {
        EACH(s, 2) step(sums, a + 2 * s, a_stride, b + 2 * s * PANEL, vectors);
        a += 4, b += 4 * PANEL;
    });
    const int64_t stride = t->c_stride;
    const float *addend = t->addend;
    float *c = t->c;
    if (addend)
        EACH(i, TILE_ROWS) EACH(j, vectors)
            sums[i][j] = v_add(sums[i][j], v_load(addend + i * stride + j * LANES));
    EACH(i, TILE_ROWS) EACH(j, vectors) v_store(c + i * stride + j * LANES, sums[i][j]);
}

void multiply_tile(const tile *t) {
    if (t->columns > 3 * LANES) multiply(t, 4);
    else if (t->columns > 2 * LANES) multiply(t, 3);
    else if (t->columns > LANES) multiply(t, 2);
    else multiply(t, 1);
}

int64_t spin(int64_t rounds) {
    enum { CHAINS = TILE_ROWS * TILE_VECTORS };
    volatile float opaque = 0.001f;
    const __m512i factor = _mm512_castps_si512(v_set(opaque));
    vec chains[CHAINS], total = v_set(0);
    EACH(i, CHAINS) chains[i] = v_set(opaque);
    for (int64_t left = rounds; left > 0; left--)
        EACH(i, CHAINS) chains[i] = add_pairs(chains[i], factor, factor);
    EACH(i, CHAINS) total = v_add(total, chains[i]);
    opaque = sum_lanes(total);
    return 4 * rounds * CHAINS * LANES;
}
