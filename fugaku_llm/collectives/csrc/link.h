/* What the executor asks of a transport. All but `sleep` is called with the executor locked. */
#pragma once

#include <stddef.h>

#include "executor.h"

typedef struct fc_message {
    struct fc_message *next; /* in whichever of the link's queues holds it */
    const fc_call *call;
    int action, peer, interface;
    char *data;
    char *aside; /* room for what is to be combined with the data */
    size_t bytes, moved;
    bool done;
    bool combined; /* on arrival, so nothing is aside */
    bool agreed;   /* The receiver has said that it is ready. */
    const struct fc_message *twin; /* of a swap: the send of the same elements */
    uintptr_t request;
} fc_message;

typedef struct {
    fc_message *first, *last;
} fc_queue;

static inline void fc_append(fc_queue *queue, fc_message *message)
{
    message->next = NULL;
    *(queue->last ? &queue->last->next : &queue->first) = message;
    queue->last = message;
}

static inline void fc_remove(fc_queue *queue, fc_message *message)
{
    fc_message *before = NULL;
    for (fc_message *each = queue->first; each != message; each = each->next)
        before = each;
    *(before ? &before->next : &queue->first) = message->next;
    if (queue->last == message)
        queue->last = before;
}

/* What the executor and its links share. */
typedef struct {
    fc_settings settings;
    fc_failure failure;
    int threads; /* that the present caller may use */
} fc_state;

static inline void fc_fail(fc_state *state, int kind, int peer, int code)
{
    if (!state->failure.kind)
        state->failure = (fc_failure){kind, peer, code};
}

/* Messages of one tag between two ranks match in the order of posting. */
typedef struct fc_link {
    fc_state *state;
    void (*post)(struct fc_link *, fc_message *);
    bool (*advance)(struct fc_link *); /* Says whether anything moved. */
    void (*close)(struct fc_link *);

    /* The rest is optional. Without `sleep`, the executor polls. */
    uint32_t (*ask_for_wake_up)(struct fc_link *);
    void (*sleep)(struct fc_link *, uint32_t ticket);
    void (*wake)(struct fc_link *);
    bool (*is_gone)(struct fc_link *, int peer);
    int (*owing_peer)(struct fc_link *); /* one that must answer before closing, or -1 */
} fc_link;

/* An executor that has no link yet, and the state to build one on. */
fc_executor *fc_create(const fc_settings *, fc_state **);
/* Gives the executor back, or frees it if the link is NULL. */
fc_executor *fc_attach(fc_executor *, fc_link *);
fc_link *fc_link_of(fc_executor *);

fc_link *fc_mpi_link(fc_state *, const fc_mpi *);

double fc_now(void);

size_t fc_item_bytes(int64_t type);
void fc_copy(char *target, const char *source, size_t bytes, int threads);
/* own = own ∘ other, or other ∘ own */
void fc_combine(const fc_call *, char *own, const char *other, size_t bytes, bool own_first,
                int threads);
