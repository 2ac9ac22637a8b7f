/* A clock that moves only when it is told to: a host's, or a test's. */
#pragma once

#include "core/scheduler.h"

/* FOREVER if there is none. */
static inline nanos clock_until_timer(struct scheduler *scheduler)
{
    struct timers *timers = &scheduler->timers;
    if (timers_delay(timers) == 0)
        return 0;
    return timers->earliest != NULL ? timers->earliest->deadline - timers->virtual_now : FOREVER;
}

/* Moves it, and queues the fibers whose time has come. Returns false, having done nothing, for a
 * century or more: a sleep without end is a timer that far away. */
static inline bool clock_advance(struct scheduler *scheduler, nanos time)
{
    if (time > LONGEST_TIMEOUT - scheduler->timers.virtual_now)
        return false;
    scheduler->timers.virtual_now += time;
    scheduler->cached_monotonic = 0;
    timers_fire_due(&scheduler->timers);
    return true;
}
