/* Rings of slots that peers fill by one-sided puts. This has never met a real Tofu interface.
 *
 * Two ranks open a channel at their first message, by swapping addresses over MPI. If either lacks
 * the resources, they keep to MPI. Only channels are registered, never a tensor. A slot goes out by
 * any interface, and its arrival is known from the notice alone, so no order of puts is assumed.
 * Its receiver puts back a credit once the slot is free.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "frames.h"
#include "utofu_calls.h"

#ifndef FC_UTOFU_CAPACITY
#define FC_UTOFU_CAPACITY (512 << 10)
#endif
enum { INTERFACES = 6, SLOTS = 4, LINE = 256, SLOT_BYTES = FC_UTOFU_CAPACITY + LINE };
/* A channel's number fits in edata, and all their notices in the smallest queue, of 2,048. */
enum { MOST_CHANNELS = 128 };

/* No cache line is written both by this processor and by a put, or by two puts at once. */
typedef struct {
    alignas(LINE) char incoming[SLOTS][SLOT_BYTES];
    char credits[SLOTS][LINE];
    char outgoing[SLOTS][SLOT_BYTES];
    char credit[LINE];
} region;

typedef struct {
    int64_t interfaces; /* None refuses the channel. */
    uint64_t number, queue_ids[INTERFACES], addresses[INTERFACES];
} offer;

typedef struct channel {
    struct channel *next_opening;
    enum { OPENING, OPEN, REFUSED } state;
    int peer;
    region *memory;
    offer ours, theirs;
    uint64_t routes[INTERFACES]; /* their queues' ids, with a path */
    fc_message greetings[2];
    fc_queue held; /* until the offers have crossed */
    unsigned written, read;
    bool in_flight[SLOTS], arrived[SLOTS];
    int unsent; /* puts whose source has not been read */
} channel;

typedef struct {
    fc_link link;
    fc_utofu_calls calls;
    fc_link *mpi;
    fc_call greeting;
    fc_frames *frames;
    int interfaces, size, numbered, refusals;
    uintptr_t queues[INTERFACES];
    uint64_t queue_ids[INTERFACES];
    channel *by_number[MOST_CHANNELS], *opening, *by_peer[];
} utofu_link;

static void fail(utofu_link *self, int peer, int code)
{
    fc_fail(self->link.state, code == FC_UTOFU_PEER_FAILED ? FC_GONE : FC_UTOFU_FAILED, peer, code);
}

static bool poll_sent(utofu_link *self, int interface)
{
    for (bool moved = false;; moved = true) {
        void *token = NULL;
        int code = self->calls.poll_tcq(self->queues[interface], 0, &token);
        if (code && code != FC_UTOFU_NOT_FOUND)
            fail(self, -1, code);
        if (code)
            return moved;
        ((channel *)token)->unsent--;
    }
}

static int peer_with(utofu_link *self, uint64_t queue_id)
{
    for (int number = 0; number < self->numbered; number++) {
        channel *each = self->by_number[number];
        for (int i = 0; each->state == OPEN && i < each->theirs.interfaces; i++)
            if (queue_id == each->theirs.queue_ids[i] || queue_id == each->routes[i])
                return each->peer;
    }
    return -1;
}

static void note_arrival(utofu_link *self, int interface, const fc_utofu_notice *notice)
{
    channel *at = notice->edata < (uint64_t)self->numbered ? self->by_number[notice->edata] : NULL;
    /* A notice gives the end of the data. */
    uint64_t last = at ? notice->remote_address - 1 - at->ours.addresses[interface] : UINT64_MAX;
    if (last < offsetof(region, credits))
        at->arrived[last / SLOT_BYTES] = true;
    else if (last < offsetof(region, outgoing))
        at->in_flight[(last - offsetof(region, credits)) / LINE] = false;
    else
        fail(self, peer_with(self, notice->queue_id), 0);
}

static bool poll_arrivals(utofu_link *self, int interface)
{
    for (bool moved = false;; moved = true) {
        fc_utofu_notice notice = {0};
        int code = self->calls.poll_mrq(self->queues[interface], 0, &notice);
        if (code && code != FC_UTOFU_NOT_FOUND)
            fail(self, peer_with(self, notice.queue_id), code);
        if (code)
            return moved;
        if (notice.type == FC_UTOFU_ARRIVED)
            note_arrival(self, interface, &notice);
    }
}

/* The interface is not a thread, so Arm needs to be told the order of its accesses and ours. */
static void order_memory(void)
{
#if defined(__aarch64__)
    __asm__ volatile("dmb sy" ::: "memory");
#else
    atomic_signal_fence(memory_order_seq_cst);
#endif
}

/* A full queue empties without any peer's help. Waiting for that here means that a finished job
 * leaves nothing to be done, even if this rank then blocks in one of MPI's own collectives. */
