/* Right and wrong clients of the stand-in: `selfcheck SCENARIO [VARIANT]`.
 * Each prints what it saw as lines of `name number`, which test_standin.py judges. */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "utofu.h"

#define TCQ UTOFU_ONESIDED_FLAG_TCQ_NOTICE
#define LOCAL UTOFU_ONESIDED_FLAG_LOCAL_MRQ_NOTICE
#define REMOTE UTOFU_ONESIDED_FLAG_REMOTE_MRQ_NOTICE
#define STRONG UTOFU_ONESIDED_FLAG_STRONG_ORDER
#define MUST(call) must(call, #call)

enum { LINE = 256, SIZE = 1 << 20, ROUNDS = 200 };

/* A VCQ with one registered buffer. */
struct end {
    utofu_vcq_hdl_t vcq;
    utofu_vcq_id_t id;
    utofu_stadd_t stadd;
    uint8_t *memory;
};

static const char *variant = "";
static struct end a, b;
static struct utofu_mrq_notice notice; /* the last one polled */
static void *cbdata;

/* As much of MPI as the stand-in looks for. */
static int mpi_initialized = true, mpi_finalized;
int MPI_Initialized(int *answer) { return *answer = mpi_initialized, 0; }
int MPI_Finalized(int *answer) { return *answer = mpi_finalized, 0; }

static bool is(const char *name) { return !strcmp(variant, name); }

static void show(const char *name, long value) { printf("%s %ld\n", name, value); }

static void must(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "%s gave %d\n", call, result);
    exit(1);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void *map(size_t size, int sharing) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
}

static struct end open_end(int tni, unsigned long flags) {
    struct end end = {.memory = map(SIZE, MAP_PRIVATE)};
    MUST(utofu_create_vcq(tni, flags, &end.vcq));
    MUST(utofu_query_vcq_id(end.vcq, &end.id));
    MUST(utofu_reg_mem(end.vcq, end.memory, SIZE, 0, &end.stadd));
    return end;
}

static void close_end(struct end end) {
    MUST(utofu_dereg_mem(end.vcq, end.stadd, 0));
    MUST(utofu_free_vcq(end.vcq));
}

static void open_both(void) {
    a = open_end(0, 0);
    b = open_end(1, 0);
}

static int await_tcq(struct end end) {
    int result;
    while ((result = utofu_poll_tcq(end.vcq, 0, &cbdata)) == UTOFU_ERR_NOT_FOUND) continue;
    return result;
}

static int await_mrq_for(struct end end, double patience) {
    const double deadline = seconds() + patience;
    int result;
    do result = utofu_poll_mrq(end.vcq, 0, &notice);
    while (result == UTOFU_ERR_NOT_FOUND && seconds() < deadline);
    return result;
}

static int await_mrq(struct end end) { return await_mrq_for(end, 10); }

/* From a to the same offset of b. */
static int try_put(size_t offset, size_t length, uint64_t edata, unsigned long flags) {
    return utofu_put(a.vcq, b.id, a.stadd + offset, b.stadd + offset, length, edata, flags, NULL);
}

static void put(size_t offset, size_t length, uint64_t edata, unsigned long flags) {
    int result;
    while ((result = try_put(offset, length, edata, flags)) == UTOFU_ERR_BUSY)
        utofu_poll_tcq(a.vcq, 0, &cbdata);
    MUST(result);
}

static bool holds(const volatile uint8_t *memory, size_t length, uint8_t value) {
    while (length && memory[length - 1] == value) length--;
    return !length;
}

static void await_byte(const uint8_t *byte, uint8_t value) {
    while (__atomic_load_n(byte, __ATOMIC_ACQUIRE) != value) usleep(1);
}

