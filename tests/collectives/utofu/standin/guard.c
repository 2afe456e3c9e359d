/* What surrounds every call: the mutex, and the checks of who may call and when. */
#include "standin.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#ifndef STANDIN_NO_MPI
#include <dlfcn.h>
#endif

enum { FRUITLESS_CALLS_PER_NAP = 32 };

pthread_mutex_t standin_mutex = PTHREAD_MUTEX_INITIALIZER;

static bool forked_child;
static unsigned fruitless_calls;

/* Threads inside any call, and inside one on a given handle. The mutex would otherwise make every
 * VCQ safe. Relaxed, so that counting hides no race from the thread sanitizer. */
static _Atomic int callers, callers_by_handle[MAX_VCQS];

typedef int mpi_query(int *answer);
static mpi_query *_Atomic mpi_initialized, *_Atomic mpi_finalized;

void standin_abort(const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "uTofu stand-in: %s\n", message);
    abort();
}

void *standin_allocate(size_t size) {
    void *memory = malloc(size);
    if (!memory) standin_abort("no memory for %zu bytes", size);
    return memory;
}

/* Too slow for every poll, so only the first call and the making of a VCQ look. */
void standin_find_mpi(void) {
#ifndef STANDIN_NO_MPI
    mpi_initialized = (mpi_query *)dlsym(RTLD_DEFAULT, "MPI_Initialized");
    mpi_finalized = (mpi_query *)dlsym(RTLD_DEFAULT, "MPI_Finalized");
    dlerror(); /* the client must not take our failure for its own */
#endif
}

static void check_mpi_lifetime(const char *name) {
    mpi_query *const initialized = mpi_initialized, *const finalized = mpi_finalized;
    if (!initialized || !finalized) return;
    int answer;
    initialized(&answer);
    if (!answer) standin_abort("%s before MPI_Init", name);
    finalized(&answer);
    if (answer) standin_abort("%s after MPI_Finalize", name);
}

static void note_fork(void) { forked_child = true; }

bool standin_is_forked_child(void) { return forked_child; }

static void prepare_process(void) {
    standin_read_settings();
    standin_find_mpi();
    pthread_atfork(NULL, NULL, note_fork);
}

static void count_caller(const struct call *call, int change) {
    atomic_fetch_add_explicit(&callers, change, memory_order_relaxed);
    if (call->handle)
        atomic_fetch_add_explicit(&callers_by_handle[call->handle % MAX_VCQS], change,
                                  memory_order_relaxed);
}

/* A plain VCQ shares its CQ with others, so any second caller is one too many. */
static void check_alone(const struct call *call) {
    if (!call->vcq || call->vcq_flags & UTOFU_VCQ_FLAG_THREAD_SAFE) return;
    _Atomic int *rivals = call->vcq_flags & UTOFU_VCQ_FLAG_EXCLUSIVE
                              ? &callers_by_handle[call->handle % MAX_VCQS]
                              : &callers;
    if (atomic_load_explicit(rivals, memory_order_relaxed) > 1)
        standin_abort("%s is concurrent with another call, and its VCQ is not THREAD_SAFE",
                      call->name);
}

struct call standin_enter(const char *name, utofu_vcq_hdl_t handle) {
    static pthread_once_t prepared = PTHREAD_ONCE_INIT;
    pthread_once(&prepared, prepare_process);
    if (forked_child) standin_abort("%s in a child of a process that uses uTofu", name);
    check_mpi_lifetime(name);
    struct call call = {.name = name, .handle = handle};
    count_caller(&call, 1);
    pthread_mutex_lock(&standin_mutex);
    call.vcq = standin_vcq_of_handle(handle);
    if (call.vcq) call.vcq_flags = call.vcq->flags;
    check_alone(&call);
    return call;
}

/* Clients spin, as they should on Fugaku. Here that would starve the delivery threads. */
int standin_leave(const struct call *call, int result) {
    const bool fruitless = result == UTOFU_ERR_NOT_FOUND || result == UTOFU_ERR_BUSY;
    fruitless_calls = fruitless ? fruitless_calls + 1 : 0;
    const bool naps = fruitless && fruitless_calls % FRUITLESS_CALLS_PER_NAP == 0;
    pthread_mutex_unlock(&standin_mutex);
    if (naps) nanosleep(&(struct timespec){.tv_nsec = 10 * MICROSECOND}, NULL);
    check_alone(call);
    count_caller(call, -1);
    return result;
}
