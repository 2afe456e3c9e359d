/* A put's life at its sender, which decides every delay and order: the link itself is a FIFO. */
#include "standin.h"

#include <sys/queue.h>

#define DEATH_CHECK_INTERVAL (5 * MILLISECOND)

enum stage { POSTED, READ, LINES_SENT, END_SENT };

struct put {
    TAILQ_ENTRY(put) entry;
    /* Neighbours among the unfinished puts of the same two VCQs and path. */
    struct put *previous, *next;
    enum stage stage;
    uint64_t due, chance;
    struct request request;
    utofu_vcq_id_t sender;
    uint64_t place_in_toq;
    const struct region *source_region;
    int source_fault;
    unsigned node;
    struct link *link;
    struct flight *flight; /* NULL if the put will never leave this process */
    uint8_t *data;
    struct piece {
        uint32_t offset, length;
    } *pieces;
    unsigned piece_count, pieces_sent, pause_at;
};

static TAILQ_HEAD(put_list, put) unfinished = TAILQ_HEAD_INITIALIZER(unfinished);
static uint64_t puts_posted, next_death_check;
static uint64_t dead_nodes, nodes_to_ring; /* a bit for each */

static uint64_t bit(unsigned node) { return UINT64_C(1) << node; }

static bool must_keep_order(const struct put *a, const struct put *b) {
    return a->sender == b->sender && a->request.peer == b->request.peer &&
           (a->request.flags ^ b->request.flags) < UTOFU_ONESIDED_FLAG_PATH(1);
}

static void chain_to_previous(struct put *put) {
    struct put *earlier;
    TAILQ_FOREACH_REVERSE(earlier, &unfinished, put_list, entry) {
        if (earlier->flight && must_keep_order(earlier, put)) {
            put->previous = earlier;
            earlier->next = put;
            return;
        }
    }
}

static struct flight *free_flight(struct link *link) {
    for (unsigned i = 0; i < LINK_FLIGHTS; i++) {
        if (link->flights[i].state != FLIGHT_FREE) continue;
        if (i == link->flights_used) link->flights_used = i + 1;
        return &link->flights[i];
    }
    return NULL;
}

/* From here on the target knows that its memory is about to be written. */
static void announce(struct put *put, struct flight *flight) {
    const struct request *request = &put->request;
    flight->length = flight->unwritten = request->length;
    flight->result = UTOFU_SUCCESS;
    flight->sequence = puts_posted++;
    flight->flags = request->flags;
    flight->edata = request->edata;
    flight->sender = put->sender;
    flight->target = request->peer;
    flight->destination = request->destination;
    flight->state = FLIGHT_UNDER_WAY;
    standin_node(put->node)->senders |= bit(standin_self);
    put->flight = flight;
}

static void find_source(struct put *put, const struct vcq *vcq) {
    const struct request *request = &put->request;
    const struct region *region = standin_region_at(vcq, request->source);
    if (!region) put->source_fault = UTOFU_ERR_TCQ_STADD;
    else if (request->source - region->stadd + request->length > region->size)
        put->source_fault = UTOFU_ERR_TCQ_LENGTH;
    else put->source_region = region;
}

bool standin_send(struct vcq *vcq, const struct request *request) {
    const unsigned node = standin_node_of_id(request->peer);
    struct link *link = &standin_node(node)->links[standin_self];
    struct flight *flight = free_flight(link);
    if (!flight) return false;
    struct put *put = standin_allocate(sizeof *put);
    *put = (struct put){
        .chance = standin_draw(&standin_chance),
        .request = *request,
        .sender = vcq->id,
        .place_in_toq = vcq->orders_posted,
        .node = node,
        .link = link,
        .data = standin_allocate(request->length),
    };
    if (request->piggyback) memcpy(put->data, request->piggyback, request->length);
    else find_source(put, vcq);
    if (!put->source_fault && standin_settings.fault != FAULT_DROP) {
        announce(put, flight);
        chain_to_previous(put);
    }
    TAILQ_INSERT_TAIL(&unfinished, put, entry);
    put->due = standin_now() + standin_delay(&put->chance);
    standin_wake_by(put->due);
    return true;
}

static void forget(struct put *put) {
    if (put->flight) put->flight->state = FLIGHT_FREE;
    if (put->next) put->next->previous = NULL;
    TAILQ_REMOVE(&unfinished, put, entry);
    free(put->data);
    free(put->pieces);
    free(put);
}

/* Cuts at the destination's lines, and shuffles. STRONG_ORDER holds back just the last byte. */
static void cut_into_pieces(struct put *put) {
    const bool strong = put->request.flags & UTOFU_ONESIDED_FLAG_STRONG_ORDER;
    const uint32_t shuffled = put->request.length - strong;
    put->pieces = standin_allocate((shuffled / LINE + 3) * sizeof *put->pieces);
    for (uint32_t offset = 0, length; offset < shuffled; offset += length) {
        length = LINE - (put->request.destination + offset) % LINE;
        if (length > shuffled - offset) length = shuffled - offset;
        const unsigned last = put->piece_count++, place = standin_draw(&put->chance) % (last + 1);
        if (place < last) put->pieces[last] = put->pieces[place];
        put->pieces[place] = (struct piece){offset, length};
    }
    if (strong) put->pieces[put->piece_count++] = (struct piece){shuffled, 1};
    /* A pause part-way leaves the destination half written for long enough to be seen. */
    put->pause_at = standin_draw(&put->chance) % put->piece_count;
}

