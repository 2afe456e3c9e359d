/* Messages as MPI's non-blocking sends and receives. */
#include <stdlib.h>

#include "link.h"

typedef struct {
    fc_link link;
    fc_mpi calls;
    fc_queue posted;
} mpi_link;

static void post(fc_link *link, fc_message *message)
{
    mpi_link *self = (mpi_link *)link;
    fc_mpi_post *call = message->action == FC_SEND ? self->calls.isend : self->calls.irecv;
    int code = call(message->aside ? message->aside : message->data, message->bytes,
                    self->calls.byte, message->peer, message->call->tag, self->calls.world,
                    &message->request);
    if (code)
        fc_fail(link->state, FC_MPI_FAILED, message->peer, code);
    else
        fc_append(&self->posted, message);
}

static bool advance(fc_link *link)
{
    mpi_link *self = (mpi_link *)link;
    bool moved = false;
    for (fc_message *message = self->posted.first; message; message = message->next) {
        int done = 0;
        uint64_t status[16]; /* more than any library's MPI_Status */
        int code = self->calls.test(&message->request, &done, status);
        if (code) {
            fc_fail(link->state, FC_MPI_FAILED, message->peer, code);
            return false;
        }
        if (done) {
            fc_remove(&self->posted, message);
            message->done = moved = true;
        }
    }
    return moved;
}

static void close_link(fc_link *link) { free(link); }

fc_link *fc_mpi_link(fc_state *state, const fc_mpi *calls)
{
    mpi_link *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->link = (fc_link){.state = state, .post = post, .advance = advance, .close = close_link};
    self->calls = *calls;
    return &self->link;
}

fc_executor *fc_open_mpi(const fc_mpi *calls, const fc_settings *settings)
{
    fc_state *state;
    fc_executor *executor = fc_create(settings, &state);
    return executor ? fc_attach(executor, fc_mpi_link(state, calls)) : NULL;
}
