/* Staying awake for a moment before a sleep. To fall asleep and be woken costs both threads more
 * than a short task does. */
#pragma once

#include <stdatomic.h>

#include "base/clock.h"

/* One thread's record of how that has paid. It starts zeroed. */
struct spin {
    /* How many turns to sit out: now, and after the next miss. */
    unsigned turns_off;
    unsigned penalty;
};

/* Returns once `is_ready` is set and `least` has passed, or after 50 µs; or at once, if that has
 * not paid lately. */
void spin_for(struct spin *spin, const atomic_bool *is_ready, nanos least);

/* For each turn of a spin: leaves the core to its other hardware thread. */
static inline void spin_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}