static pid_t fork_rank(void) {
    const pid_t child = fork();
    if (!child) prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

/* Opens a here and b in a child that never polls. */
static pid_t open_with_idle_child(void) {
    int ends[2];
    MUST(pipe(ends));
    const pid_t child = fork_rank();
    if (!child) {
        b = open_end(0, 0);
        MUST(write(ends[1], &b, sizeof b) != sizeof b);
        for (;;) pause();
    }
    MUST(read(ends[0], &b, sizeof b) != sizeof b);
    a = open_end(0, 0);
    return child;
}

static void resources(void) {
    utofu_tni_id_t *tnis;
    size_t count;
    MUST(utofu_get_onesided_tnis(&tnis, &count));
    free(tnis);
    show("tnis", count);
    int made = 0, result;
    const unsigned long flags = is("exclusive") ? UTOFU_VCQ_FLAG_EXCLUSIVE : 0;
    for (utofu_vcq_hdl_t vcq; !(result = utofu_create_vcq(0, flags, &vcq)); made++) a.vcq = vcq;
    show("vcqs", made);
    show("next_vcq", result);
    if (!made) return;
    uint8_t *memory = map(SIZE, MAP_PRIVATE);
    for (made = 0; !(result = utofu_reg_mem(a.vcq, memory + made, 1, 0, &a.stadd));) made++;
    show("stadds", made);
    show("next_stadd", result);
}

static void identity(void) {
    int major, minor;
    struct utofu_onesided_caps *caps;
    utofu_query_utofu_version(&major, &minor);
    MUST(utofu_query_onesided_caps(0, &caps));
    show("major", major);
    show("max_put", caps->max_putget_size);
}

static void arguments(void) {
    open_both();
    show("too_long", try_put(0, 1 << 24, 0, 0));
    show("longest", try_put(0, (1 << 24) - 1, 255, 0));
    await_tcq(a);
    show("empty", try_put(0, 0, 0, 0));
    show("wide_edata", try_put(0, 8, 256, 0));
    show("unknown_flag", try_put(0, 8, 0, 1 << 1));
    show("path_flag", try_put(0, 8, 0, UTOFU_ONESIDED_FLAG_PATH(12)));
    show("long_piggyback", utofu_put_piggyback(a.vcq, b.id, a.memory, b.stadd, 33, 0, 0, NULL));
    show("handle_as_id", utofu_put(a.vcq, b.vcq, a.stadd, b.stadd, 8, 0, 0, NULL));
    show("bad_path", utofu_set_vcq_id_path(&b.id, (uint8_t[]){0, 3, 0}));
    show("last_path", utofu_set_vcq_id_path(&b.id, (uint8_t[]){1, 2, 1}));
    close_end(a);
    open_end(0, 0); /* takes the freed slot */
    show("freed_handle", try_put(0, 8, 0, 0));
}

static void addresses(void) {
    open_both();
    utofu_stadd_t again, elsewhere;
    MUST(utofu_reg_mem(a.vcq, a.memory, SIZE, 0, &again));
    MUST(utofu_reg_mem(b.vcq, a.memory, SIZE, 0, &elsewhere));
    show("same_again", again == a.stadd);
    show("same_elsewhere", elsewhere == a.stadd);
    show("virtual", a.stadd == (uintptr_t)a.memory);
    show("first_release", utofu_dereg_mem(a.vcq, a.stadd, 0));
    show("second_release", utofu_dereg_mem(a.vcq, a.stadd, 0));
    show("third_release", utofu_dereg_mem(a.vcq, a.stadd, 0));
    MUST(utofu_free_vcq(a.vcq));
    close_end(b);
}

/* One put a round, by a client that is `patient` or that cuts a corner. */
static void transfer(void) {
    enum { LENGTH = 16 * LINE };
    open_both();
    int wrong = 0;
    for (int round = 1; round <= ROUNDS; round++) {
        memset(a.memory, round, LENGTH);
        put(0, LENGTH, 0, TCQ | REMOTE | (is("strong_last_byte") ? STRONG : 0));
        if (is("overwrites_early")) memset(a.memory, 0, LENGTH);
        MUST(await_tcq(a));
        memset(a.memory, 0, LENGTH);
        const bool polls_byte = strstr(variant, "last_byte");
        const bool reads_early = polls_byte || is("reads_after_tcq");
        if (polls_byte) await_byte(b.memory + LENGTH - 1, round);
        if (!reads_early) MUST(await_mrq(b));
        wrong += !holds(b.memory, LENGTH, round);
        if (reads_early) MUST(await_mrq(b));
    }
    show("wrong", wrong);
}

/* Two puts a round to one place, whose notices carry 0 and 1. */
static void order(void) {
    open_both();
    utofu_vcq_id_t second_id = b.id;
    if (is("two_paths")) MUST(utofu_set_vcq_id_path(&second_id, NULL));
    const unsigned long flags = TCQ | LOCAL | REMOTE | (is("strong") ? STRONG : 0);
    int data = 0, remote = 0, local = 0, tcq = 0;
    for (int round = 0; round < ROUNDS; round++) {
        for (uint8_t i = 0; i < 2; i++) {
            uint8_t value = i;
            MUST(utofu_put_piggyback(a.vcq, i ? second_id : b.id, &value, b.stadd, 1, i, flags,
                                     a.memory + i));
            value = 0; /* a piggyback's source is free at once */
        }
        for (uint8_t i = 0; i < 2; i++) {
            MUST(await_tcq(a));
            tcq += cbdata != a.memory + i;
            MUST(await_mrq(b));
            remote += notice.edata != i;
            MUST(await_mrq(a));
            local += notice.edata != i;
        }
        data += b.memory[0] != 1;
    }
    show("data_swapped", data);
    show("remote_swapped", remote);
    show("local_swapped", local);
    show("tcq_swapped", tcq);
    close_end(a);
    close_end(b);
}

static void notices(void) {
    open_both();
    const utofu_vcq_id_t default_id = b.id;
    MUST(utofu_set_vcq_id_path(&b.id, NULL));
    show("path_changes_id", b.id != default_id);
    put(LINE, 100, 255, LOCAL | REMOTE);
    MUST(await_mrq(b));
    show("remote_type", notice.notice_type);
    show("remote_names_sender", notice.vcq_id == a.id);
    show("end", notice.rmt_stadd - b.stadd);
    show("edata", notice.edata);
    MUST(await_mrq(a));
    show("local_type", notice.notice_type);
    show("local_names_default_id", notice.vcq_id == default_id);
    show("garbage", notice.rmt_value && notice.lcl_stadd && notice.lcl_stadd - a.stadd > SIZE);
}

static void busy(void) {
    open_both();
    int taken = 0, result;
    for (; !(result = try_put(0, 8, 0, LOCAL)) && taken < 100; taken++) MUST(await_mrq(a));
    show("taken", taken);
    show("refusal", result);
    show("poll", utofu_poll_tcq(a.vcq, 0, &cbdata));
    show("after_poll", try_put(0, 8, 0, LOCAL));
    MUST(await_mrq(a));
    close_end(a);
    close_end(b);
}

/* Eight puts to a target that does not poll. */
static void flood(void) {
    open_both();
    for (int i = 0; i < 8; i++) {
        put(0, 8, 0, LOCAL | (is("requested") ? REMOTE : 0));
        MUST(await_mrq(a));
    }
    int waiting = 0;
    while (!utofu_poll_mrq(b.vcq, 0, &notice)) waiting++;
    show("waiting", waiting);
}

static void ranges(void) {
    open_both();
    memset(a.memory, 1, SIZE);
    utofu_stadd_t read_only;
    MUST(utofu_reg_mem(b.vcq, b.memory, LINE, UTOFU_REG_MEM_FLAG_READ_ONLY, &read_only));
    const struct {
        const char *name;
        utofu_stadd_t source, destination;
        int (*await)(struct end);
    } cases[] = {
        {"source_start", (uintptr_t)a.memory, b.stadd, await_tcq},
        {"source_end", a.stadd + SIZE - 7, b.stadd, await_tcq},
        {"destination_start", a.stadd, a.stadd, await_mrq},
        {"destination_end", a.stadd, b.stadd + SIZE - 7, await_mrq},
        {"read_only", a.stadd, read_only, await_mrq},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        MUST(utofu_put(a.vcq, b.id, cases[i].source, cases[i].destination, 8, 0, REMOTE, NULL));
        show(cases[i].name, cases[i].await(a));
    }
    show("untouched", holds(b.memory, SIZE, 0));
    show("at_target", utofu_poll_mrq(b.vcq, 0, &notice));
}

static void dead_peer(void) {
    const pid_t child = open_with_idle_child();
    put(0, SIZE, 0, LOCAL);
    show("alive", await_mrq(a));
    kill(child, SIGKILL);
    MUST(waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT)); /* it stays a zombie */
    memset(&notice, 0, sizeof notice);
    put(0, SIZE, 0, TCQ | LOCAL);
    MUST(await_tcq(a));
    show("dead", await_mrq_for(a, is("briefly") ? 0.1 : 10));
    show("names_peer", notice.vcq_id == b.id);
    close_end(a);
    waitpid(child, NULL, 0);
}