static void put(utofu_link *self, channel *to, int interface, size_t source, size_t target,
                size_t bytes)
{
    fc_state *state = self->link.state;
    int ours = interface % self->interfaces, theirs = interface % to->theirs.interfaces;
    order_memory();
    for (double since = 0; !state->failure.kind;) {
        int code = self->calls.put(self->queues[ours], to->routes[theirs],
                                   to->ours.addresses[ours] + source,
                                   to->theirs.addresses[theirs] + target, bytes, to->theirs.number,
                                   FC_UTOFU_NOTIFY_RECEIVER | FC_UTOFU_NOTIFY_SOURCE_READ, to);
        if (!code) {
            to->unsent++;
            return;
        }
        if (code != FC_UTOFU_BUSY)
            fail(self, to->peer, code);
        else if (!(poll_sent(self, ours) | poll_arrivals(self, ours)))
            sched_yield();
        if (fc_now() - (since = since ? since : fc_now()) > state->settings.timeout)
            fc_fail(state, FC_SILENT, to->peer, 0);
    }
}

static channel *channel_of(fc_link *link, int peer) { return ((utofu_link *)link)->by_peer[peer]; }

static char *free_slot(fc_link *link, int peer)
{
    channel *to = channel_of(link, peer);
    return to->in_flight[to->written % SLOTS] ? NULL : to->memory->outgoing[to->written % SLOTS];
}

static void publish(fc_link *link, int peer, size_t bytes, int interface)
{
    channel *to = channel_of(link, peer);
    size_t slot = to->written++ % SLOTS;
    to->in_flight[slot] = true;
    put((utofu_link *)link, to, interface, offsetof(region, outgoing) + slot * SLOT_BYTES,
        slot * SLOT_BYTES, bytes);
}

static const char *full_slot(fc_link *link, int peer)
{
    channel *from = channel_of(link, peer);
    if (!from->arrived[from->read % SLOTS])
        return NULL;
    order_memory();
    return from->memory->incoming[from->read % SLOTS];
}

/* By the last interface, which only a group with three axes also needs for its data. */
static void release(fc_link *link, int peer)
{
    channel *from = channel_of(link, peer);
    size_t slot = from->read++ % SLOTS;
    from->arrived[slot] = false;
    put((utofu_link *)link, from, INTERFACES - 1, offsetof(region, credit),
        offsetof(region, credits) + slot * LINE, 1);
}

static void free_region(utofu_link *self, channel *old)
{
    while (old->ours.interfaces) {
        int i = --old->ours.interfaces;
        self->calls.dereg_mem(self->queues[i], old->ours.addresses[i], 0);
    }
    if (old->memory)
        munmap(old->memory, sizeof(region));
    old->memory = NULL;
}

