/* Rings of slots in memory that the ranks of one host share. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "frames.h"

#ifndef FC_SHM_CAPACITY
#define FC_SHM_CAPACITY (64 << 10)
#endif
#ifndef FC_SHM_SLOTS
#define FC_SHM_SLOTS 16
#endif
enum { SLOTS = FC_SHM_SLOTS, LINE = 256, SHORT = 9 << 10 };
static const struct timespec LONGEST_SLEEP = {0, 100000000};

typedef struct {
    alignas(LINE) atomic_uint rung;
    atomic_uint wanted;
} bell;

/* The stamp shares a cache line with the frame's header, so one miss brings both. */
typedef struct {
    alignas(64) atomic_uint stamp; /* how many slots had been written, with this one */
    alignas(32) char frame[FC_FRAME_HEADER + FC_SHM_CAPACITY];
} slot;

typedef struct {
    alignas(LINE) unsigned written;
    unsigned read_before; /* as the sender last saw it, since looking costs a cache miss */
    alignas(LINE) atomic_uint read;
    alignas(LINE) slot slots[SLOTS];
} ring;

typedef struct {
    fc_link link;
    fc_frames *frames;
    int rank, size, descriptor;
    bell *bells;
    ring *rings; /* [sender][receiver]. Only the pages that are used take memory. */
} shm_link;

int64_t fc_shm_bytes(int size) { return size * (sizeof(bell) + size * sizeof(ring)); }

static ring *ring_to(fc_link *link, int peer)
{
    shm_link *self = (shm_link *)link;
    return &self->rings[self->rank * self->size + peer];
}

static ring *ring_from(fc_link *link, int peer)
{
    shm_link *self = (shm_link *)link;
    return &self->rings[peer * self->size + self->rank];
}

/* All these atomics are sequentially consistent: either the sleeper sees the counter that moved,
 * or the one who moved it sees that a wake-up is wanted. */
static void ring_bell(fc_link *link, int rank)
{
    bell *theirs = &((shm_link *)link)->bells[rank];
    if (theirs->wanted && atomic_exchange(&theirs->wanted, 0)) {
        theirs->rung++;
        syscall(SYS_futex, &theirs->rung, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}

static uint32_t ask_for_wake_up(fc_link *link)
{
    shm_link *self = (shm_link *)link;
    uint32_t ticket = self->bells[self->rank].rung;
    self->bells[self->rank].wanted = 1;
    return ticket;
}

static void sleep_on_bell(fc_link *link, uint32_t ticket)
{
    shm_link *self = (shm_link *)link;
    syscall(SYS_futex, &self->bells[self->rank].rung, FUTEX_WAIT, ticket, &LONGEST_SLEEP, NULL, 0);
}

static void wake(fc_link *link) { ring_bell(link, ((shm_link *)link)->rank); }

static char *free_slot(fc_link *link, int peer)
{
    ring *out = ring_to(link, peer);
    if (out->written - out->read_before == SLOTS)
        out->read_before = out->read;
    return out->written - out->read_before < SLOTS ? out->slots[out->written % SLOTS].frame : NULL;
}

static void prepare_to_write(const char *line)
{
#ifdef __x86_64__ /* GCC's builtin only reads, unless it is told the processor. */
    __asm__("prefetchw %0" : : "m"(*line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static void publish(fc_link *link, int peer, size_t bytes, int interface)
{
    (void)interface;
    ring *out = ring_to(link, peer);
    unsigned next = out->written + 1;
    out->slots[out->written++ % SLOTS].stamp = next;
    ring_bell(link, peer);
    /* While we wait for the answer: a short message's time goes into taking lines back. */
    if (bytes <= SHORT && next - out->read_before < SLOTS)
        for (size_t at = FC_FRAME_HEADER; at < bytes; at += 64)
            prepare_to_write(out->slots[next % SLOTS].frame + at);
}

static const char *full_slot(fc_link *link, int peer)
{
    ring *in = ring_from(link, peer);
    slot *next = &in->slots[in->read % SLOTS];
    return next->stamp == in->read + 1 ? next->frame : NULL;
}

static void release(fc_link *link, int peer)
{
    ring *in = ring_from(link, peer);
    unsigned read = in->read++;
    /* Only a full ring holds its sender up. */
    if (in->slots[(read + SLOTS - 1) % SLOTS].stamp == read + SLOTS)
        ring_bell(link, peer);
}

/* Each rank locks one byte of the file, and the kernel unlocks it however the rank ends. */
static struct flock sign_of_life(int rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

static bool is_gone(fc_link *link, int peer)
{
    struct flock sign = sign_of_life(peer);
    return !fcntl(((shm_link *)link)->descriptor, F_OFD_GETLK, &sign) && sign.l_type == F_UNLCK;
}

static void post(fc_link *link, fc_message *message)
{
    fc_frames_post(((shm_link *)link)->frames, message);
}

static bool advance(fc_link *link) { return fc_frames_advance(((shm_link *)link)->frames); }

static void close_link(fc_link *link)
{
    fc_frames_close(((shm_link *)link)->frames);
    free(link);
}

static fc_link *open_link(fc_state *state, void *memory, int descriptor, int rank, int size)
{
    static const fc_rings rings = {FC_SHM_CAPACITY, free_slot, publish, full_slot, release};
    struct flock sign = sign_of_life(rank);
    shm_link *self = fcntl(descriptor, F_OFD_SETLK, &sign) ? NULL : malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (shm_link){
        .link = {state, post, advance, close_link, ask_for_wake_up, sleep_on_bell, wake, is_gone,
                 NULL},
        .frames = fc_frames_open(&self->link, &rings, size),
        .rank = rank,
        .size = size,
        .descriptor = descriptor,
        .bells = memory,
        .rings = (ring *)((bell *)memory + size),
    };
    if (self->frames)
        return &self->link;
    free(self);
    return NULL;
}

fc_executor *fc_open_shm(void *memory, int descriptor, int rank, int size,
                         const fc_settings *settings)
{
    fc_state *state;
    fc_executor *executor = fc_create(settings, &state);
    return executor ? fc_attach(executor, open_link(state, memory, descriptor, rank, size)) : NULL;
}
