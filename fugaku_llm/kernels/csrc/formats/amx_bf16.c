/* bfloat16 on AMX. Tile registers 0 to 3 hold the sums, 4 and 5 hold A, and 6 and 7 hold B.
 *
 * The instructions are written in assembly: GCC 12's intrinsics do not say that they read memory,
 * and it deletes the stores before them.
 */
#include "../driver/peak.h"
#include "../narrow/outbox.h"
#include "x86_pairs.h"

#ifndef TILE_LOAD /* the tests model the instructions on processors that lack them */
#define AT(p, bytes) : "r"(p), "r"((int64_t)(bytes)) : "memory"
#define TILE_CONFIGURE(p) __asm__ volatile("ldtilecfg (%0)" : : "r"(p) : "memory")
#define TILE_RELEASE() __asm__ volatile("tilerelease")
#define TILE_ZERO(t) __asm__ volatile("tilezero %%tmm" #t :)
#define TILE_LOAD(t, p, bytes) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t : AT(p, bytes))
#define TILE_STREAM(t, p, bytes) __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #t : AT(p, bytes))
#define TILE_STORE(t, p, bytes) __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" : AT(p, bytes))
#define TILE_MULTIPLY(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c :)
#endif

enum { SIDE = 16, STEP = 32 }; /* a register's rows, and the depth that it holds */
enum { L1_DEPTH = 640 };        /* a tile of A that deep takes 40 of L1's 48 KiB */

void begin_tiles(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    TILE_CONFIGURE(&shapes);
}

/* Streamed results are not ordered with other stores until a fence. */
void end_tiles(void) {
    TILE_RELEASE();
    _mm_sfence();
}

#define EACH_SUM(DO, p, stride)                                                                    \
    do {                                                                                           \
        DO(0, p, stride * sizeof *p);                                                              \
        DO(1, p + SIDE, stride * sizeof *p);                                                       \
        DO(2, p + SIDE * stride, stride * sizeof *p);                                              \
        DO(3, p + SIDE * stride + SIDE, stride * sizeof *p);                                       \
    } while (0)
#define CLEAR(t, p, bytes) TILE_ZERO(t)

#define LOAD(t, p, stride, stays)                                                                  \
    if (stays) TILE_LOAD(t, p, (stride) * sizeof *(p));                                            \
    else TILE_STREAM(t, p, (stride) * sizeof *(p))

/* An operand that cannot stay in L1 is streamed, so that it evicts nothing that can. */
INLINE void multiply(const tile *t, const int64_t steps, const bool a_stays, const bool b_stays) {
    const int64_t c_stride = t->c_stride, wishes = t->wishes;
    const int64_t a_stride = t->a_in_place ? t->a_stride : STEP;
    const int64_t a_step = t->a_in_place ? STEP : TILE_ROWS * STEP;
    const operand *a = t->a + t->depth.begin / STEP * a_step, *b = t->b + t->depth.begin * PANEL;
    cursor asking = wishes ? *t->errands : (cursor){0};
    const int64_t unsent = t->outbox && !t->outbox->waiting ? t->outbox->rows : 0;
    int64_t sent = 0;
    if (t->addend) EACH_SUM(TILE_LOAD, t->addend, c_stride);
    else EACH_SUM(CLEAR, t->c, c_stride);
    for (int64_t step = 0, owed = 0; step < steps; step++, a += a_step, b += STEP * PANEL) {
        LOAD(4, a, a_stride, a_stays);
        LOAD(6, b, 2 * PANEL, b_stays);
        TILE_MULTIPLY(0, 4, 6);
        LOAD(7, b + 2 * SIDE, 2 * PANEL, b_stays);
        TILE_MULTIPLY(1, 4, 7);
        LOAD(5, a + SIDE * a_stride, a_stride, a_stays);
        TILE_MULTIPLY(2, 5, 6);
        TILE_MULTIPLY(3, 5, 7);
        for (owed += wishes; owed > 0; owed -= steps) grant(&asking);
        while (sent * steps < (step + 1) * unsent) send_row(t->outbox, sent++);
    }
    if (unsent) send_rest(t->outbox, sent);
    EACH_SUM(TILE_STORE, t->c, c_stride);
    if (wishes) *t->errands = asking;
}

void multiply_tile(const tile *t) {
    const int64_t steps = ceil_div(length(t->depth), STEP);
    if (!t->outbox) multiply(t, steps, true, true); /* attention */
    else if (steps * STEP <= L1_DEPTH) multiply(t, steps, true, false);
    else multiply(t, steps, false, false);
}

int64_t spin(int64_t rounds) {
    const int64_t steps = ceil_div(rounds, 4);
    begin_tiles();
    for (int64_t left = steps; left > 0; left--) {
        TILE_MULTIPLY(0, 4, 6);
        TILE_MULTIPLY(1, 4, 7);
        TILE_MULTIPLY(2, 5, 6);
        TILE_MULTIPLY(3, 5, 7);
    }
    end_tiles();
    return 2 * steps * TILE_ROWS * PANEL * STEP;
}
