/* Clocks, and the one unit in which the core keeps time. */
#pragma once

#include <stdint.h>

#include "os/clock.h"

typedef int64_t nanos;

#define MILLISECOND ((nanos)1000000)
#define SECOND (1000 * MILLISECOND)

/* The timeout of a wait that has none. */
#define FOREVER INT64_MAX

/* Longer timeouts are cut to this, so that no deadline overflows. */
#define LONGEST_TIMEOUT (SECOND * 86400 * 365 * 100)

static inline nanos clock_read(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline nanos clock_now(void)
{
    return clock_read(CLOCK_MONOTONIC);
}

/* On Linux a fraction of the cost of clock_now, and up to a kernel tick behind it. */
static inline nanos clock_coarse(void)
{
    return clock_read(OS_COARSE_CLOCK);
}

static inline nanos nanos_min(nanos a, nanos b)
{
    return a < b ? a : b;
}

static inline double nanos_to_seconds(nanos time)
{
    return (double)time / (double)SECOND;
}

/* Rounds up, so that no timer is short. `seconds` must not be NaN. */
static inline nanos timeout_from_seconds(double seconds)
{
    if (seconds <= 0)
        return 0;
    if (seconds >= nanos_to_seconds(LONGEST_TIMEOUT))
        return LONGEST_TIMEOUT;
    return (nanos)(seconds * (double)SECOND) + 1;
}

/* Without the nanosecond that rounding up has added, two sleeps of 1 s equal one of 2 s. */
static inline nanos timeout_made_exact(nanos timeout)
{
    return timeout - (timeout % 1000 == 1 && timeout > 1);
}
