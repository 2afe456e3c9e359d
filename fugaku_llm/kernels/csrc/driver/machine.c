/* What this build can say about the machine: its vectors, its block sizes and its peak. */
#include <unistd.h>

#include "common.h"
#include "peak.h"

int64_t fk_vector_bits(void) { return 32 * LANES; }

void fk_default_blocks(fk_blocks *blocks) {
    *blocks = (fk_blocks)DEFAULT_BLOCKS;
#if defined(FK_AVX512) && !defined(FK_NARROW) && defined(_SC_LEVEL2_CACHE_SIZE)
    /* From Sapphire Rapids on. Unlike the depth, the columns change no bit of a result. */
    if (sysconf(_SC_LEVEL2_CACHE_SIZE) >= 2 << 20) blocks->columns *= 2;
#endif
}

typedef struct {
    int64_t rounds;
    _Atomic int64_t *flop;
} spinning;

static void spin_and_count(const void *argument, worker self) {
    (void)self;
    const spinning *job = argument;
    *job->flop += spin(job->rounds);
}

double fk_multiply_adds(const fk_context *context, int64_t rounds) {
    _Atomic int64_t flop = 0;
    run_workers(context->threads, 0, spin_and_count, &(spinning){rounds, &flop});
    return (double)flop;
}
