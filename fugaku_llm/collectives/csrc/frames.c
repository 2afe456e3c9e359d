#include "frames.h"

#include <stdlib.h>
#include <string.h>

typedef enum { WHOLE, PIECE, READY } frame_kind;

typedef struct {
    frame_kind kind;
    int64_t tag;
    size_t total; /* the whole message's bytes */
} frame;

/* A frame that came before the message that it is for was posted. */
typedef struct early {
    struct early *next;
    frame header;
    char payload[];
} early;

typedef struct peer {
    struct peer *next_busy;
    bool busy;
    int rank;
    fc_queue sends, receives;
    early *unclaimed;
} peer;

struct fc_frames {
    fc_link *link;
    fc_rings rings;
    peer *busy; /* Only these are polled. */
    int size;
    peer peers[];
};

static bool is_long(const fc_frames *self, const fc_message *message)
{
    return message->bytes > self->rings.capacity;
}

static bool is_for(const fc_frames *self, const frame *header, const fc_message *message)
{
    if (header->tag != message->call->tag || (header->kind == READY) != (message->action == FC_SEND))
        return false;
    if (header->kind == WHOLE)
        return !is_long(self, message);
    return is_long(self, message) && (header->kind == PIECE || !message->agreed);
}

static size_t next_piece(const fc_frames *self, const fc_message *message)
{
    size_t left = message->bytes - message->moved;
    return left < self->rings.capacity ? left : self->rings.capacity;
}

static void count_moved(fc_queue *queue, fc_message *message, size_t bytes)
{
    if ((message->moved += bytes) == message->bytes) {
        fc_remove(queue, message);
        message->done = true;
    }
}

static void deliver(fc_frames *self, peer *from, fc_message *message, const frame *header,
                    const char *payload)
{
    fc_state *state = self->link->state;
    size_t bytes = next_piece(self, message), offset = message->moved;
    if (header->total != message->bytes) {
        fc_fail(state, FC_OTHER_SIZE, from->rank, 0);
    } else if (header->kind == READY) {
        message->agreed = true;
    } else {
        bool gone_out = header->kind == WHOLE && message->twin && message->twin->done;
        if ((message->combined = message->action == FC_COMBINE || gone_out))
            fc_combine(message->call, message->data + offset, payload, bytes,
                       message->action != FC_SWAP_OWN_LAST, state->threads);
        else
            fc_copy((message->aside ? message->aside : message->data) + offset, payload, bytes,
                    state->threads);
        count_moved(&from->receives, message, bytes);
    }
}

void fc_frames_post(fc_frames *self, fc_message *message)
{
    peer *other = &self->peers[message->peer];
    fc_append(message->action == FC_SEND ? &other->sends : &other->receives, message);
    if (!other->busy) {
        other->busy = true;
        other->rank = message->peer;
        other->next_busy = self->busy;
        self->busy = other;
    }
    for (early **place = &other->unclaimed, *kept; (kept = *place); place = &kept->next) {
        if (is_for(self, &kept->header, message)) {
            deliver(self, other, message, &kept->header, kept->payload);
            *place = kept->next;
            free(kept);
            return;
        }
    }
}

static void keep(fc_frames *self, peer *from, const frame *header, const char *payload)
{
    size_t bytes = header->kind == WHOLE ? header->total : 0;
    if (header->kind == PIECE || bytes > self->rings.capacity) {
        fc_fail(self->link->state, FC_OTHER_SIZE, from->rank, 0);
        return;
    }
    early *kept = malloc(sizeof *kept + bytes), **end = &from->unclaimed;
    if (!kept) {
        fc_fail(self->link->state, FC_NO_MEMORY, -1, 0);
        return;
    }
    *kept = (early){.header = *header};
    memcpy(kept->payload, payload, bytes);
    while (*end)
        end = &(*end)->next;
    *end = kept;
}

static bool announce_receives(fc_frames *self, peer *from)
{
    bool moved = false;
    for (fc_message *message = from->receives.first; message; message = message->next) {
        if (message->agreed || !is_long(self, message))
            continue;
        char *slot = self->rings.free_slot(self->link, from->rank);
        if (!slot)
            break;
        *(frame *)slot = (frame){READY, message->call->tag, message->bytes};
        self->rings.publish(self->link, from->rank, FC_FRAME_HEADER, 0);
        message->agreed = moved = true;
    }
    return moved;
}

static bool send_frame(fc_frames *self, peer *to)
{
    fc_message *message = to->sends.first;
    while (message && is_long(self, message) && !message->agreed)
        message = message->next;
    char *slot = message ? self->rings.free_slot(self->link, to->rank) : NULL;
    if (!slot)
        return false;
    size_t bytes = next_piece(self, message);
    frame_kind kind = is_long(self, message) ? PIECE : WHOLE;
    fc_copy(slot + FC_FRAME_HEADER, message->data + message->moved, bytes,
            self->link->state->threads);
    *(frame *)slot = (frame){kind, message->call->tag, message->bytes};
    self->rings.publish(self->link, to->rank, FC_FRAME_HEADER + bytes, message->interface);
    count_moved(&to->sends, message, bytes);
    return true;
}

static bool receive_frame(fc_frames *self, peer *from)
{
    const char *slot = self->rings.full_slot(self->link, from->rank);
    if (!slot)
        return false;
    const frame *header = (const frame *)slot;
    fc_message *message = header->kind == READY ? from->sends.first : from->receives.first;
    while (message && !is_for(self, header, message))
        message = message->next;
    if (message)
        deliver(self, from, message, header, slot + FC_FRAME_HEADER);
    else
        keep(self, from, header, slot + FC_FRAME_HEADER);
    self->rings.release(self->link, from->rank);
    return true;
}

static bool has_messages(const peer *other) { return other->sends.first || other->receives.first; }

/* A frame each way for each peer, so that all links stay busy and a finished round ends soon. */
bool fc_frames_advance(fc_frames *self)
{
    bool moved = false;
    for (peer **place = &self->busy, *other; (other = *place);) {
        moved |= announce_receives(self, other);
        moved |= send_frame(self, other);
        if (has_messages(other) && !self->link->state->failure.kind)
            moved |= receive_frame(self, other);
        if ((other->busy = has_messages(other)))
            place = &other->next_busy;
        else
            *place = other->next_busy;
    }
    return moved;
}

fc_frames *fc_frames_open(fc_link *link, const fc_rings *rings, int size)
{
    fc_frames *self = calloc(1, sizeof *self + size * sizeof(peer));
    if (self)
        *self = (fc_frames){.link = link, .rings = *rings, .size = size};
    return self;
}

void fc_frames_close(fc_frames *self)
{
    for (int rank = 0; self && rank < self->size; rank++)
        for (early *kept; (kept = self->peers[rank].unclaimed); free(kept))
            self->peers[rank].unclaimed = kept->next;
    free(self);
}
