/* Runs a file of collectives on the C executor, and compares each result with the file's.
 *
 *     check FILE shm|mpi|utofu TIMEOUT [VICTIM CASE]
 *
 * The victim dies in the midst of that case. Each other rank prints how many results were right,
 * and what stopped it. Ranks are threads where they can be, so the thread sanitizer sees the rings.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "executor.h"
#include "utofu_calls.h"

enum { MOST_RANKS = 8, UNDER_WAY = 3, GREETING_TAG = 1 << 20 };

/* As cases.py writes them. The rows follow, then the input and what part of it must become. */
typedef struct {
    int64_t rank, number, rows, scratch_length, type, operation, tag, collective;
    int64_t bytes, checked_from, checked_bytes;
} header;

typedef struct {
    const header *part;
    fc_call call;
    char *buffer, *scratch;
    fc_job *job;
} trial;

static const char *cases, *cases_end, *transport;
static int size, victim = -1, fatal_case, files[2];
static void *memories[2];
static double timeout;
static atomic_int *arrivals;

static void require(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "%s\n", what);
        exit(1);
    }
}

static void meet(int round)
{
    for (arrivals[round]++; arrivals[round] < size;)
        usleep(200);
}

static fc_executor *open_shared(int which, int rank, const fc_settings *settings)
{
    char path[64];
    sprintf(path, "/proc/self/fd/%d", files[which]);
    return fc_open_shm(memories[which], open(path, O_RDWR), rank, size, settings);
}

/* MPI's three calls, carried by a second executor. A rank is its communicator. */
static struct {
    fc_executor *carrier;
    atomic_int callers;
} mpis[MOST_RANKS];

typedef struct {
    int rank;
    fc_row rows[2];
    fc_job *job;
} request;

static void count_caller(int rank, int change)
{
    int before = atomic_fetch_add_explicit(&mpis[rank].callers, change, memory_order_relaxed);
    require(before + change <= 1, "two threads were in MPI at once");
}

static int mpi_post(int action, void *data, int bytes, int peer, int tag, int rank, void *handle)
{
    count_caller(rank, 1);
    request *new = *(request **)handle = malloc(sizeof *new);
    *new = (request){rank, {{action, 0, peer, 0, bytes, 0}, {.action = FC_WAIT}}, NULL};
    fc_call call = {.rows = new->rows, .count = 2, .type = FC_UINT8, .tag = tag};
    new->job = fc_start(mpis[rank].carrier, &call, data, NULL);
    count_caller(rank, -1);
    return 0;
}

static int isend(void *data, int bytes, uintptr_t type, int peer, int tag, uintptr_t rank, void *to)
{
    return (void)type, mpi_post(FC_SEND, data, bytes, peer, tag, rank, to);
}

static int irecv(void *data, int bytes, uintptr_t type, int peer, int tag, uintptr_t rank, void *to)
{
    return (void)type, mpi_post(FC_RECEIVE, data, bytes, peer, tag, rank, to);
}

static int test(void *handle, int *done, void *status)
{
    request *posted = *(request **)handle;
    int rank = posted->rank, code = 0;
    count_caller(rank, 1);
    if ((*done = fc_finished(posted->job))) {
        code = fc_wait(mpis[rank].carrier, posted->job);
        free(posted);
    }
    count_caller(rank, -1);
    return (void)status, code;
}

static fc_executor *open_transport(int rank)
{
    /* Ranks wait in different ways, so that each way is run. */
    fc_settings settings = {timeout, 1, .spare_core = rank == 1, .crowded = rank > 1, true};
    if (!strcmp(transport, "shm"))
        return open_shared(0, rank, &settings);
    mpis[rank].carrier = open_shared(1, rank, &(fc_settings){timeout, 1, .crowded = true, true});
    fc_mpi mpi = {isend, irecv, test, 0, rank};
    if (!strcmp(transport, "mpi"))
        return fc_open_mpi(&mpi, &settings);
    void *calls[] = {utofu_query_utofu_version, utofu_get_onesided_tnis, utofu_query_onesided_caps,
                     utofu_create_vcq, utofu_query_vcq_id, utofu_set_vcq_id_path, utofu_reg_mem,
                     utofu_put, utofu_poll_tcq, utofu_poll_mrq, utofu_dereg_mem, utofu_free_vcq};
    fc_utofu_calls table;
    memcpy(&table, calls, sizeof table);
    const char *why_not;
    return fc_open_utofu(&table, &mpi, GREETING_TAG, size, &settings, &why_not);
}

