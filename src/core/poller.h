/* Where the scheduler's thread sleeps, and hears of the outside world. */
#pragma once

#include "base/base.h"
#include "base/clock.h"

struct poller {
    /* Decides the waits whose event has come, first sleeping for up to `delay` if none has. */
    void (*poll)(struct poller *, nanos delay);
    /* If not, and no timer runs, fibers that all wait are in a deadlock. */
    bool (*can_wake_someone)(struct poller *);
    /* While observers are active: the main fiber has made another one ready. */
    void (*on_ready)(struct poller *);
};
