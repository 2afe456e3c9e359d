/* A put's life at its target: packets become writes and notices, in the order they were sent. */
#include "standin.h"

struct destination {
    int fault;
    const struct region *region; /* NULL after a fault */
    uint8_t *start;
};

static struct destination find_destination(const struct flight *flight) {
    const struct vcq *vcq = standin_vcq_of_id(flight->target);
    if (!vcq) return (struct destination){.fault = UTOFU_ERR_MRQ_PEER};
    const struct region *region = standin_region_at(vcq, flight->destination);
    if (!region) return (struct destination){.fault = UTOFU_ERR_MRQ_RMT_STADD};
    const size_t offset = flight->destination - region->stadd;
    if (offset + flight->length > region->size)
        return (struct destination){.fault = UTOFU_ERR_MRQ_RMT_LENGTH};
    if (region->flags & UTOFU_REG_MEM_FLAG_READ_ONLY)
        return (struct destination){.fault = UTOFU_ERR_MRQ_RMT_MEMORY};
    return (struct destination){.region = region, .start = region->address + offset};
}

/* NULL for an unused link, whose pages are best left untouched. */
static struct link *link_from(unsigned sender) {
    struct node *node = standin_node(standin_self);
    return node->senders >> sender & 1 ? &node->links[sender] : NULL;
}

/* The next put of `link` after `flight` that has yet to write something, or the first for NULL. */
static const struct flight *next_writer(const struct link *link, const struct flight *flight) {
    if (!link) return NULL;
    const struct flight *end = link->flights + link->flights_used;
    for (flight = flight ? flight + 1 : link->flights; flight < end; flight++)
        if (flight->state == FLIGHT_UNDER_WAY && flight->unwritten) return flight;
    return NULL;
}

bool standin_will_write(const struct vcq *vcq, const struct region *region) {
    for (unsigned sender = 0; sender < MAX_NODES; sender++)
        for (const struct flight *put = NULL; (put = next_writer(link_from(sender), put));)
            if (standin_vcq_of_id(put->target) == vcq &&
                put->destination - region->stadd < region->size && standin_is_alive(sender))
                return true;
    return false;
}

static uintptr_t line_of(const uint8_t *address) { return (uintptr_t)address / LINE; }

/* By virtual address, since two VCQs know the same line by different STADDs. */
static bool shares_a_line(const struct flight *flight, const uint8_t *start) {
    for (unsigned sender = 0; sender < MAX_NODES; sender++) {
        for (const struct flight *put = NULL; (put = next_writer(link_from(sender), put));) {
            const uint8_t *other = find_destination(put).start;
            if (put != flight && other && line_of(other) <= line_of(start + flight->length - 1) &&
                line_of(start) <= line_of(other + put->length - 1))
                return true;
        }
    }
    return false;
}

static bool has_overtaken(const struct link *link, const struct flight *flight) {
    for (const struct flight *put = NULL; (put = next_writer(link, put));)
        if (put->sequence < flight->sequence) return true;
    return false;
}

/* Stops at the region's edges, beyond which the stand-in would corrupt its own heap. */
static void pad_lines(const struct flight *flight, struct destination to) {
    uint64_t chance = flight->destination + flight->sequence;
    const uint8_t *region_end = to.region->address + to.region->size;
    for (uint8_t *byte = to.start; (uintptr_t)byte % LINE && byte > to.region->address;)
        *--byte = standin_draw(&chance);
    for (uint8_t *byte = to.start + flight->length; (uintptr_t)byte % LINE && byte < region_end;)
        *byte++ = standin_draw(&chance);
}

static void write_packet(const struct link *link, struct flight *flight,
                         const struct packet *packet) {
    const bool is_first = flight->unwritten == flight->length;
    flight->unwritten -= packet->length;
    const struct destination to = find_destination(flight);
    if (!flight->result) flight->result = to.fault;
    if (flight->result) return;
    if (is_first) {
        standin_counts.unaligned_destinations += (uintptr_t)to.start % LINE != 0;
        standin_counts.shared_lines += shares_a_line(flight, to.start);
        if (flight->flags & UTOFU_ONESIDED_FLAG_PADDING) pad_lines(flight, to);
    }
    /* A client may poll the last byte of a STRONG_ORDER put, which has a packet of its own. */
    if (packet->length == 1)
        __atomic_store_n(to.start + packet->offset, packet->data[0], __ATOMIC_RELEASE);
    else memcpy(to.start + packet->offset, packet->data, packet->length);
    if (!flight->unwritten) standin_counts.out_of_order += has_overtaken(link, flight);
}

static void land(struct flight *flight) {
    struct vcq *vcq = standin_vcq_of_id(flight->target);
    const bool noticed = flight->flags & UTOFU_ONESIDED_FLAG_REMOTE_MRQ_NOTICE ||
                         standin_settings.unrequested_notices;
    if (vcq && noticed && !flight->result)
        standin_add_arrival(vcq, UTOFU_MRQ_TYPE_RMT_PUT, flight->sender, flight, UTOFU_SUCCESS);
    flight->state = FLIGHT_LANDED;
}

void standin_receive(void) {
    for (unsigned sender = 0; sender < MAX_NODES; sender++) {
        struct link *link = link_from(sender);
        if (!link) continue;
        const uint64_t sent = link->packets_sent, received = link->packets_received;
        if (received == sent) continue;
        for (uint64_t i = received; i < sent; i++) {
            const struct packet *packet = &link->packets[i % LINK_PACKETS];
            struct flight *flight = &link->flights[packet->flight];
            if (packet->length) write_packet(link, flight, packet);
            else land(flight);
        }
        link->packets_received = sent;
        struct node *node = standin_node(sender);
        if (node) standin_ring(node);
    }
}
