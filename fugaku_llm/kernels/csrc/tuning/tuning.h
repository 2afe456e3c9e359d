/* Tile and block sizes for each instruction set.
 *
 * A tile is TILE_ROWS x TILE_VECTORS accumulators. LINE is a cache line in floats, and CORE_GROUP
 * the number of consecutive threads that share an L2 cache. With A_IN_PLACE, only a transposed A is
 * packed; that needs an L1 of more ways than a tile has rows, since they may all fall in one set.
 * The narrow product also wants L2_BYTES, a thread's share of that cache.
 * `bench tune` replaces the blocks: {depth, columns, strip, queries, keys}.
 */
#pragma once

#if defined(FK_AVX512_BF16)
/* On Zen 5, a block of B that outgrows L2 measures faster than one that fits. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4, LINE = 16, CORE_GROUP = 1, A_IN_PLACE = 1 };
enum { L2_BYTES = 1 << 20 };
#define DEFAULT_BLOCKS {1024, 1024, 192, 128, 192}
#elif defined(FK_AMX_BF16)
/* Four tile registers of sums, two of A and two of B. Deep blocks spare the waiting sums a trip to
 * memory, which costs more here than the arithmetic. */
enum { TILE_ROWS = 32, TILE_VECTORS = 2, LINE = 16, CORE_GROUP = 1, A_IN_PLACE = 1 };
enum { L2_BYTES = 2 << 20 };
#define DEFAULT_BLOCKS {2048, 288, 32, 256, 128}
#elif defined(FK_SVE_BF16) || defined(FK_NEON_BF16)
/* 24 accumulators, each of two rows, and the L2 of Neoverse V1. */
enum { TILE_ROWS = 8, TILE_VECTORS = 3, LINE = 16, CORE_GROUP = 1, A_IN_PLACE = 0 };
enum { L2_BYTES = 1 << 20 };
#define DEFAULT_BLOCKS {512, 480, 64, 96, 96}
#elif defined(FK_SVE_FP16)
/* A64FX's fp32 tile with twice the lanes, and the same 384 KiB of B. */
enum { TILE_ROWS = 6, TILE_VECTORS = 8, LINE = 64, CORE_GROUP = 12, A_IN_PLACE = 0 };
enum { L2_BYTES = (8 << 20) / CORE_GROUP };
#define DEFAULT_BLOCKS {256, 768, 48, 128, 192}
#elif defined(FK_SVE)
/* A64FX. Two pipes with a latency of 9 need 18 accumulators; 24 leave eight registers for
 * operands, and take 10 loads for 12 cycles of FMLA. A row of a panel is one 256-byte line.
 * Twelve cores share 8 MiB of L2, so each keeps its block of B to 384 KiB, and a strip of 192
 * rows is three whole lines wide. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4, LINE = 64, CORE_GROUP = 12, A_IN_PLACE = 0 };
#define DEFAULT_BLOCKS {256, 384, 192, 64, 96}
#elif defined(FK_AVX512)
/* 32 registers and 1 MiB of L2, as on Skylake-SP and Zen 4 and 5. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4, LINE = 16, CORE_GROUP = 1, A_IN_PLACE = 1 };
#define DEFAULT_BLOCKS {512, 256, 96, 64, 96}
#elif defined(FK_NEON)
/* 32 registers and 1 MiB of L2, as on Neoverse. */
enum { TILE_ROWS = 6, TILE_VECTORS = 4, LINE = 16, CORE_GROUP = 1, A_IN_PLACE = 0 };
#define DEFAULT_BLOCKS {256, 512, 48, 64, 96}
#else
/* 16 registers. So narrow a tile reads B slowly enough to stream it from L3, and on Zen the larger
 * block then measures faster than one that fits in L2. */
enum { TILE_ROWS = 6, TILE_VECTORS = 2, LINE = 16, CORE_GROUP = 1, A_IN_PLACE = 0 };
#define DEFAULT_BLOCKS {512, 768, 96, 64, 96}
#endif
