/* Threads, their floating-point mode and their scratch memory. */
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common.h"

/* Denormal operands cost a hundred cycles and more on Intel processors and on A64FX. */
#if defined(__x86_64__)
enum { FLUSH_DENORMALS = 0x8040 };
static uint64_t get_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
enum { FLUSH_DENORMALS = 1 << 24 | 1 << 19 }; /* FZ, and FZ16 for fp16 */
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

enum { HUGE_PAGE = 2 << 20 };

static pthread_key_t scratch_key;
static _Thread_local int64_t scratch_capacity;

__attribute__((constructor)) static void create_scratch_key(void) {
    pthread_key_create(&scratch_key, free);
}

/* A thread keeps its scratch between calls, and touches it first, so it lies in local memory. In
 * a huge page a packed block covers the cache's sets evenly, where small pages would collide. */
static float *reserve_scratch(int64_t floats) {
    void *scratch = pthread_getspecific(scratch_key);
#ifdef __SANITIZE_ADDRESS__
    const int64_t page = 1;
    scratch_capacity = 0; /* spare room would hide an overrun */
#else
    const int64_t page = HUGE_PAGE;
#endif
    if (floats > scratch_capacity) {
        free(scratch);
        int64_t bytes = round_up(floats * sizeof(float), page);
        if (posix_memalign(&scratch, HUGE_PAGE, bytes)) scratch = NULL;
#ifdef MADV_HUGEPAGE
        if (scratch) madvise(scratch, bytes, MADV_HUGEPAGE);
#endif
        scratch_capacity = scratch ? bytes / sizeof(float) : 0;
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
