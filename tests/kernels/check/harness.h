/* Seeded trials, buffers that fault when overrun, and comparison with the reference.
 *
 * Each trial runs twice from the same seed, on one thread and on several, and everything it passes
 * to `expect` must have the same bits both times.
 */
#pragma once

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver/common.h"
#include "reference/reference.h"

static struct {
    const char *name;
    int64_t number;
    uint64_t random, fingerprint;
    bool poisoned;
    double tolerance; /* relative to the largest expected value */
    struct { void *start; size_t bytes; } buffers[64];
    int buffer_count;
} trial;

static void fail(const char *what, int64_t index, double found, double expected) {
    printf("FAILED %s, trial %ld: %s[%ld] is %.9g, not %.9g\n", trial.name, (long)trial.number,
           what, (long)index, found, expected);
    exit(1);
}

static uint32_t random_bits(void) {
    uint64_t x = trial.random += 0x9E3779B97F4A7C15u;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9u;
    return (x ^ x >> 27) * 0x94D049BB133111EBu >> 32;
}

static int64_t up_to(int64_t most) { return random_bits() % (most + 1); }

/* Now and then empty, or a multiple of every vector length. */
static int64_t random_size(int64_t most) {
    int64_t kind = up_to(15);
    return kind == 0 ? 0 : kind < 3 ? (1 + up_to(most)) / 16 * 16 : 1 + up_to(most - 1);
}

/* Zeros. AddressSanitizer does not see masked vector accesses, so builds without it put an
 * inaccessible page right after the buffer. */
static void *allocate(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
    void **start = &trial.buffers[trial.buffer_count++].start;
    return posix_memalign(start, 64, bytes) ? NULL : memset(*start, 0, bytes);
#else
    size_t page = sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page;
    char *start = mmap(NULL, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    mprotect(start + usable, page, PROT_NONE);
    trial.buffers[trial.buffer_count].start = start;
    trial.buffers[trial.buffer_count++].bytes = usable + page;
    return start + usable - bytes;
#endif
}

static void free_buffers(void) {
    while (trial.buffer_count--)
#ifdef __SANITIZE_ADDRESS__
        free(trial.buffers[trial.buffer_count].start);
#else
        munmap(trial.buffers[trial.buffer_count].start, trial.buffers[trial.buffer_count].bytes);
#endif
    trial.buffer_count = 0;
}

static double *zeros(int64_t count) { return allocate(count * sizeof(double)); }

static float *random_floats(int64_t count) {
    float *x = allocate(count * sizeof *x);
    for (int64_t i = 0; i < count; i++) x[i] = (int32_t)random_bits() * 0x1p-30f;
    return x;
}

static float *maybe_random_floats(int64_t count) { return up_to(1) ? random_floats(count) : NULL; }

/* For a result, so that any part left unwritten shows. */
static float *nans(int64_t count) {
    return memset(allocate(count * sizeof(float)), 0xFF, count * sizeof(float));
}

/* A copy of floats as bfloat16, cut short. Unless `narrow`, the floats themselves. */
static void *narrowed(float *x, int64_t count, bool narrow) {
    if (!x || !narrow) return x;
    fk_bfloat *copy = allocate(count * sizeof *copy);
    for (int64_t i = 0; i < count; i++) memcpy(copy + i, (char *)(x + i) + 2, 2);
    return copy;
}

static fk_activation *activations(float *x, int64_t count) { return narrowed(x, count, NARROW); }

static void maybe_poison(float *x, int64_t count) {
    if (!count || up_to(4)) return;
    x[up_to(count - 1)] = (float[]){NAN, INFINITY, -INFINITY}[up_to(2)];
    trial.poisoned = true;
}

static fk_dropout random_dropout(int64_t rows) {
    if (up_to(1)) return (fk_dropout){0};
    uint32_t *keys = allocate(rows * sizeof *keys);
    for (int64_t i = 0; i < rows; i++) keys[i] = random_bits();
    return (fk_dropout){keys, 1 << 22, 4.0f / 3};
}

/* A NaN or infinity must show wherever the reference has one. Only with `may_spread` may it show
 * elsewhere, and only if the trial put one in. A narrow result may also be off by its rounding. */
static void expect_either(const char *what, const void *found, bool narrow, const double *expected,
                          int64_t count, bool may_spread) {
    double scale = 1;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(expected[i])) scale = fmax(scale, fabs(expected[i]));
    for (int64_t i = 0; i < count; i++) {
        const float x = narrow ? value(found, i) : ((const float *)found)[i];
        uint32_t bits;
        memcpy(&bits, &x, sizeof bits);
        trial.fingerprint = (trial.fingerprint ^ (isnan(x) ? 0 : bits)) * 0x100000001B3u;
        const double slack = trial.tolerance * scale + (narrow ? fabs(x) / 256 : 0);
        bool right = isfinite(x) ? fabs(x - expected[i]) <= slack
                                 : !isfinite(expected[i]) || (may_spread && trial.poisoned);
        if (!right) fail(what, i, x, expected[i]);
    }
}

#define expect(what, found, ...) expect_either(what, found, sizeof *(found) == 2, __VA_ARGS__)

static void run_trials(const char *name, void (*check)(const fk_context *), int64_t count) {
    uint64_t whole = 0;
    for (int64_t number = 0; number < count; number++) {
        uint64_t fingerprints[2];
        for (int again = 0; again < 2; again++) {
            trial.name = name, trial.number = number, trial.random = number * 0x2545F4914F6CDD1Du;
            trial.fingerprint = 0, trial.poisoned = false, trial.tolerance = 1e-5;
            fk_context context = {.threads = !again ? 1 : number % 8 ? 2 + number % 5 : 48};
            fk_default_blocks(&context.blocks);
            if (up_to(3))
                context.blocks = (fk_blocks){1 + up_to(NARROW ? 100 : 40), 1 + up_to(99),
                                             1 + up_to(NARROW ? 50 : 30), 1 + up_to(70),
                                             1 + up_to(50)};
            check(&context);
            fingerprints[again] = trial.fingerprint;
            free_buffers();
        }
        if (fingerprints[0] != fingerprints[1])
            fail("the fingerprint on several threads", 0, fingerprints[1], fingerprints[0]);
        whole = whole * 31 + fingerprints[0];
    }
    printf("%s: %ld trials passed, with fingerprint %016lx\n", name, (long)count, (long)whole);
}