static void broken(void) {
    open_both();
    put(0, 4 * LINE, 0, TCQ | REMOTE);
    MUST(await_tcq(a));
    show("arrival", await_mrq_for(b, is("briefly") ? 0.1 : 10));
    int bits = 0;
    for (int i = 0; i < SIZE; i++) bits += __builtin_popcount(b.memory[i]);
    show("flipped", bits);
    close_end(a);
    close_end(b);
}

/* Repeated, since a put sometimes finishes before the next call. */
static void release(void) {
    for (int round = 0; round < 50; round++) {
        open_both();
        if (is("vcq")) MUST(utofu_put_piggyback(a.vcq, b.id, &round, b.stadd, 1, 0, REMOTE, NULL));
        else put(0, 4 * LINE, 0, TCQ | REMOTE);
        if (is("destination") || is("patient")) MUST(await_tcq(a));
        if (is("destination")) close_end(b);
        close_end(a);
        if (is("destination")) continue;
        MUST(await_mrq(b));
        close_end(b);
    }
}

static void unmapped(void) {
    a = open_end(0, 0);
    munmap(a.memory, SIZE);
    close_end(a);
}

static void *poll_for_a_while(void *end) {
    for (const double deadline = seconds() + 0.1; seconds() < deadline;)
        utofu_poll_tcq(((struct end *)end)->vcq, 0, &(void *){NULL});
    return NULL;
}

