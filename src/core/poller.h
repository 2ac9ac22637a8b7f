/* Where the scheduler's thread sleeps, and hears of the outside world. */
#pragma once

#include "base/base.h"
#include "base/clock.h"

struct poller {
    /* Decides the waits whose event has come, first sleeping for up to `delay` if none has. */
    void (*poll)(struct poller *, nanos delay);
    /* Is asked before a poll with no limit. If not, there is a deadlock, and no poll follows. */
    bool (*can_wake_someone)(struct poller *);
    /* While observers are active: the main fiber has made another one ready. */
    void (*on_ready)(struct poller *);
};