/* Raises the TCQ notice too. */
static void read_source(struct put *put) {
    struct vcq *vcq = standin_vcq_of_id(put->sender);
    if (vcq->orders_read != put->place_in_toq) return;
    const struct region *region = put->source_region;
    const size_t length = put->request.length;
    if (region) memcpy(put->data, region->address + (put->request.source - region->stadd), length);
    put->source_region = NULL;
    vcq->orders[vcq->orders_read++ % standin_settings.toq_depth].result = put->source_fault;
    if (!put->flight) {
        forget(put);
        return;
    }
    if (standin_settings.fault == FAULT_CORRUPT) {
        const uint64_t flipped = standin_draw(&put->chance) % (8 * length);
        put->data[flipped / 8] ^= 1 << flipped % 8;
    }
    cut_into_pieces(put);
    put->stage = READ;
    put->due = standin_now() + standin_delay(&put->chance);
}

static bool send_packet(const struct put *put, struct piece piece) {
    struct link *link = put->link;
    const uint64_t sent = link->packets_sent;
    if (sent - link->packets_received == LINK_PACKETS) return false;
    struct packet *packet = &link->packets[sent % LINK_PACKETS];
    packet->flight = put->flight - link->flights;
    packet->offset = piece.offset;
    packet->length = piece.length;
    memcpy(packet->data, put->data + piece.offset, piece.length);
    atomic_store_explicit(&link->packets_sent, sent + 1, memory_order_release);
    nodes_to_ring |= bit(put->node);
    return true;
}

static bool is_first_in_line(const struct put *put) {
    return !put->previous || put->previous->stage == END_SENT;
}

static void send_lines(struct put *put) {
    if (put->request.flags & UTOFU_ONESIDED_FLAG_STRONG_ORDER && !is_first_in_line(put)) return;
    while (send_packet(put, put->pieces[put->pieces_sent])) {
        if (++put->pieces_sent == put->piece_count) {
            put->stage = LINES_SENT;
            return;
        }
        if (put->pieces_sent == put->pause_at) {
            put->due = standin_now() + standin_delay(&put->chance);
            return;
        }
    }
}

static bool send_end(struct put *put) {
    if (!is_first_in_line(put) || !send_packet(put, (struct piece){0, 0})) return false;
    put->stage = END_SENT;
    return true;
}

/* Raises the local notice, or the fault, of a put that has landed or never will. */
static void finish_if_over(struct put *put) {
    const bool landed = put->flight->state == FLIGHT_LANDED;
    if (put->previous || !(landed || dead_nodes & bit(put->node))) return;
    const int result = landed ? put->flight->result : UTOFU_ERR_MRQ_PEER;
    const bool noticed = result == UTOFU_SUCCESS
                             ? (put->request.flags & UTOFU_ONESIDED_FLAG_LOCAL_MRQ_NOTICE) != 0
                             : result != UTOFU_ERR_MRQ_PEER || !standin_settings.silent_dead;
    struct vcq *vcq = standin_vcq_of_id(put->sender);
    if (vcq && noticed)
        standin_add_arrival(vcq, UTOFU_MRQ_TYPE_LCL_PUT, put->request.peer, put->flight, result);
    forget(put);
}

static void look_for_deaths(void) {
    uint64_t checked = dead_nodes;
    const struct put *put;
    TAILQ_FOREACH(put, &unfinished, entry) {
        if (!(checked & bit(put->node)) && !standin_is_alive(put->node))
            dead_nodes |= bit(put->node);
        checked |= bit(put->node);
    }
}

uint64_t standin_advance_puts(void) {
    const uint64_t now = standin_now();
    if (now >= next_death_check) {
        look_for_deaths();
        next_death_check = now + DEATH_CHECK_INTERVAL;
    }
    /* Newest first, so that puts overtake each other even if this thread wakes late. */
    struct put *put, *following;
    TAILQ_FOREACH_REVERSE(put, &unfinished, put_list, entry) {
        if (put->stage == READ && put->due <= now) send_lines(put);
    }
    bool unblocked = false;
    for (put = TAILQ_FIRST(&unfinished); put; put = following) {
        following = TAILQ_NEXT(put, entry);
        if (put->stage == LINES_SENT && send_end(put) && put->next) unblocked = true;
        if (put->stage != POSTED) finish_if_over(put);
        else if (put->due <= now) read_source(put);
    }
    for (; nodes_to_ring; nodes_to_ring &= nodes_to_ring - 1)
        standin_ring(standin_node(__builtin_ctzll(nodes_to_ring)));

    if (unblocked) return now;
    /* A put that is overdue waits for another put or for its target, who rings. */
    uint64_t deadline = standin_has_puts() ? next_death_check : NEVER;
    TAILQ_FOREACH(put, &unfinished, entry) {
        if (put->due > now && put->due < deadline) deadline = put->due;
    }
    return deadline;
}

bool standin_has_puts(void) { return !TAILQ_EMPTY(&unfinished); }

bool standin_will_read(const struct region *region) {
    const struct put *put;
    TAILQ_FOREACH(put, &unfinished, entry) {
        if (put->source_region == region) return true;
    }
    return false;
}