static void threads(void) {
    const unsigned long flags = strstr(variant, "safe")        ? UTOFU_VCQ_FLAG_THREAD_SAFE
                                : strstr(variant, "exclusive") ? UTOFU_VCQ_FLAG_EXCLUSIVE
                                                               : 0;
    a = open_end(0, flags);
    b = strstr(variant, "apart") ? open_end(1, flags) : a;
    pthread_t other;
    MUST(pthread_create(&other, NULL, poll_for_a_while, &b));
    poll_for_a_while(&a);
    pthread_join(other, NULL);
}

static void lifetime(void) {
    mpi_initialized = !is("before");
    a = open_end(0, 0);
    mpi_finalized = is("after");
    close_end(a);
}

static bool child_has(void *page) {
    const pid_t child = fork();
    if (!child) _exit(msync(page, 1, MS_ASYNC) != 0);
    int status;
    waitpid(child, &status, 0);
    return !status;
}

static void children(void) {
    a = open_end(0, 0);
    utofu_stadd_t overlap;
    MUST(utofu_reg_mem(a.vcq, a.memory + 8, 8, 0, &overlap));
    show("registered", child_has(a.memory));
    MUST(utofu_dereg_mem(a.vcq, a.stadd, 0));
    show("still_overlapped", child_has(a.memory));
    MUST(utofu_dereg_mem(a.vcq, overlap, 0));
    show("released", child_has(a.memory));
    const pid_t child = fork();
    if (!child) _exit(utofu_free_vcq(a.vcq));
    int status;
    waitpid(child, &status, 0);
    show("signal_of_calling_child", WIFSIGNALED(status) ? WTERMSIG(status) : 0);
}

