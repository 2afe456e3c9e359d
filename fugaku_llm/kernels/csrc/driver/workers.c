/* Threads, their floating-point mode and their scratch memory. */
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

#include "common.h"

/* Denormal operands cost a hundred cycles and more on Intel processors and on A64FX. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
static uint64_t get_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 };
static uint64_t get_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { FLUSH_DENORMALS = 0 };
static uint64_t get_mode(void) { return 0; }
static void set_mode(uint64_t mode) { (void)mode; }
#endif

static pthread_key_t scratch_key;
static _Thread_local int64_t scratch_capacity;

__attribute__((constructor)) static void create_scratch_key(void) {
    pthread_key_create(&scratch_key, free);
}

/* A thread keeps its scratch between calls, and touches it first, so it lies in local memory. */
static float *reserve_scratch(int64_t floats) {
    void *scratch = pthread_getspecific(scratch_key);
#ifdef __SANITIZE_ADDRESS__
    scratch_capacity = 0; /* a larger buffer from an earlier call would hide an overrun */
#endif
    if (floats > scratch_capacity) {
        free(scratch);
        if (posix_memalign(&scratch, 256, floats * sizeof(float))) scratch = NULL;
        scratch_capacity = scratch ? floats : 0;
        pthread_setspecific(scratch_key, scratch);
    }
    return scratch;
}

int run_workers(int64_t threads, int64_t scratch_floats, void (*work)(const void *, worker),
                const void *job) {
    int status = 0;
    /* libgomp ends the threads that a smaller team leaves out, and must then start them again. */
    int team = threads > 1 ? (int)max(threads, omp_get_max_threads()) : 1;
#pragma omp parallel num_threads(team) reduction(| : status)
    {
        worker self = {omp_get_thread_num(), min(threads, omp_get_num_threads()), NULL};
        if (self.index < self.count) {
            self.scratch = reserve_scratch(scratch_floats);
            if (scratch_floats && !self.scratch) {
                status = FK_NO_MEMORY;
            } else {
                uint64_t mode = get_mode();
                set_mode(mode | FLUSH_DENORMALS);
                work(job, self);
                set_mode(mode);
            }
        }
    }
    return status;
}
