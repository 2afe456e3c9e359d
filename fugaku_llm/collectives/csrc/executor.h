/* Runs compiled collective programs over shared memory, MPI or uTofu.
 *
 * Whoever waits for a job moves all jobs on. While nobody waits, a thread of the executor's does.
 * After a failure no job moves again, and every call reports that failure. native.py mirrors these
 * declarations.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FC_API __attribute__((visibility("default")))

enum { FC_STREAMS = 2 };

/* program.py explains the actions and the rows. */
enum { FC_RECEIVE, FC_COMBINE, FC_SWAP_OWN_FIRST, FC_SWAP_OWN_LAST, FC_SEND, FC_WAIT };
typedef struct {
    int64_t action, stream, peer, start, stop, place;
} fc_row;

enum { FC_FLOAT32, FC_FLOAT64, FC_BFLOAT16, FC_FLOAT16, FC_INT64, FC_INT32, FC_UINT8,
       FC_INT16, FC_INT8 };
enum { FC_SUM, FC_PRODUCT, FC_MAX, FC_MIN, FC_AND, FC_OR, FC_XOR };

/* The rows must outlive the job. */
typedef struct {
    const fc_row *rows;
    int64_t count;
    int64_t scratch_length; /* of each stream, in elements */
    int64_t type, operation;
    int64_t tag;
    int64_t collective; /* Collectives of one tag take turns. Other jobs are posted at once. */
} fc_call;

enum { FC_OK, FC_SILENT, FC_GONE, FC_OTHER_SIZE, FC_MPI_FAILED, FC_UTOFU_FAILED, FC_NO_MEMORY };
typedef struct {
    int64_t kind, peer, code; /* The code is the library's own. */
} fc_failure;

typedef struct {
    double timeout;     /* seconds in which nothing moves */
    int64_t threads;    /* that may copy and add while their owner waits */
    int64_t spare_core; /* The executor's thread takes no core from computation. */
    int64_t crowded;    /* Ranks share cores, so waiting must not spin. */
    int64_t background; /* A second thread may call the transport. */
} fc_settings;

/* MPI's handles are ints or pointers, as the library pleases, and a register carries either. So
 * one build serves every MPI, and needs no header. */
typedef int fc_mpi_post(void *, int, uintptr_t type, int peer, int tag, uintptr_t world, void *);
typedef struct {
    fc_mpi_post *isend, *irecv;
    int (*test)(void *request, int *done, void *status);
    uintptr_t byte, world;
} fc_mpi;

typedef struct fc_executor fc_executor;
typedef struct fc_job fc_job;
typedef struct fc_utofu_calls fc_utofu_calls;

/* Python pays for each argument, and a short collective is little else. */
typedef struct {
    fc_executor *executor;
    fc_call call;
    void *buffer, *scratch;
} fc_request;

/* These give NULL if they fail. */
FC_API fc_executor *fc_open_mpi(const fc_mpi *, const fc_settings *);
/* `memory` maps the zeroed file `descriptor`, which each rank has opened for itself. Until all have
 * returned from this, none may start a job. A rank counts as gone once it closes the file. */
FC_API int64_t fc_shm_bytes(int size);
FC_API fc_executor *fc_open_shm(void *memory, int descriptor, int rank, int size,
                                const fc_settings *);
/* Collectives go by uTofu and all else by MPI, on which `tag` is reserved. */
FC_API fc_executor *fc_open_utofu(const fc_utofu_calls *, const fc_mpi *, int tag, int size,
                                  const fc_settings *, const char **why_not);
/* Of an executor on uTofu: its interfaces, and the peers that it reaches by MPI alone. */
FC_API int fc_utofu_interfaces(fc_executor *);
FC_API int fc_utofu_refusals(fc_executor *);

FC_API void fc_configure(fc_executor *, const fc_settings *);

/* The buffer and the scratch must outlive the job. Those that return int give the failure's kind. */
FC_API int fc_run(const fc_request *);
FC_API fc_job *fc_start(fc_executor *, const fc_call *, void *buffer, void *scratch);
FC_API bool fc_finished(const fc_job *);
FC_API int fc_wait(fc_executor *, fc_job *); /* Frees the job. NULL is one that never started. */
FC_API void fc_describe_failure(fc_executor *, fc_failure *);

/* The processor time of the executor's thread. */
FC_API double fc_background_seconds(fc_executor *);

/* Around anyone else's calls to MPI, as MPI_THREAD_SERIALIZED asks. */
FC_API void fc_lock(fc_executor *);
FC_API void fc_unlock(fc_executor *);

/* On uTofu every rank must drain before any closes. Closing undrained leaves memory registered. */
FC_API int fc_drain(fc_executor *);
FC_API void fc_close(fc_executor *);