static size_t padded(size_t bytes) { return (bytes + 7) / 8 * 8; }
static const fc_row *rows_of(const header *part) { return (const fc_row *)(part + 1); }
static const char *input_of(const header *part) { return (const char *)(rows_of(part) + part->rows); }
static const char *result_of(const header *part) { return input_of(part) + padded(part->bytes); }

static void begin(fc_executor *executor, trial *t, const header *part)
{
    static const size_t item_bytes[] = {4, 8, 2, 2, 8, 4, 1};
    *t = (trial){part,
                 {rows_of(part), part->rows, part->scratch_length, part->type, part->operation,
                  part->tag, part->collective},
                 memcpy(malloc(part->bytes), input_of(part), part->bytes),
                 malloc(FC_STREAMS * part->scratch_length * item_bytes[part->type] + 1),
                 NULL};
    t->job = fc_start(executor, &t->call, t->buffer, t->scratch);
}

static void end(fc_executor *executor, trial *t, int rank, int *right)
{
    if (!t->part)
        return;
    if (fc_wait(executor, t->job)) {
        fc_failure failure;
        fc_describe_failure(executor, &failure);
        dprintf(1, "%d %d %ld %ld\n", rank, *right, failure.kind, failure.peer);
        _exit(0);
    }
    require(!memcmp(t->buffer + t->part->checked_from, result_of(t->part), t->part->checked_bytes),
            "a result is wrong");
    ++*right;
    free(t->buffer), free(t->scratch);
    t->part = NULL;
}

static void *run_rank(void *number)
{
    int rank = (intptr_t)number, right = 0, begun = 0;
    unsigned chance = rank;
    trial trials[UNDER_WAY] = {0};
    fc_executor *executor = open_transport(rank);
    require(executor, "the transport did not open");
    meet(0);
    for (const header *part = (const header *)cases; (const char *)part < cases_end;
         part = (const header *)(result_of(part) + padded(part->checked_bytes))) {
        if (part->rank != rank)
            continue;
        trial *t = &trials[begun++ % UNDER_WAY];
        end(executor, t, rank, &right);
        begin(executor, t, part);
        bool dies = rank == victim && part->number >= fatal_case;
        if (dies || rand_r(&chance) % 4 == 0) /* as if it computed */
            usleep(rand_r(&chance) % 300);
        if (dies)
            _exit(0);
        if (rand_r(&chance) % 2)
            end(executor, t, rank, &right);
    }
    for (int i = 0; i < UNDER_WAY; i++)
        end(executor, &trials[i], rank, &right);
    dprintf(1, "%d %d 0 0\n", rank, right);
    if (victim >= 0)
        _exit(0);
    require(!fc_drain(executor), "draining failed");
    meet(1);
    fc_close(executor);
    if (mpis[rank].carrier)
        fc_close(mpis[rank].carrier);
    return NULL;
}

static void *mapped(size_t bytes, int protection, int file)
{
    void *memory = mmap(NULL, bytes, protection, MAP_SHARED | (file < 0) * MAP_ANONYMOUS, file, 0);
    require(memory != MAP_FAILED, "mapping failed");
    return memory;
}

int main(int count, char **words)
{
    int file = open(words[1], O_RDONLY), failed = 0;
    size_t bytes = lseek(file, 0, SEEK_END);
    cases = mapped(bytes, PROT_READ, file), cases_end = cases + bytes;
    size = *(const int64_t *)cases, cases += sizeof(int64_t);
    transport = words[2], timeout = atof(words[3]);
    if (count > 4)
        victim = atoi(words[4]), fatal_case = atoi(words[5]);
    arrivals = mapped(2 * sizeof *arrivals, PROT_READ | PROT_WRITE, -1);
    for (int i = 0; i < 2; i++) {
        require(!ftruncate(files[i] = memfd_create("check", 0), fc_shm_bytes(size)), "no memory");
        memories[i] = mapped(fc_shm_bytes(size), PROT_READ | PROT_WRITE, files[i]);
    }
    bool forks = victim >= 0 || !strcmp(transport, "utofu");
    pthread_t threads[MOST_RANKS];
    for (intptr_t rank = 0; rank < size; rank++)
        if (!forks)
            pthread_create(&threads[rank], NULL, run_rank, (void *)rank);
        else if (!fork())
            return run_rank((void *)rank), 0;
    for (int rank = 0, status = 0; rank < size; rank++, failed |= status)
        forks ? wait(&status) : pthread_join(threads[rank], NULL);
    return failed != 0;
}
