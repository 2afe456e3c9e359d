/* AMX's instructions in plain C, after Intel's manual. Every register is 16 rows of 64 bytes. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct {
    int configured;
    union { float sums[16]; uint16_t operands[32]; } rows[8][16];
} amx;

/* The instructions count denormals as zero, which the kernels' floating-point mode also does. */
static inline float amx_float(uint16_t x) {
    return (union { uint32_t word; float x; }){(uint32_t)x << 16}.x;
}

static inline void amx_move(int t, const void *p, int64_t stride, int storing) {
    if (!amx.configured) abort();
    for (int i = 0; i < 16; i++)
        if (storing) memcpy((char *)p + i * stride, &amx.rows[t][i], 64);
        else memcpy(&amx.rows[t][i], (const char *)p + i * stride, 64);
}

/* Even and odd terms are summed apart, and then added to the result. */
__attribute__((no_sanitize("address", "undefined"), optimize("O3"), unused))
static void amx_multiply(int c, int a, int b) {
    for (int i = 0; i < 16; i++) {
        float even[16] = {0}, odd[16] = {0};
        for (int p = 0; p < 16; p++) {
            const uint16_t *pair = amx.rows[a][i].operands + 2 * p, *row = amx.rows[b][p].operands;
            for (int j = 0; j < 16; j++) {
                even[j] += amx_float(pair[0]) * amx_float(row[2 * j]);
                odd[j] += amx_float(pair[1]) * amx_float(row[2 * j + 1]);
            }
        }
        for (int j = 0; j < 16; j++) amx.rows[c][i].sums[j] += even[j] + odd[j];
    }
}

#define TILE_CONFIGURE(p) ((void)(p), amx.configured = 1)
#define TILE_RELEASE() (amx.configured = 0)
#define TILE_ZERO(t) memset(amx.rows[t], 0, sizeof amx.rows[t])
#define TILE_LOAD(t, p, bytes) amx_move(t, p, bytes, 0)
#define TILE_STREAM TILE_LOAD
#define TILE_STORE(t, p, bytes) amx_move(t, p, bytes, 1)
#define TILE_MULTIPLY amx_multiply
