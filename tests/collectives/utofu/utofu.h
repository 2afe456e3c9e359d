/* The part of uTofu 1.0 that a client of puts needs. See Fujitsu's uTofu User's Guide, chapter 3.
 * standin/ implements it for processes on one host. */
#ifndef UTOFU_STANDIN_UTOFU_H
#define UTOFU_STANDIN_UTOFU_H

#include <stddef.h>
#include <stdint.h>

typedef uint16_t utofu_tni_id_t;
typedef uintptr_t utofu_vcq_hdl_t;
typedef uint64_t utofu_vcq_id_t;
typedef uint64_t utofu_stadd_t;

struct utofu_onesided_caps {
    unsigned long flags, armw_ops;
    unsigned num_cmp_ids, num_reserved_stags;
    size_t cache_line_size, stag_address_alignment, max_toq_desc_size, max_putget_size;
    size_t max_piggyback_size, max_edata_size, max_mtu, max_gap;
};

struct utofu_mrq_notice {
    uint8_t notice_type, padding[7];
    utofu_vcq_id_t vcq_id; /* the peer's, with its default path */
    uint64_t edata, rmt_value;
    utofu_stadd_t lcl_stadd, rmt_stadd; /* a put sets only the second, to the end of its data */
    uint64_t reserved[2];
};

_Static_assert(sizeof(struct utofu_onesided_caps) == 88, "uTofu 1.0 fixes this layout");
_Static_assert(sizeof(struct utofu_mrq_notice) == 64, "uTofu 1.0 fixes this layout");

enum { UTOFU_MRQ_TYPE_LCL_PUT = 0, UTOFU_MRQ_TYPE_RMT_PUT = 1 };

#define UTOFU_VCQ_FLAG_THREAD_SAFE (1UL << 0)
#define UTOFU_VCQ_FLAG_EXCLUSIVE (1UL << 1)
#define UTOFU_VCQ_FLAG_SESSION_MODE (1UL << 2)

#define UTOFU_REG_MEM_FLAG_READ_ONLY (1UL << 0)

#define UTOFU_ONESIDED_FLAG_STRONG_ORDER (1UL << 0)
#define UTOFU_ONESIDED_FLAG_REMOTE_MRQ_NOTICE (1UL << 2)
#define UTOFU_ONESIDED_FLAG_PADDING (1UL << 3)
#define UTOFU_ONESIDED_FLAG_CACHE_INJECTION (1UL << 5)
#define UTOFU_ONESIDED_FLAG_DELAY_START (1UL << 8)
#define UTOFU_ONESIDED_FLAG_TCQ_NOTICE (1UL << 14)
#define UTOFU_ONESIDED_FLAG_LOCAL_MRQ_NOTICE (1UL << 15)
#define UTOFU_ONESIDED_FLAG_PATH(id) ((unsigned long)(id) << 28)

enum {
    UTOFU_SUCCESS = 0,
    UTOFU_ERR_NOT_FOUND = -1,
    UTOFU_ERR_BUSY = -4,
    UTOFU_ERR_USED = -5,
    UTOFU_ERR_FULL = -6,
    UTOFU_ERR_NOT_AVAILABLE = -7,
    UTOFU_ERR_NOT_SUPPORTED = -8,
    UTOFU_ERR_TCQ_OTHER = -128,
    UTOFU_ERR_TCQ_DESC = -129,
    UTOFU_ERR_TCQ_MEMORY = -130,
    UTOFU_ERR_TCQ_STADD = -131,
    UTOFU_ERR_TCQ_LENGTH = -132,
    UTOFU_ERR_MRQ_OTHER = -192,
    UTOFU_ERR_MRQ_PEER = -193,
    UTOFU_ERR_MRQ_LCL_MEMORY = -194,
    UTOFU_ERR_MRQ_RMT_MEMORY = -195,
    UTOFU_ERR_MRQ_LCL_STADD = -196,
    UTOFU_ERR_MRQ_RMT_STADD = -197,
    UTOFU_ERR_MRQ_LCL_LENGTH = -198,
    UTOFU_ERR_MRQ_RMT_LENGTH = -199,
    UTOFU_ERR_INVALID_FLAGS = -514,
    UTOFU_ERR_INVALID_PATH = -516,
    UTOFU_ERR_INVALID_TNI_ID = -517,
    UTOFU_ERR_INVALID_VCQ_HDL = -521,
    UTOFU_ERR_INVALID_VCQ_ID = -522,
    UTOFU_ERR_INVALID_STADD = -525,
    UTOFU_ERR_INVALID_SIZE = -527,
    UTOFU_ERR_INVALID_EDATA = -529,
    UTOFU_ERR_OUT_OF_RESOURCE = -640,
    UTOFU_ERR_OUT_OF_MEMORY = -641,
    UTOFU_ERR_FATAL = -768,
};

void utofu_query_utofu_version(int *major, int *minor);

/* The caller frees `*ids`; the library owns `*caps`. */
int utofu_get_onesided_tnis(utofu_tni_id_t **ids, size_t *count);
int utofu_query_onesided_caps(utofu_tni_id_t tni, struct utofu_onesided_caps **caps);

int utofu_create_vcq(utofu_tni_id_t tni, unsigned long flags, utofu_vcq_hdl_t *handle);
int utofu_free_vcq(utofu_vcq_hdl_t handle);
int utofu_query_vcq_id(utofu_vcq_hdl_t handle, utofu_vcq_id_t *id);
int utofu_set_vcq_id_path(utofu_vcq_id_t *id, uint8_t abc[3]);

int utofu_reg_mem(utofu_vcq_hdl_t handle, void *address, size_t size, unsigned long flags,
                  utofu_stadd_t *stadd);
int utofu_dereg_mem(utofu_vcq_hdl_t handle, utofu_stadd_t stadd, unsigned long flags);

int utofu_put(utofu_vcq_hdl_t handle, utofu_vcq_id_t peer, utofu_stadd_t source,
              utofu_stadd_t destination, size_t length, uint64_t edata, unsigned long flags,
              void *cbdata);
int utofu_put_piggyback(utofu_vcq_hdl_t handle, utofu_vcq_id_t peer, void *data,
                        utofu_stadd_t destination, size_t length, uint64_t edata,
                        unsigned long flags, void *cbdata);
int utofu_poll_tcq(utofu_vcq_hdl_t handle, unsigned long flags, void **cbdata);
int utofu_poll_mrq(utofu_vcq_hdl_t handle, unsigned long flags, struct utofu_mrq_notice *notice);

#endif
