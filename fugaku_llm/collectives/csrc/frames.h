/* Tagged messages over a ring of slots to each peer, which is all that shared memory and one-sided
 * puts offer.
 *
 * A message that fits in a slot is sent at once. A longer one waits until its receiver says that it
 * is ready, and then goes in pieces. So a ring can always be emptied, and no tag blocks another.
 */
#pragma once

#include "link.h"

enum { FC_FRAME_HEADER = 32 };

typedef struct {
    size_t capacity; /* of a slot, after its header */
    /* The next slot to the peer, or from it, or NULL. It stays the next until it is passed on. */
    char *(*free_slot)(fc_link *, int peer);
    void (*publish)(fc_link *, int peer, size_t bytes, int interface);
    const char *(*full_slot)(fc_link *, int peer);
    void (*release)(fc_link *, int peer);
} fc_rings;

typedef struct fc_frames fc_frames;

fc_frames *fc_frames_open(fc_link *, const fc_rings *, int size);
void fc_frames_post(fc_frames *, fc_message *);
bool fc_frames_advance(fc_frames *);
void fc_frames_close(fc_frames *);
