/* Timers that never fire early, fire in deadline order (first in, first out among equals), and
 * never allocate. */
#pragma once

#include "base/clock.h"
#include "base/list.h"

enum timer_state { TIMER_IDLE, TIMER_UNSETTLED, TIMER_IN_HEAP, TIMER_SET_ASIDE };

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
    /* The most that one has lately been late by, and when that was. */
    nanos lag;
    nanos lagged_at;
    /* What real time is ahead of the system's clock, so that it goes on where it was stopped. */
    nanos real_offset;
    /* If not 0, the time that timers go by. It stands still until its owner moves it. */
    nanos virtual_now;
    /* While it is: what the time of day is ahead of it, and the timers from before, in order. */
    nanos virtual_wall_offset;
    struct list set_aside;
};

void timers_create(struct timers *timers);

static inline nanos timers_real_now(const struct timers *timers)
{
    return clock_now() + timers->real_offset;
}

static inline nanos timers_now(const struct timers *timers)
{
    return likely(timers->virtual_now == 0) ? timers_real_now(timers) : timers->virtual_now;
}

/* The time of day that goes with timers_now. */
static inline nanos timers_wall_now(const struct timers *timers)
{
    return likely(timers->virtual_now == 0) ? clock_read(CLOCK_REALTIME)
                                            : timers->virtual_now + timers->virtual_wall_offset;
}

/* Starts the virtual clock, ahead of the real one, with `wall` for the time of day. The timers that
 * are running stay on real time, and only timers_fire_real fires them. */
void timers_go_virtual(struct timers *timers, nanos wall);

/* Returns the real time to the next one, or FOREVER. */
nanos timers_fire_real(struct timers *timers);

/* Each virtual timer keeps the time that it has left. */
void timers_go_real(struct timers *timers);

/* False if `time` is surely still ahead. Cheaper than timers_now. */
bool timers_may_have_reached(const struct timers *timers, nanos time);

void timers_fire_due(struct timers *timers);

/* The most that a timer has been late by in the last second, or is by now. */
nanos timers_lag(struct timers *timers, nanos now);

/* Real time until timers_fire_due has work: 0 if it has already, FOREVER if it never will. */
nanos timers_delay(struct timers *timers);

/* `timer` must be idle, with `fire` set. Timeout 0 is due at the next look at the time. */
void timer_start(struct timers *timers, struct timer *timer, nanos timeout);

/* Does nothing to an idle timer. */
void timer_stop(struct timers *timers, struct timer *timer);

/* A time before which the timer is not due; FOREVER if it is idle. Reads no clock. */
nanos timer_due_from(const struct timer *timer);

/* 0 if it is past its deadline; FOREVER if it is idle. */
nanos timer_left(struct timers *timers, const struct timer *timer);
