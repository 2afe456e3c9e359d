/* What this build can say about the machine: its vectors, its block sizes and its peak. */
#include "functions.h"

int64_t fk_vector_bits(void) { return 32 * LANES; }

void fk_default_blocks(fk_blocks *blocks) { *blocks = (fk_blocks)DEFAULT_BLOCKS; }

typedef struct {
    int64_t rounds;
    _Atomic int64_t *flop;
} spinning;

/* As many independent chains as a tile has accumulators. */
#define EACH_OF_12(DO, set)                                                                        \
    DO(set, 0) DO(set, 1) DO(set, 2) DO(set, 3) DO(set, 4) DO(set, 5)                              \
    DO(set, 6) DO(set, 7) DO(set, 8) DO(set, 9) DO(set, 10) DO(set, 11)
#define EACH_CHAIN(DO) EACH_OF_12(DO, 0) EACH_OF_12(DO, 1)
#define USED(set) (set * 12 < TILE_ROWS * TILE_VECTORS)
#define BEGIN(set, i) vec chain##set##i = v_set(opaque + set * 12 + i);
#define EXTEND(set, i) if (USED(set)) chain##set##i = v_fma(a, b, chain##set##i);
#define COLLECT(set, i) total = v_add(total, chain##set##i);

static void spin(const void *argument, worker self) {
    (void)self;
    const spinning *job = argument;
    volatile float opaque = 0.001f;
    vec a = v_set(opaque), b = v_set(opaque), total = v_set(0);
    EACH_CHAIN(BEGIN)
    for (int64_t left = job->rounds; left > 0; left--) { EACH_CHAIN(EXTEND) }
    EACH_CHAIN(COLLECT)
    opaque = sum_lanes(total);
    *job->flop += 2 * job->rounds * TILE_ROWS * PANEL;
}

double fk_multiply_adds(const fk_context *context, int64_t rounds) {
    _Atomic int64_t flop = 0;
    run_workers(context->threads, 0, spin, &(spinning){rounds, &flop});
    return (double)flop;
}
