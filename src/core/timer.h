/* Timers that never fire early, fire in deadline order (first in, first out among equals), and
 * never allocate. */
#pragma once

#include "core/clock.h"
#include "core/list.h"

enum timer_state { TIMER_IDLE, TIMER_UNSETTLED, TIMER_IN_HEAP };

struct timer {
    enum timer_state state;
    /* Must not switch. */
    void (*fire)(struct timer *);
    union {
        struct {
            struct list in_list;
            nanos timeout;
        };
        /* A pairing heap. `before` is the previous sibling, or else the parent. */
        struct {
            struct timer *child;
            struct timer *sibling;
            struct timer *before;
        };
    };
    /* While the timer is unsettled, the latest that its deadline can be. */
    nanos deadline;
    uint64_t sequence;
};

struct timers {
    /* Long timeouts. Most are stopped within moments, so the precise clock and the heap are left
     * alone until the scheduler next looks at the time. */
    struct list unsettled;
    struct timer *earliest;
    uint64_t next_sequence;
};

void timers_create(struct timers *timers);

void timers_fire_due(struct timers *timers);

/* Time until timers_fire_due has work: 0 if it has already, FOREVER if it never will. */
nanos timers_delay(struct timers *timers);

/* `timer` must be idle, with `fire` set. */
void timer_start(struct timers *timers, struct timer *timer, nanos timeout);

/* Does nothing to an idle timer. */
void timer_stop(struct timers *timers, struct timer *timer);

/* A time before which the timer is not due; FOREVER if it is idle. Reads no clock. */
nanos timer_due_from(const struct timer *timer);

/* Whether a timer is running and past its deadline. */
bool timer_is_due(struct timers *timers, const struct timer *timer);
