/* For a virtual clock: whether an answer from outside the scheduler may be on its way. A socket
 * whose peer is in this process has none coming while all fibers wait. */
#pragma once

#include "core/scheduler.h"

struct outside {
    /* Whether anything is awaited that another process or thread may bring about. */
    bool is_awaited;
    /* When the latest such wait began, or such a descriptor was last used; else 0. */
    nanos asked_at;
    bool has_blocking_call;
    /* Between two sockets of this process: bytes that may not have arrived, or have not left. */
    bool has_bytes_in_flight;
    bool has_bytes_held_back;
};

/* Looks at all that is awaited now, and at the descriptors that were used since the last look. */
struct outside outside_survey(struct scheduler *scheduler);