/* Pages of its own, since a forked child lacks those that are registered. */
static void register_region(utofu_link *self, channel *new)
{
    void *memory =
        mmap(NULL, sizeof(region), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return;
    new->memory = memory;
    for (int i = 0; i < self->interfaces; i++, new->ours.interfaces++) {
        new->ours.queue_ids[i] = self->queue_ids[i];
        if (self->calls.reg_mem(self->queues[i], memory, sizeof(region), 0,
                                &new->ours.addresses[i])) {
            free_region(self, new);
            return;
        }
    }
    new->ours.number = self->numbered;
    self->by_number[self->numbered++] = new;
}

static channel *greet(utofu_link *self, int peer)
{
    channel *new = calloc(1, sizeof *new);
    if (!new)
        return NULL;
    *new = (channel){.next_opening = self->opening, .peer = peer};
    self->opening = self->by_peer[peer] = new;
    if (self->numbered < MOST_CHANNELS)
        register_region(self, new);
    for (int sends = 0; sends < 2; sends++) {
        new->greetings[sends] = (fc_message){
            .call = &self->greeting,
            .action = sends ? FC_SEND : FC_RECEIVE,
            .peer = peer,
            .data = (char *)(sends ? &new->ours : &new->theirs),
            .bytes = sizeof(offer),
        };
        self->mpi->post(self->mpi, &new->greetings[sends]);
    }
    return new;
}

static void post(fc_link *link, fc_message *message)
{
    utofu_link *self = (utofu_link *)link;
    channel *with = self->by_peer[message->peer];
    if (!message->call->collective || (with && with->state == REFUSED))
        self->mpi->post(self->mpi, message);
    else if (!with && !(with = greet(self, message->peer)))
        fc_fail(link->state, FC_NO_MEMORY, -1, 0);
    else if (with->state == OPEN)
        fc_frames_post(self->frames, message);
    else
        fc_append(&with->held, message);
}

static void conclude_greeting(utofu_link *self, channel *with)
{
    with->state = with->ours.interfaces && with->theirs.interfaces ? OPEN : REFUSED;
    if (with->state == REFUSED) {
        free_region(self, with);
        self->refusals++;
    }
    for (int i = 0, code; with->state == OPEN && i < with->theirs.interfaces; i++) {
        with->routes[i] = with->theirs.queue_ids[i];
        if ((code = self->calls.set_vcq_id_path(&with->routes[i], NULL)))
            fail(self, with->peer, code);
    }
    for (fc_message *message; (message = with->held.first);) {
        fc_remove(&with->held, message);
        post(&self->link, message);
    }
}

static bool advance(fc_link *link)
{
    utofu_link *self = (utofu_link *)link;
    bool moved = self->mpi->advance(self->mpi);
    for (channel **place = &self->opening, *each; (each = *place);) {
        if (each->greetings[0].done && each->greetings[1].done) {
            *place = each->next_opening;
            conclude_greeting(self, each);
        } else {
            place = &each->next_opening;
        }
    }
    for (int interface = 0; interface < self->interfaces; interface++)
        moved |= poll_sent(self, interface) | poll_arrivals(self, interface);
    return !link->state->failure.kind && (fc_frames_advance(self->frames) | moved);
}

static int owing_peer(fc_link *link)
{
    utofu_link *self = (utofu_link *)link;
    for (int number = 0; number < self->numbered; number++) {
        channel *each = self->by_number[number];
        for (int slot = 0; slot < SLOTS; slot++)
            if (each->in_flight[slot] || each->unsent || each->state == OPENING)
                return each->peer;
    }
    return -1;
}

static void close_link(fc_link *link)
{
    utofu_link *self = (utofu_link *)link;
    /* Otherwise a put, or MPI, may yet write to a channel. */
    bool quiet = !link->state->failure.kind && !self->opening && owing_peer(link) < 0;
    for (int peer = 0; quiet && peer < self->size; peer++) {
        if (self->by_peer[peer])
            free_region(self, self->by_peer[peer]);
        free(self->by_peer[peer]);
    }
    for (int interface = 0; quiet && interface < self->interfaces; interface++)
        self->calls.free_vcq(self->queues[interface]);
    fc_frames_close(self->frames);
    if (self->mpi)
        self->mpi->close(self->mpi);
    free(self);
}

static bool suits_us(const fc_utofu_caps *caps)
{
    return caps->cache_line == LINE && caps->longest_put >= SLOT_BYTES && caps->edata_bytes == 1 &&
           caps->longest_piggyback == 32;
}

/* Returns why not. */
static const char *open_queues(utofu_link *self)
{
    int major = 0, minor = 0;
    self->calls.query_utofu_version(&major, &minor);
    if (major != 1)
        return "its version is not 1";
    uint16_t *ids = NULL;
    size_t count = 0;
    if (self->calls.get_onesided_tnis(&ids, &count))
        return "it does not list its interfaces";
    const char *why_not = "it has no interface to spare";
    for (size_t i = 0; i < count && self->interfaces < INTERFACES; i++) {
        fc_utofu_caps *caps;
        uintptr_t *queue = &self->queues[self->interfaces];
        if (self->calls.query_onesided_caps(ids[i], &caps) || !suits_us(caps))
            why_not = "its capabilities are not Tofu D's";
        else if (self->calls.create_vcq(ids[i], FC_UTOFU_THREAD_SAFE, queue))
            continue;
        else if (self->calls.query_vcq_id(*queue, &self->queue_ids[self->interfaces]))
            self->calls.free_vcq(*queue);
        else
            self->interfaces++;
    }
    free(ids);
    return self->interfaces ? NULL : why_not;
}

fc_executor *fc_open_utofu(const fc_utofu_calls *calls, const fc_mpi *mpi, int tag, int size,
                           const fc_settings *settings, const char **why_not)
{
    static const fc_rings rings = {FC_UTOFU_CAPACITY, free_slot, publish, full_slot, release};
    *why_not = "memory ran out";
    fc_state *state;
    fc_executor *executor = fc_create(settings, &state);
    if (!executor)
        return NULL;
    utofu_link *self = calloc(1, sizeof *self + size * sizeof(channel *));
    if (!self)
        return fc_attach(executor, NULL);
    *self = (utofu_link){
        .link = {state, post, advance, close_link, .owing_peer = owing_peer},
        .calls = *calls,
        .mpi = fc_mpi_link(state, mpi),
        .greeting = {.tag = tag},
        .frames = fc_frames_open(&self->link, &rings, size),
        .size = size,
    };
    if (self->mpi && self->frames && !(*why_not = open_queues(self)))
        return fc_attach(executor, &self->link);
    close_link(&self->link);
    return fc_attach(executor, NULL);
}

int fc_utofu_interfaces(fc_executor *executor)
{
    return ((utofu_link *)fc_link_of(executor))->interfaces;
}

int fc_utofu_refusals(fc_executor *executor)
{
    fc_lock(executor);
    int refusals = ((utofu_link *)fc_link_of(executor))->refusals;
    fc_unlock(executor);
    return refusals;
}
