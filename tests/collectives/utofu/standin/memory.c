/* Registered regions and their STADDs. */
#include "standin.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each region has a window of STADDs to itself, so a stray offset finds no other region. */
enum { WINDOW_BITS = 40 };

struct region *standin_region_at(const struct vcq *vcq, utofu_stadd_t stadd) {
    struct region *region = vcq->regions;
    while (region && stadd - region->stadd >= region->size) region = region->next;
    return region;
}

static bool is_window_taken(const struct vcq *vcq, utofu_stadd_t stadd) {
    for (const struct region *region = vcq->regions; region; region = region->next)
        if (region->stadd >> WINDOW_BITS == stadd >> WINDOW_BITS) return true;
    return false;
}

/* Bit 62 keeps it from being a virtual address, and it starts in the lower half of its window. */
static utofu_stadd_t fresh_stadd(const struct vcq *vcq, const void *address) {
    const uint64_t cleared = UINT64_C(1) << 63 | UINT64_C(1) << (WINDOW_BITS - 1) | (LINE - 1);
    utofu_stadd_t stadd;
    do stadd = (standin_draw(&standin_chance) & ~cleared) | UINT64_C(1) << 62;
    while (is_window_taken(vcq, stadd));
    return stadd + (uintptr_t)address % LINE;
}

static void advise(const struct region *region, int advice) {
    const size_t lead = (uintptr_t)region->address % sysconf(_SC_PAGESIZE);
    if (madvise(region->address - lead, lead + region->size, advice) && errno == ENOMEM)
        standin_abort("the registered memory at %p is not mapped", (void *)region->address);
}

/* Other regions may touch the same pages, which then stay hidden. */
static void restore_to_children(const struct region *gone) {
    const uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t)gone->address;
    advise(gone, MADV_DOFORK);
    for (unsigned slot = 0; slot < MAX_VCQS; slot++)
        for (const struct region *kept = standin_vcqs[slot].regions; kept; kept = kept->next)
            if ((uintptr_t)kept->address < start + gone->size + page &&
                start < (uintptr_t)kept->address + kept->size + page)
                advise(kept, MADV_DONTFORK);
}

void standin_drop_region(struct vcq *vcq, struct region *region) {
    if (standin_will_read(region))
        standin_abort("memory is deregistered while a put from it is in flight");
    if (standin_will_write(vcq, region))
        standin_abort("memory is deregistered while a put to it is in flight");
    struct region **place = &vcq->regions;
    while (*place != region) place = &(*place)->next;
    *place = region->next;
    restore_to_children(region);
    free(region);
}

static int register_memory(struct vcq *vcq, void *address, size_t size, unsigned long flags,
                           utofu_stadd_t *stadd) {
    if (!vcq) return UTOFU_ERR_INVALID_VCQ_HDL;
    if (flags & ~UTOFU_REG_MEM_FLAG_READ_ONLY) return UTOFU_ERR_INVALID_FLAGS;
    if (!size || size >> (WINDOW_BITS - 1)) return UTOFU_ERR_INVALID_SIZE;
    struct region *region = vcq->regions;
    unsigned others = 0;
    for (; region; region = region->next, others++)
        if (region->address == address && region->size == size && region->flags == flags) break;
    if (!region) {
        if (others >= standin_settings.stadds) return UTOFU_ERR_FULL;
        region = standin_allocate(sizeof *region);
        *region = (struct region){vcq->regions, address, size, fresh_stadd(vcq, address), flags, 0};
        vcq->regions = region;
        advise(region, MADV_DONTFORK);
    }
    region->registrations++;
    standin_counts.registrations_made++;
    *stadd = region->stadd;
    return UTOFU_SUCCESS;
}

static int deregister_memory(struct vcq *vcq, utofu_stadd_t stadd, unsigned long flags) {
    if (!vcq) return UTOFU_ERR_INVALID_VCQ_HDL;
    if (flags) return UTOFU_ERR_INVALID_FLAGS;
    struct region *region = standin_region_at(vcq, stadd);
    if (!region || region->stadd != stadd) return UTOFU_ERR_INVALID_STADD;
    standin_counts.registrations_released++;
    if (!--region->registrations) standin_drop_region(vcq, region);
    return UTOFU_SUCCESS;
}

int utofu_reg_mem(utofu_vcq_hdl_t handle, void *address, size_t size, unsigned long flags,
                  utofu_stadd_t *stadd) {
    const struct call call = standin_enter(__func__, handle);
    return standin_leave(&call, register_memory(call.vcq, address, size, flags, stadd));
}

int utofu_dereg_mem(utofu_vcq_hdl_t handle, utofu_stadd_t stadd, unsigned long flags) {
    const struct call call = standin_enter(__func__, handle);
    return standin_leave(&call, deregister_memory(call.vcq, stadd, flags));
}
