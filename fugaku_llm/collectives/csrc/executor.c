/* Steps through programs, and decides who waits and how. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "link.h"

/* A wait spins, then offers its core to others, then sleeps. */
static const double SPIN_SECONDS = 20e-6, YIELD_SECONDS = 2e-3;
static const double SHORTEST_NAP = 30e-6, LONGEST_NAP = 1e-3;
static const double SUSPICION_SECONDS = 0.05;

struct fc_job {
    fc_job *next;
    fc_call call;
    char *buffer, *scratch;
    int64_t row;
    int64_t unfinished[FC_STREAMS]; /* Each stream's messages before this row are complete. */
    atomic_bool finished;
    fc_message messages[]; /* one for each row */
};

struct fc_executor {
    fc_state state;
    fc_link *link;
    fc_job *jobs;
    pthread_mutex_t lock;
    atomic_int callers; /* that hold the lock or want it, to whom the thread gives way */
    pthread_cond_t work;
    pthread_t thread;
    bool has_thread, closing;
};

static double seconds_on(clockid_t clock)
{
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

double fc_now(void) { return seconds_on(CLOCK_MONOTONIC); }

static void post(fc_executor *executor, fc_job *job)
{
    const fc_row *row = &job->call.rows[job->row];
    size_t item = fc_item_bytes(job->call.type);
    bool combines = row->action != FC_SEND && row->action != FC_RECEIVE;
    int64_t place = row->stream * job->call.scratch_length + row->place;
    job->messages[job->row] = (fc_message){
        .call = &job->call,
        .action = row->action,
        .peer = row->peer,
        .interface = row->action == FC_SEND ? row->place : 0,
        .data = job->buffer + row->start * item,
        .aside = combines ? job->scratch + place * item : NULL,
        .bytes = (row->stop - row->start) * item,
    };
    fc_message *message = &job->messages[job->row];
    if (job->row && row->action == FC_SEND && row[-1].start == row->start &&
        row[-1].stop == row->stop &&
        (row[-1].action == FC_SWAP_OWN_FIRST || row[-1].action == FC_SWAP_OWN_LAST))
        message[-1].twin = message;
    executor->link->post(executor->link, message);
}

static bool is_message_on(const fc_job *job, int64_t row, int64_t stream)
{
    return job->call.rows[row].stream == stream && job->call.rows[row].action != FC_WAIT;
}

/* The first message that holds up the job's present WAIT. */
static fc_message *awaited(fc_job *job)
{
    int64_t stream = job->call.rows[job->row].stream;
    for (int64_t row = job->unfinished[stream]; row < job->row; row++)
        if (is_message_on(job, row, stream) && !job->messages[row].done)
            return &job->messages[row];
    return NULL;
}

static void end_round(fc_job *job, int threads)
{
    int64_t stream = job->call.rows[job->row].stream;
    for (int64_t row = job->unfinished[stream]; row < job->row; row++) {
        fc_message *message = &job->messages[row];
        if (is_message_on(job, row, stream) && message->aside && !message->combined)
            fc_combine(&job->call, message->data, message->aside, message->bytes,
                       message->action != FC_SWAP_OWN_LAST, threads);
    }
    job->unfinished[stream] = job->row;
}

static bool waits_its_turn(const fc_executor *executor, const fc_job *job)
{
    for (const fc_job *each = executor->jobs; each != job; each = each->next)
        if (job->call.collective && each->call.tag == job->call.tag)
            return true;
    return false;
}

static bool step_through(fc_executor *executor, fc_job *job)
{
    int64_t first = job->row;
    for (; job->row < job->call.count && !executor->state.failure.kind; job->row++) {
        if (job->call.rows[job->row].action != FC_WAIT)
            post(executor, job);
        else if (awaited(job))
            break;
        else
            end_round(job, executor->state.threads);
    }
    return job->row > first;
}

/* Says whether anything moved. */
static bool advance(fc_executor *executor)
{
    bool moved = false;
    for (fc_job **place = &executor->jobs, *job; (job = *place);) {
        if (job->row || !waits_its_turn(executor, job))
            moved |= step_through(executor, job);
        if (job->row == job->call.count) {
            *place = job->next;
            job->finished = moved = true;
        } else {
            place = &job->next;
        }
    }
    return !executor->state.failure.kind && (executor->link->advance(executor->link) | moved);
}

/* Whom a job is waiting for, itself or through the one whose turn it is. */
static int awaited_peer(fc_executor *executor, fc_job *job)
{
    for (fc_job *each = executor->jobs; !job->row; each = each->next)
        if (each->call.tag == job->call.tag)
            job = each;
    fc_message *message = awaited(job);
    return message ? message->peer : -1;
}

/* Of any job, since the peer that one waits for may itself be waiting for this one. Or -1. */
static int gone_peer(fc_executor *executor)
{
    fc_link *link = executor->link;
    for (fc_job *job = executor->jobs; job && link->is_gone; job = job->next)
        for (int64_t row = 0; row < job->row; row++) {
            const fc_message *message = &job->messages[row];
            bool open = job->call.rows[row].action != FC_WAIT && !message->done;
            if (open && link->is_gone(link, message->peer))
                return message->peer;
        }
    return -1;
}

/* One turn of a wait in which nothing has moved for `idle` seconds. It may release the lock.
 * Says whether something moved after all. */
static bool rest(fc_executor *executor, double idle, bool in_background)
{
    fc_link *link = executor->link;
    const fc_settings *settings = &executor->state.settings;
    bool own_core = in_background ? settings->spare_core : !settings->crowded;
    if (own_core && idle < SPIN_SECONDS)
        return false;
    if (idle < YIELD_SECONDS && (own_core || !(in_background || link->sleep))) {
        sched_yield();
        return false;
    }
    uint32_t ticket = link->sleep ? link->ask_for_wake_up(link) : 0;
    if (link->sleep && advance(executor))
        return true;
    pthread_mutex_unlock(&executor->lock);
    if (link->sleep) {
        link->sleep(link, ticket);
    } else {
        double nap = idle / (in_background ? 8 : 100) + SHORTEST_NAP;
        nanosleep(&(struct timespec){0, 1e9 * (nap < LONGEST_NAP ? nap : LONGEST_NAP)}, NULL);
    }
    pthread_mutex_lock(&executor->lock);
    return false;
}

/* Until the job has finished or, without one, until the link may close. */
static int drive(fc_executor *executor, fc_job *job)
{
    fc_state *state = &executor->state;
    fc_link *link = executor->link;
    double since = 0;
    while (!state->failure.kind && (job ? !job->finished : link->owing_peer(link) >= 0)) {
        if (advance(executor)) {
            since = 0;
            continue;
        }
        double now = fc_now(), idle = now - (since = since ? since : now);
        if (!state->failure.kind && (idle > SUSPICION_SECONDS || idle > state->settings.timeout)) {
            int peer = job ? awaited_peer(executor, job) : link->owing_peer(link);
            int gone = gone_peer(executor);
            if (advance(executor)) { /* It may have answered just before it went. */
                since = 0;
                continue;
            }
            if (gone >= 0)
                fc_fail(state, FC_GONE, gone, 0);
            else if (idle > state->settings.timeout)
                fc_fail(state, FC_SILENT, peer, 0);
        }
        if (!state->failure.kind && rest(executor, idle, false))
            since = 0;
    }
    return state->failure.kind;
}

static bool has_work(const fc_executor *executor)
{
    return executor->jobs && !executor->state.failure.kind;
}

static void *work_in_background(void *argument)
{
    fc_executor *executor = argument;
    pthread_mutex_lock(&executor->lock);
    for (double since = fc_now(); !executor->closing;) {
        if (executor->callers || !has_work(executor)) {
            pthread_cond_wait(&executor->work, &executor->lock);
            since = fc_now();
        } else if (advance(executor) || rest(executor, fc_now() - since, true)) {
            since = fc_now();
        }
    }
    pthread_mutex_unlock(&executor->lock);
    return NULL;
}

/* If this fails, jobs still move whenever somebody waits. */
static void start_thread(fc_executor *executor)
{
    sigset_t all, before; /* Signals are for Python's threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    executor->has_thread = !pthread_create(&executor->thread, NULL, work_in_background, executor);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void fc_lock(fc_executor *executor)
{
    executor->callers++;
    pthread_mutex_lock(&executor->lock);
    executor->state.threads = executor->state.settings.threads;
}

void fc_unlock(fc_executor *executor)
{
    bool wanted = has_work(executor) && !executor->closing;
    if (wanted && !executor->has_thread && executor->state.settings.background)
        start_thread(executor);
    if (wanted && executor->link->wake) /* It may be asleep on an older job. */
        executor->link->wake(executor->link);
    executor->state.threads = 1;
    executor->callers--;
    pthread_mutex_unlock(&executor->lock);
    if (wanted)
        pthread_cond_signal(&executor->work);
}

static fc_job *enqueue(fc_executor *executor, const fc_call *call, void *buffer, void *scratch)
{
    if (executor->state.failure.kind)
        return NULL;
    fc_job *job = malloc(sizeof *job + call->count * sizeof(fc_message)), **end = &executor->jobs;
    if (!job) {
        fc_fail(&executor->state, FC_NO_MEMORY, -1, 0);
        return NULL;
    }
    *job = (fc_job){.call = *call, .buffer = buffer, .scratch = scratch};
    while (*end)
        end = &(*end)->next;
    return *end = job;
}

/* An unfinished job stays listed, since the link may still point into it. */
static int finish(fc_executor *executor, fc_job *job)
{
    int failure = job ? drive(executor, job) : executor->state.failure.kind;
    if (job && job->finished)
        free(job);
    fc_unlock(executor);
    return failure;
}

int fc_run(const fc_request *request)
{
    fc_executor *executor = request->executor;
    fc_lock(executor);
    return finish(executor, enqueue(executor, &request->call, request->buffer, request->scratch));
}

fc_job *fc_start(fc_executor *executor, const fc_call *call, void *buffer, void *scratch)
{
    fc_lock(executor);
    fc_job *job = enqueue(executor, call, buffer, scratch);
    /* Without a spare core, what can move now costs the caller less than it would the thread. */
    while (advance(executor) && !executor->state.settings.spare_core)
        ;
    fc_unlock(executor);
    return job;
}

bool fc_finished(const fc_job *job) { return !job || job->finished; }

int fc_wait(fc_executor *executor, fc_job *job)
{
    fc_lock(executor);
    return finish(executor, job);
}

int fc_drain(fc_executor *executor)
{
    fc_lock(executor);
    int failure = executor->link->owing_peer ? drive(executor, NULL) : executor->state.failure.kind;
    fc_unlock(executor);
    return failure;
}

void fc_describe_failure(fc_executor *executor, fc_failure *failure)
{
    fc_lock(executor);
    *failure = executor->state.failure;
    fc_unlock(executor);
}

void fc_configure(fc_executor *executor, const fc_settings *settings)
{
    fc_lock(executor);
    executor->state.settings = *settings;
    fc_unlock(executor);
}

double fc_background_seconds(fc_executor *executor)
{
#ifdef __linux__
    clockid_t clock;
    if (executor->has_thread && !pthread_getcpuclockid(executor->thread, &clock))
        return seconds_on(clock);
#endif
    return 0;
}

fc_executor *fc_create(const fc_settings *settings, fc_state **state)
{
    fc_executor *executor = calloc(1, sizeof *executor);
    if (!executor)
        return NULL;
    executor->state = (fc_state){.settings = *settings, .threads = 1};
    pthread_mutex_init(&executor->lock, NULL);
    pthread_cond_init(&executor->work, NULL);
    *state = &executor->state;
    return executor;
}

fc_executor *fc_attach(fc_executor *executor, fc_link *link)
{
    if (!(executor->link = link))
        free(executor);
    return link ? executor : NULL;
}

fc_link *fc_link_of(fc_executor *executor) { return executor->link; }

void fc_close(fc_executor *executor)
{
    fc_lock(executor);
    executor->closing = true;
    if (executor->link->wake)
        executor->link->wake(executor->link);
    fc_unlock(executor);
    pthread_cond_signal(&executor->work);
    if (executor->has_thread)
        pthread_join(executor->thread, NULL);
    executor->link->close(executor->link);
    for (fc_job *job; (job = executor->jobs); free(job))
        executor->jobs = job->next;
    pthread_cond_destroy(&executor->work);
    pthread_mutex_destroy(&executor->lock);
    free(executor);
}