static void padding(void) {
    open_both();
    memset(a.memory, 7, 8);
    const unsigned long flags = REMOTE | (is("padded") ? UTOFU_ONESIDED_FLAG_PADDING : 0);
    MUST(utofu_put_piggyback(a.vcq, b.id, a.memory, b.stadd + LINE, 8, 0, flags, NULL));
    MUST(await_mrq(b));
    show("data", holds(b.memory + LINE, 8, 7));
    show("rest_of_line", holds(b.memory + LINE + 8, LINE - 8, 0));
    show("other_lines", holds(b.memory, LINE, 0) && holds(b.memory + 2 * LINE, LINE, 0));
}

static void lines(void) {
    open_both();
    for (int round = 0; round < 20; round++) {
        put(0, LINE / 2, 0, REMOTE);
        put(is("shared") ? LINE / 2 : LINE, LINE, 0, REMOTE);
        MUST(await_mrq(b));
        MUST(await_mrq(b));
    }
    close_end(a);
    close_end(b);
}

static void first_stadd(void) { show("stadd", open_end(0, 0).stadd); }

/* A correct client: processes pass buffers round a ring, with credits going back, twice over. */
static void ring(void) {
    enum { RANKS = 4, STEPS = 24, HALF = SIZE / 2, DATA = 0, CREDIT = 1 };
    struct {
        pthread_barrier_t barrier;
        struct end ends[RANKS];
    } *shared = map(sizeof *shared, MAP_SHARED);
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, RANKS);
    int rank = RANKS - 1;
    while (rank && fork_rank()) rank--;
    int wrong = 0;
    for (int life = 0; life < 2; life++) {
        a = shared->ends[rank] = open_end(rank, 0);
        pthread_barrier_wait(&shared->barrier);
        const struct end next = shared->ends[(rank + 1) % RANKS];
        const struct end previous = shared->ends[(rank + RANKS - 1) % RANKS];
        const utofu_stadd_t credit = previous.stadd + SIZE - 1;
        uint8_t *inbox = a.memory + HALF + 3;
        for (int step = 1, seen[2] = {0, 0}; step <= STEPS; step++) {
            const size_t length = (HALF - LINE) >> step % 16;
            for (size_t i = 0; i < length; i += 61) a.memory[i] = step + i + i / LINE;
            MUST(utofu_put(a.vcq, next.id, a.stadd, next.stadd + HALF + 3, length, DATA,
                           TCQ | REMOTE, NULL));
            MUST(await_tcq(a));
            for (; seen[DATA] < step; seen[notice.edata]++) MUST(await_mrq(a));
            wrong += memcmp(inbox, a.memory, length) != 0;
            MUST(utofu_put_piggyback(a.vcq, previous.id, &step, credit, 1, CREDIT, REMOTE, NULL));
            for (; seen[CREDIT] < step; seen[notice.edata]++) MUST(await_mrq(a));
        }
        pthread_barrier_wait(&shared->barrier);
        close_end(a);
    }
    if (rank) exit(wrong != 0);
    for (int status; wait(&status) > 0;) wrong += status != 0;
    show("wrong", wrong);
}

int main(int count, char **words) {
#define SCENARIO(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(resources),   SCENARIO(identity), SCENARIO(arguments), SCENARIO(addresses),
        SCENARIO(transfer),    SCENARIO(order),    SCENARIO(notices),   SCENARIO(busy),
        SCENARIO(flood),       SCENARIO(ranges),   SCENARIO(dead_peer), SCENARIO(broken),
        SCENARIO(release),     SCENARIO(unmapped), SCENARIO(threads),   SCENARIO(lifetime),
        SCENARIO(children),    SCENARIO(padding),  SCENARIO(lines),     SCENARIO(ring),
        SCENARIO(first_stadd),
    };
    if (count > 2) variant = words[2];
    for (size_t i = 0; count > 1 && i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(words[1], scenarios[i].name)) continue;
        scenarios[i].run();
        return 0;
    }
    fprintf(stderr, "usage: selfcheck SCENARIO [VARIANT]\n");
    return 2;
}
