#include "../driver/functions.h"
#include "../driver/peak.h"

/* As many independent chains as a tile has accumulators. */
#define EACH_OF_12(DO, set)                                                                        \
    DO(set, 0) DO(set, 1) DO(set, 2) DO(set, 3) DO(set, 4) DO(set, 5)                              \
    DO(set, 6) DO(set, 7) DO(set, 8) DO(set, 9) DO(set, 10) DO(set, 11)
#define EACH_CHAIN(DO) EACH_OF_12(DO, 0) EACH_OF_12(DO, 1)
#define USED(set) (set * 12 < TILE_ROWS * TILE_VECTORS)
#define BEGIN(set, i) vec chain##set##i = v_set(opaque + set * 12 + i);
#define EXTEND(set, i) if (USED(set)) chain##set##i = v_fma(a, b, chain##set##i);
#define COLLECT(set, i) total = v_add(total, chain##set##i);

int64_t spin(int64_t rounds) {
    volatile float opaque = 0.001f;
    vec a = v_set(opaque), b = v_set(opaque), total = v_set(0);
    EACH_CHAIN(BEGIN)
    for (int64_t left = rounds; left > 0; left--) { EACH_CHAIN(EXTEND) }
    EACH_CHAIN(COLLECT)
    opaque = sum_lanes(total);
    return 2 * rounds * TILE_ROWS * PANEL;
}
