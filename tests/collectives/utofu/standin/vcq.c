/* TNIs, VCQs and their ids. */
#include "standin.h"

/* An id holds, from its lowest bit: path, node, serial number and a check of the last two. The
 * serial number is the handle. It never repeats, and modulo MAX_VCQS it is the VCQ's slot. */
enum { NODE_SHIFT = 4, SERIAL_SHIFT = 10, CHECK_SHIFT = 48, PATH_MASK = (1 << NODE_SHIFT) - 1 };
#define OWNER_MASK ((UINT64_C(1) << CHECK_SHIFT) - 1 - PATH_MASK)

struct vcq standin_vcqs[MAX_VCQS];

static unsigned live_vcqs;
static uint64_t vcqs_made;

static utofu_vcq_id_t make_id(unsigned node, uint64_t serial) {
    const uint64_t owner = (serial << SERIAL_SHIFT | node << NODE_SHIFT) & OWNER_MASK;
    uint64_t chance = owner;
    return (standin_draw(&chance) | 1) << CHECK_SHIFT | owner | node % PATHS;
}

static uint64_t serial_of_id(utofu_vcq_id_t id) { return (id & OWNER_MASK) >> SERIAL_SHIFT; }

unsigned standin_node_of_id(utofu_vcq_id_t id) { return (id >> NODE_SHIFT) % MAX_NODES; }

utofu_vcq_id_t standin_with_default_path(utofu_vcq_id_t id) {
    return make_id(standin_node_of_id(id), serial_of_id(id));
}

bool standin_is_id(utofu_vcq_id_t id) {
    return (id ^ standin_with_default_path(id)) <= PATH_MASK && (id & PATH_MASK) < PATHS;
}

struct vcq *standin_vcq_of_handle(utofu_vcq_hdl_t handle) {
    struct vcq *vcq = &standin_vcqs[handle % MAX_VCQS];
    return vcq->id && serial_of_id(vcq->id) == handle ? vcq : NULL;
}

struct vcq *standin_vcq_of_id(utofu_vcq_id_t id) { return standin_vcq_of_handle(serial_of_id(id)); }

void utofu_query_utofu_version(int *major, int *minor) {
    const struct call call = standin_enter(__func__, 0);
    *major = standin_settings.fault == FAULT_VERSION ? 2 : 1;
    *minor = 0;
    standin_leave(&call, UTOFU_SUCCESS);
}

int utofu_get_onesided_tnis(utofu_tni_id_t **ids, size_t *count) {
    const struct call call = standin_enter(__func__, 0);
    *count = standin_settings.tnis;
    *ids = *count ? standin_allocate(*count * sizeof **ids) : NULL;
    for (size_t i = 0; i < *count; i++) (*ids)[i] = i;
    return standin_leave(&call, UTOFU_SUCCESS);
}

int utofu_query_onesided_caps(utofu_tni_id_t tni, struct utofu_onesided_caps **caps) {
    /* The fields left at 0 describe calls that the stand-in lacks. */
    static struct utofu_onesided_caps fugaku = {
        .num_cmp_ids = 8,
        .num_reserved_stags = 256,
        .cache_line_size = LINE,
        .stag_address_alignment = 256,
        .max_putget_size = MAX_PUT,
        .max_piggyback_size = MAX_PIGGYBACK,
        .max_edata_size = 1,
        .max_mtu = 1920,
    };
    static struct utofu_onesided_caps other = {
        .cache_line_size = 64,
        .stag_address_alignment = 64,
        .max_putget_size = 65535,
        .max_piggyback_size = 4,
        .max_mtu = 256,
    };
    const struct call call = standin_enter(__func__, 0);
    if (tni >= standin_settings.tnis) return standin_leave(&call, UTOFU_ERR_INVALID_TNI_ID);
    *caps = standin_settings.fault == FAULT_CAPS ? &other : &fugaku;
    return standin_leave(&call, UTOFU_SUCCESS);
}

