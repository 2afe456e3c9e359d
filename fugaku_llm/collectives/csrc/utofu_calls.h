/* What we use of uTofu 1.0, after Fujitsu's uTofu User's Guide. The library is loaded at run time,
 * so no header is needed. Where there is one, it must agree. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t type, padding[7];
    uint64_t queue_id, edata, value, local_address, remote_address, reserved[2];
} fc_utofu_notice;

typedef struct {
    unsigned long flags, atomics;
    unsigned components, reserved_tags;
    size_t cache_line, tag_alignment, descriptor_bytes, longest_put, longest_piggyback, edata_bytes,
        packet_bytes, longest_gap;
} fc_utofu_caps;

enum {
    FC_UTOFU_NOT_FOUND = -1,
    FC_UTOFU_BUSY = -4,
    FC_UTOFU_PEER_FAILED = -193,
    FC_UTOFU_ARRIVED = 1,
    FC_UTOFU_THREAD_SAFE = 1 << 0,
    FC_UTOFU_NOTIFY_RECEIVER = 1 << 2,
    FC_UTOFU_NOTIFY_SOURCE_READ = 1 << 14,
};

/* In the order of native.py's names. */
struct fc_utofu_calls {
    void (*query_utofu_version)(int *major, int *minor);
    int (*get_onesided_tnis)(uint16_t **interfaces, size_t *count);
    int (*query_onesided_caps)(uint16_t interface, fc_utofu_caps **);
    int (*create_vcq)(uint16_t interface, unsigned long flags, uintptr_t *queue);
    int (*query_vcq_id)(uintptr_t queue, uint64_t *id);
    int (*set_vcq_id_path)(uint64_t *id, uint8_t *waypoint);
    int (*reg_mem)(uintptr_t queue, void *, size_t, unsigned long flags, uint64_t *address);
    int (*put)(uintptr_t queue, uint64_t peer_id, uint64_t source, uint64_t target, size_t bytes,
               uint64_t edata, unsigned long flags, void *token);
    int (*poll_tcq)(uintptr_t queue, unsigned long flags, void **token);
    int (*poll_mrq)(uintptr_t queue, unsigned long flags, fc_utofu_notice *);
    int (*dereg_mem)(uintptr_t queue, uint64_t address, unsigned long flags);
    int (*free_vcq)(uintptr_t queue);
};

#if defined(__has_include) && __has_include(<utofu.h>)
#include <utofu.h>
#define FC_AGREES(ours, theirs) _Static_assert((long)(ours) == (long)(theirs), #theirs " has changed")
FC_AGREES(FC_UTOFU_NOT_FOUND, UTOFU_ERR_NOT_FOUND);
FC_AGREES(FC_UTOFU_BUSY, UTOFU_ERR_BUSY);
FC_AGREES(FC_UTOFU_PEER_FAILED, UTOFU_ERR_MRQ_PEER);
FC_AGREES(FC_UTOFU_ARRIVED, UTOFU_MRQ_TYPE_RMT_PUT);
FC_AGREES(FC_UTOFU_THREAD_SAFE, UTOFU_VCQ_FLAG_THREAD_SAFE);
FC_AGREES(FC_UTOFU_NOTIFY_RECEIVER, UTOFU_ONESIDED_FLAG_REMOTE_MRQ_NOTICE);
FC_AGREES(FC_UTOFU_NOTIFY_SOURCE_READ, UTOFU_ONESIDED_FLAG_TCQ_NOTICE);
FC_AGREES(sizeof(fc_utofu_notice), sizeof(struct utofu_mrq_notice));
FC_AGREES(offsetof(fc_utofu_notice, remote_address), offsetof(struct utofu_mrq_notice, rmt_stadd));
FC_AGREES(sizeof(fc_utofu_caps), sizeof(struct utofu_onesided_caps));
#endif
