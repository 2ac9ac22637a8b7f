/* Staying awake for a moment before a sleep. To fall asleep and be woken costs both threads more
 * than a short task does. */
#pragma once

#include <stdatomic.h>

#include "core/scheduler.h"

/* One thread's record of how that has paid. It starts zeroed. */
struct spin {
    /* How many turns to sit out: now, and after the next miss. */
    unsigned turns_off;
    unsigned penalty;
};

/* Returns once `is_ready` is set and `least` has passed, or after 50 µs; or at once, if that has
 * not paid lately. */
void spin_for(struct spin *spin, const atomic_bool *is_ready, nanos least);

/* Whether no fiber would be kept waiting, and timers and I/O are looked at as often as ever. */
static inline bool spin_is_harmless(const struct scheduler *scheduler)
{
    return !scheduler_has_work(scheduler) && clock_coarse() < scheduler->poll_due_at;
}

/* For each turn of a spin: leaves the core to its other hardware thread. */
static inline void spin_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}