static int create_vcq(unsigned tni, unsigned long flags, utofu_vcq_hdl_t *handle) {
    if (tni >= standin_settings.tnis) return UTOFU_ERR_INVALID_TNI_ID;
    if (flags & ~(UTOFU_VCQ_FLAG_THREAD_SAFE | UTOFU_VCQ_FLAG_EXCLUSIVE |
                  UTOFU_VCQ_FLAG_SESSION_MODE))
        return UTOFU_ERR_INVALID_FLAGS;
    if (flags & UTOFU_VCQ_FLAG_SESSION_MODE) return UTOFU_ERR_NOT_SUPPORTED;
    struct vcq *vcq = NULL;
    unsigned exclusive = 0;
    for (unsigned i = 0; i < standin_settings.vcqs; i++) {
        struct vcq *slot = &standin_vcqs[tni * MAX_VCQS_PER_TNI + i];
        if (!slot->id && !vcq) vcq = slot;
        exclusive += !!(slot->flags & UTOFU_VCQ_FLAG_EXCLUSIVE);
    }
    if (!vcq || (flags & UTOFU_VCQ_FLAG_EXCLUSIVE && exclusive >= standin_settings.exclusive_cqs))
        return UTOFU_ERR_FULL;
    if (!vcqs_made) standin_start_delivery();
    *handle = ++vcqs_made * MAX_VCQS + (vcq - standin_vcqs);
    *vcq = (struct vcq){
        .id = make_id(standin_self, *handle),
        .tni = tni,
        .flags = flags,
        .orders = standin_allocate(standin_settings.toq_depth * sizeof(struct order)),
        .arrivals = standin_allocate(standin_settings.mrq_depth * sizeof(struct arrival)),
    };
    live_vcqs++;
    return UTOFU_SUCCESS;
}

int utofu_create_vcq(utofu_tni_id_t tni, unsigned long flags, utofu_vcq_hdl_t *handle) {
    standin_find_mpi();
    const struct call call = standin_enter(__func__, 0);
    return standin_leave(&call, create_vcq(tni, flags, handle));
}

int utofu_free_vcq(utofu_vcq_hdl_t handle) {
    const struct call call = standin_enter(__func__, handle);
    struct vcq *vcq = call.vcq;
    if (!vcq) return standin_leave(&call, UTOFU_ERR_INVALID_VCQ_HDL);
    if (vcq->orders_read < vcq->orders_posted)
        standin_abort("a VCQ is freed while a put from it is in flight");
    while (vcq->regions) standin_drop_region(vcq, vcq->regions);
    free(vcq->orders);
    free(vcq->arrivals);
    *vcq = (struct vcq){0};
    if (!--live_vcqs) {
        standin_flush();
        if (standin_settings.report) standin_write_report();
    }
    return standin_leave(&call, UTOFU_SUCCESS);
}

int utofu_query_vcq_id(utofu_vcq_hdl_t handle, utofu_vcq_id_t *id) {
    const struct call call = standin_enter(__func__, handle);
    if (!call.vcq) return standin_leave(&call, UTOFU_ERR_INVALID_VCQ_HDL);
    *id = call.vcq->id;
    return standin_leave(&call, UTOFU_SUCCESS);
}

/* Left to choose, it avoids the default path, so that the id differs from the one in notices. */
static int set_path(utofu_vcq_id_t *id, const uint8_t *abc) {
    if (!standin_is_id(*id)) return UTOFU_ERR_INVALID_VCQ_ID;
    if (abc && (abc[0] >= 2 || abc[1] >= 3 || abc[2] >= 2)) return UTOFU_ERR_INVALID_PATH;
    const unsigned path =
        abc ? (abc[0] * 3u + abc[1]) * 2 + abc[2] : (standin_node_of_id(*id) + 1) % PATHS;
    *id = (*id & ~(uint64_t)PATH_MASK) | path;
    return UTOFU_SUCCESS;
}

int utofu_set_vcq_id_path(utofu_vcq_id_t *id, uint8_t abc[3]) {
    const struct call call = standin_enter(__func__, 0);
    return standin_leave(&call, set_path(id, abc));
}
