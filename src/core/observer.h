/* Something that must know of every switch, such as fiber.top(). While none is active, they cost a
 * switch one test together. */
#pragma once

#include <signal.h>

#include "base/list.h"

struct fiber;

enum observed_event {
    /* The scheduler looks at the outside world, and may sleep. No fiber is running meanwhile. */
    OBSERVED_POLL,
    OBSERVED_POLL_END,
    /* Some fiber has a new name. */
    OBSERVED_RENAMING,
};

struct observer {
    struct list in_scheduler;
    /* A signal handler may set it, together with the scheduler's `is_observed`. */
    volatile sig_atomic_t is_active;
    /* `to` is current by now, and may be `from`. `from` may have finished. Must not switch, raise
     * or run Lua code. */
    void (*on_switch)(struct observer *, struct fiber *from, struct fiber *to);
    /* May be NULL. Must not switch or raise. */
    void (*on_event)(struct observer *, enum observed_event);
};
