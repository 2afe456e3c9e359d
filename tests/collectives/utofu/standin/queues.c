/* A VCQ's queues, as the client sees them: posting puts and polling for notices. */
#include "standin.h"

#define PATH_FLAGS UTOFU_ONESIDED_FLAG_PATH(0xff)
#define PUT_FLAGS                                                                                 \
    (UTOFU_ONESIDED_FLAG_STRONG_ORDER | UTOFU_ONESIDED_FLAG_REMOTE_MRQ_NOTICE |                   \
     UTOFU_ONESIDED_FLAG_CACHE_INJECTION | UTOFU_ONESIDED_FLAG_DELAY_START |                      \
     UTOFU_ONESIDED_FLAG_TCQ_NOTICE | UTOFU_ONESIDED_FLAG_LOCAL_MRQ_NOTICE | PATH_FLAGS)

/* Ranges are not checked here, because a TNI finds a bad one only after the call has returned. */
static int check_request(const struct request *request) {
    const unsigned long flags = request->flags;
    if (flags & ~(PUT_FLAGS | (request->piggyback ? UTOFU_ONESIDED_FLAG_PADDING : 0)))
        return UTOFU_ERR_INVALID_FLAGS;
    if (flags & UTOFU_ONESIDED_FLAG_DELAY_START) return UTOFU_ERR_NOT_SUPPORTED;
    if ((flags & PATH_FLAGS) >= UTOFU_ONESIDED_FLAG_PATH(PATHS)) return UTOFU_ERR_INVALID_PATH;
    /* Nothing promises that a put may be empty. */
    if (!request->length || request->length > (request->piggyback ? MAX_PIGGYBACK : MAX_PUT))
        return UTOFU_ERR_INVALID_SIZE;
    if (request->edata > UINT8_MAX) return UTOFU_ERR_INVALID_EDATA;
    if (!standin_is_id(request->peer) || !standin_node(standin_node_of_id(request->peer)))
        return UTOFU_ERR_INVALID_VCQ_ID;
    return UTOFU_SUCCESS;
}

static int post(struct vcq *vcq, const struct request *request, void *cbdata) {
    if (!vcq) return UTOFU_ERR_INVALID_VCQ_HDL;
    const int refusal = check_request(request);
    if (refusal) return refusal;
    if (vcq->orders_posted - vcq->orders_polled == standin_settings.toq_depth ||
        !standin_send(vcq, request)) {
        standin_counts.busy_returns++;
        return UTOFU_ERR_BUSY;
    }
    vcq->orders[vcq->orders_posted++ % standin_settings.toq_depth] = (struct order){
        .cbdata = cbdata,
        .wants_notice = request->flags & UTOFU_ONESIDED_FLAG_TCQ_NOTICE,
    };
    standin_counts.puts[vcq->tni]++;
    return UTOFU_SUCCESS;
}

int utofu_put(utofu_vcq_hdl_t handle, utofu_vcq_id_t peer, utofu_stadd_t source,
              utofu_stadd_t destination, size_t length, uint64_t edata, unsigned long flags,
              void *cbdata) {
    const struct call call = standin_enter(__func__, handle);
    const struct request request = {peer, NULL, source, destination, length, edata, flags};
    return standin_leave(&call, post(call.vcq, &request, cbdata));
}

int utofu_put_piggyback(utofu_vcq_hdl_t handle, utofu_vcq_id_t peer, void *data,
                        utofu_stadd_t destination, size_t length, uint64_t edata,
                        unsigned long flags, void *cbdata) {
    const struct call call = standin_enter(__func__, handle);
    if (!data && length) standin_abort("%s has no data", __func__);
    const struct request request = {peer, data, 0, destination, length, edata, flags};
    return standin_leave(&call, post(call.vcq, &request, cbdata));
}

/* Only this frees a place in the TOQ, even that of a put which asked for no notice. */
static int poll_tcq(struct vcq *vcq, unsigned long flags, void **cbdata) {
    if (!vcq) return UTOFU_ERR_INVALID_VCQ_HDL;
    if (flags) return UTOFU_ERR_INVALID_FLAGS;
    while (vcq->orders_polled < vcq->orders_read) {
        const struct order *order = &vcq->orders[vcq->orders_polled++ % standin_settings.toq_depth];
        if (order->wants_notice || order->result) {
            *cbdata = order->cbdata;
            return order->result;
        }
    }
    return UTOFU_ERR_NOT_FOUND;
}

int utofu_poll_tcq(utofu_vcq_hdl_t handle, unsigned long flags, void **cbdata) {
    const struct call call = standin_enter(__func__, handle);
    return standin_leave(&call, poll_tcq(call.vcq, flags, cbdata));
}

void standin_add_arrival(struct vcq *vcq, uint8_t type, utofu_vcq_id_t peer,
                         const struct flight *flight, int result) {
    if (vcq->arrivals_added - vcq->arrivals_polled == standin_settings.mrq_depth)
        standin_abort("MRQ Overflow on TNI %u, with %u notices unpolled", vcq->tni,
                      standin_settings.mrq_depth);
    vcq->arrivals[vcq->arrivals_added++ % standin_settings.mrq_depth] = (struct arrival){
        .peer = standin_with_default_path(peer),
        .end = flight->destination + flight->length,
        .type = type,
        .edata = flight->edata,
        .result = result,
    };
}

static int poll_mrq(struct vcq *vcq, unsigned long flags, struct utofu_mrq_notice *notice) {
    if (!vcq) return UTOFU_ERR_INVALID_VCQ_HDL;
    if (flags) return UTOFU_ERR_INVALID_FLAGS;
    if (vcq->arrivals_polled == vcq->arrivals_added) return UTOFU_ERR_NOT_FOUND;
    const struct arrival *arrival =
        &vcq->arrivals[vcq->arrivals_polled++ % standin_settings.mrq_depth];
    uint64_t chance = vcq->id + vcq->arrivals_polled;
    standin_scramble(&chance, notice, sizeof *notice);
    notice->notice_type = arrival->type;
    notice->vcq_id = arrival->peer;
    notice->edata = arrival->edata;
    notice->rmt_stadd = arrival->end;
    return arrival->result;
}

int utofu_poll_mrq(utofu_vcq_hdl_t handle, unsigned long flags, struct utofu_mrq_notice *notice) {
    const struct call call = standin_enter(__func__, handle);
    return standin_leave(&call, poll_mrq(call.vcq, flags, notice));
}
