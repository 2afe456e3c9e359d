/* A strict stand-in for Fujitsu's libtofucom.so, for processes on one host:
 *
 *     cc -O2 -shared -fPIC -pthread *.c -ldl -o libtofucom.so
 *
 * A prompt memcpy would hide nearly every protocol bug, so a put keeps only the promises of the
 * uTofu User's Guide. The sender's delivery thread reads the source late and then feeds shuffled
 * lines into a ring in the target's file, from which the target's thread writes them to memory.
 * settings.c lists the settings. To link statically, define STANDIN_NO_MPI.
 *
 * One mutex guards a process's state. Functions here expect it held unless they say otherwise. */
#ifndef UTOFU_STANDIN_H
#define UTOFU_STANDIN_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "../utofu.h"

#pragma GCC visibility push(hidden)

enum {
    LINE = 256,
    MAX_PUT = (1 << 24) - 1,
    MAX_PIGGYBACK = 32,
    PATHS = 12,
    MAX_TNIS = 6,
    MAX_VCQS_PER_TNI = 72,
    MAX_VCQS = MAX_TNIS * MAX_VCQS_PER_TNI,
    MAX_NODES = 64,     /* processes over the life of a folder */
    LINK_FLIGHTS = 512, /* unfinished puts from one process to another */
    LINK_PACKETS = 1024,
};

/* Times are in nanoseconds. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)
#define NEVER UINT64_MAX

/* settings.c */

enum fault { FAULT_NONE, FAULT_CORRUPT, FAULT_DROP, FAULT_VERSION, FAULT_CAPS };

extern struct standin_settings {
    char folder[PATH_MAX];
    uint64_t seed;
    unsigned tnis, vcqs, exclusive_cqs, stadds, toq_depth, mrq_depth;
    bool unrequested_notices, silent_dead, report;
    enum fault fault;
} standin_settings;

void standin_read_settings(void);

/* chance.c */

extern uint64_t standin_chance; /* drawn from by the client's calls only, so that a seed repeats */

uint64_t standin_draw(uint64_t *chance);
uint64_t standin_delay(uint64_t *chance);
void standin_scramble(uint64_t *chance, void *memory, size_t size);

/* guard.c: every call runs between `standin_enter`, which takes the mutex, and `standin_leave`. */

struct call {
    const char *name;
    utofu_vcq_hdl_t handle; /* 0 if the call takes none */
    struct vcq *vcq;        /* NULL unless the handle is live */
    unsigned long vcq_flags;
};

extern pthread_mutex_t standin_mutex;

struct call standin_enter(const char *name, utofu_vcq_hdl_t handle);
int standin_leave(const struct call *call, int result);
void standin_find_mpi(void); /* without the mutex */
bool standin_is_forked_child(void);
_Noreturn void standin_abort(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *standin_allocate(size_t size);

/* vcq.c */

struct order {
    void *cbdata;
    bool wants_notice;
    int result;
};

struct arrival {
    utofu_vcq_id_t peer;
    utofu_stadd_t end;
    uint8_t type, edata;
    int result;
};

struct vcq {
    utofu_vcq_id_t id; /* with the default path; 0 while the slot is free */
    unsigned tni;
    unsigned long flags;
    struct region *regions;
    struct order *orders; /* TOQ and TCQ in one ring */
    uint64_t orders_posted, orders_read, orders_polled;
    struct arrival *arrivals; /* MRQ */
    uint64_t arrivals_added, arrivals_polled;
};

extern struct vcq standin_vcqs[MAX_VCQS];

struct vcq *standin_vcq_of_handle(utofu_vcq_hdl_t handle);
struct vcq *standin_vcq_of_id(utofu_vcq_id_t id);
bool standin_is_id(utofu_vcq_id_t id);
unsigned standin_node_of_id(utofu_vcq_id_t id);
utofu_vcq_id_t standin_with_default_path(utofu_vcq_id_t id);

/* memory.c */

struct region {
    struct region *next;
    uint8_t *address;
    size_t size;
    utofu_stadd_t stadd; /* as far into its line as `address` is */
    unsigned long flags;
    unsigned registrations;
};

struct region *standin_region_at(const struct vcq *vcq, utofu_stadd_t stadd);
void standin_drop_region(struct vcq *vcq, struct region *region);

/* fabric.c: what processes share. Each owns a node, which is a file with a link for each sender. */

enum flight_state { FLIGHT_FREE, FLIGHT_UNDER_WAY, FLIGHT_LANDED };

/* A put as its target sees it, from the moment it is posted. While it is under way, only the
 * target writes here. */
struct flight {
    _Atomic uint32_t state;
    uint32_t length, unwritten;
    int32_t result;
    uint64_t sequence, flags, edata;
    utofu_vcq_id_t sender, target;
    utofu_stadd_t destination;
};

struct packet {
    uint32_t flight, offset;
    uint64_t length; /* 0 ends the put and raises its notices */
    uint8_t data[LINE];
};

struct link {
    _Alignas(LINE) _Atomic uint64_t packets_sent;
    _Atomic uint32_t flights_used; /* no later slot has ever been taken */
    _Alignas(LINE) _Atomic uint64_t packets_received;
    _Alignas(LINE) struct flight flights[LINK_FLIGHTS];
    struct packet packets[LINK_PACKETS];
};

struct node {
    _Atomic uint32_t bell, asleep;
    _Atomic uint64_t senders; /* a bit for each link in use */
    struct link links[MAX_NODES];
};

extern unsigned standin_self;

void standin_join_fabric(void);
void standin_leave_fabric(void);
struct node *standin_node(unsigned index); /* NULL if no process has had that index */
bool standin_is_alive(unsigned index);

/* These three need no mutex. */
void standin_ring(struct node *node);
void standin_await_bell(struct node *node, uint32_t last_heard, uint64_t deadline);
uint64_t standin_now(void);

/* queues.c */

struct request {
    utofu_vcq_id_t peer;
    const void *piggyback; /* NULL for a put from `source` */
    utofu_stadd_t source, destination;
    size_t length;
    uint64_t edata;
    unsigned long flags;
};

void standin_add_arrival(struct vcq *vcq, uint8_t type, utofu_vcq_id_t peer,
                         const struct flight *flight, int result);

/* sender.c */

bool standin_send(struct vcq *vcq, const struct request *request); /* false if the link is full */
uint64_t standin_advance_puts(void);                               /* when to call it again */
bool standin_has_puts(void);
bool standin_will_read(const struct region *region);

/* receiver.c */

void standin_receive(void);
bool standin_will_write(const struct vcq *vcq, const struct region *region);

/* delivery.c */

void standin_start_delivery(void);
void standin_wake_by(uint64_t time);
void standin_flush(void); /* lets go of the mutex while it waits */

/* report.c */

extern struct standin_counts {
    unsigned long puts[MAX_TNIS], busy_returns, out_of_order;
    unsigned long registrations_made, registrations_released, shared_lines, unaligned_destinations;
} standin_counts;

void standin_write_report(void);

#pragma GCC visibility pop

#endif
