/* Decides which fiber runs next, and on which C stack. One for each Lua state, used from one thread
 * at a time.
 *
 * There is no scheduler fiber: the one that suspends picks its successor, polling on its own stack
 * if it must. If it keeps that stack, it switches; if not, a successor without one takes it over.
 * Invariants: the main fiber never finishes, so when nothing is ready it is parked in a wait. While
 * fibers have stacks on demand, one keeps its stack across a wait only if another is idle; so a
 * switch never has to allocate. */
#pragma once

#include "core/fiber.h"
#include "core/observer.h"
#include "core/poller.h"

/* What the core needs from the layer above it. */
struct scheduler_host {
    /* Runs the current fiber until it has finished, or has begun a wait and left the stack. */
    void (*run)(struct fiber *);
    /* The fiber must now be made to unwind. Must not switch or raise. */
    void (*on_abandoned)(struct fiber *, const struct wait_kind *);
    void (*before_poll)(struct scheduler *);
    /* Frees the spares that were not needed. Returns whether a later sweep may free more. */
    bool (*sweep)(struct scheduler *);
};

/* Takes over the decisions that would otherwise go by order of arrival, and by the real clock. */
struct scheduling_policy {
    /* Picks one of `ready`. */
    struct fiber *(*choose_next)(struct scheduling_policy *);
    bool (*should_yield)(struct scheduling_policy *);
};

struct scheduler {
    struct fiber *current;
    struct list ready;
    /* They join the ready queue at the poll with this number. */
    struct list yielders;
    uint64_t next_poll;
    /* How many fibers are in those two lists, and how often one has given up control. */
    size_t ready_count;
    uint64_t switches;
    /* Switches left until yielders, timers and I/O are looked at although fibers are ready. */
    unsigned switches_to_poll;
    volatile sig_atomic_t is_observed;
    /* By the coarse clock: when the current fiber got control, and when timers and I/O must be
     * looked at however few the switches were. */
    nanos turn_started_at;
    nanos poll_due_at;
    uint64_t overdue_before_poll;
    /* The calls of scheduler_should_yield in one long turn. */
    struct overtime {
        uint64_t turn;
        nanos started_at;
        unsigned calls;
    } overtime;
    /* NULL for the usual one. */
    struct scheduling_policy *policy;
    struct call_stacks stacks;
    struct timers timers;
    struct poller *poller;
    /* Waits that the outside world may end. While there are any, idleness is no deadlock. */
    size_t outside_waits;
    uint64_t random_state;
    /* The cached clocks, or 0 if they have not been read since the last poll. */
    nanos cached_monotonic;
    nanos cached_wall;
    /* While it is set, each poll ends the main fiber's wait with WAIT_INTERRUPTED, unless that is
     * in a shield. */
    volatile sig_atomic_t is_interrupted;
    /* What the main fiber was waiting in when it was last given WAIT_DEADLOCK. */
    const char *deadlocked_in;

    struct fiber *main;
    struct call_stack main_stack;
    /* In order of id, with the main fiber; the counts leave it out. */
    struct list fibers;
    size_t fiber_count;
    size_t on_demand_count;
    /* Fibers that are not daemons, and who waits for that count to reach 0. */
    size_t awaited_count;
    struct waitq none_awaited;
    uint64_t next_id;
    /* What was asked for. Stacks stay larger while a fiber that was promised more may need one.
     */
    size_t stack_size;
    nanos sweep_due_at;
    bool has_surplus;

    struct list observers;
    const struct scheduler_host *host;
};

/* The caller becomes the fiber `main`. */
void scheduler_create(struct scheduler *scheduler, const struct scheduler_host *host,
                      struct poller *poller, struct fiber *main, size_t stack_size);

/* Withdraws every wait, so that the structs of the fibers can be freed. */
void scheduler_stop(struct scheduler *scheduler);

/* After scheduler_stop: drops all stacks, the caller's aside, and starts afresh with no fiber. */
void scheduler_reset(struct scheduler *scheduler, struct call_stack *running);

static inline void scheduler_enqueue(struct fiber *fiber)
{
    struct scheduler *scheduler = fiber->scheduler;
    list_append(&scheduler->ready, &fiber->in_line);
    scheduler->ready_count++;
    if (unlikely(scheduler->is_observed) && scheduler->current == scheduler->main)
        scheduler->poller->on_ready(scheduler->poller);
}

/* Whether a fiber other than the running one could run without any time passing. */
static inline bool scheduler_has_work(const struct scheduler *scheduler)
{
    return !list_is_empty(&scheduler->ready) || !list_is_empty(&scheduler->yielders);
}

/* Queues a fiber ahead of all, by a switch that brings no poll nearer. */
static inline void scheduler_enqueue_first(struct fiber *fiber)
{
    list_prepend(&fiber->scheduler->ready, &fiber->in_line);
    fiber->scheduler->ready_count++;
    fiber->scheduler->switches_to_poll++;
}

static inline void scheduler_count_awaited(struct scheduler *scheduler, int change)
{
    scheduler->awaited_count += (size_t)change;
    if (scheduler->awaited_count == 0)
        waitq_wake_all(&scheduler->none_awaited, WAIT_DONE);
}

/* These three return false, with `stacks.memory.failure` set, if no stack is to be had. */
bool scheduler_set_stack_size(struct scheduler *scheduler, size_t stack_size);
bool scheduler_add_idle_stack(struct scheduler *scheduler);
bool scheduler_reserve_for_fiber(struct scheduler *scheduler, bool is_on_demand);

/* Whether the running fiber may call scheduler_park or scheduler_call. */
static inline bool scheduler_can_keep_stack(struct scheduler *scheduler)
{
    return likely(scheduler->stacks.idle.count > 0) || scheduler->on_demand_count == 0 ||
           scheduler_add_idle_stack(scheduler);
}

/* A whole wait, for which the fiber keeps its stack. */
enum wait_status scheduler_park(struct fiber *self, const struct wait_kind *kind, nanos timeout);

/* Runs `child` at once, and `self` again as soon as the child suspends. */
void scheduler_call(struct fiber *self, struct fiber *child);

/* Queues the fibers whose time or event has come, sleeping for up to `patience` if none is ready.
 * Returns false if an interruption cut that short. */
bool scheduler_poll(struct scheduler *scheduler, nanos patience);

#define LONG_TURN (5 * MILLISECOND)

/* False if scheduler_should_yield surely would be. */
static inline bool scheduler_turn_may_be_long(const struct scheduler *scheduler)
{
    return scheduler->policy != NULL || clock_coarse() - scheduler->turn_started_at >= LONG_TURN;
}

bool scheduler_is_overtime_used_up(struct scheduler *scheduler);

/* For a call that need not wait: whether its fiber has held the thread for so long that others are
 * due a turn. */
static inline bool scheduler_should_yield(struct scheduler *scheduler)
{
    return unlikely(scheduler_turn_may_be_long(scheduler)) &&
           scheduler_is_overtime_used_up(scheduler);
}

/* The time that timers go by. */
static inline nanos scheduler_now(const struct scheduler *scheduler)
{
    return timers_now(&scheduler->timers);
}

/* Brings the cached clocks up to the last poll. */
void scheduler_cache_clocks(struct scheduler *scheduler);

/* Its own generator leaves math.random alone, and makes runs repeatable. */
uint64_t scheduler_random_below(struct scheduler *scheduler, uint32_t bound);

/* The observer starts inactive, and stays until the scheduler is reset. */
void scheduler_add_observer(struct scheduler *scheduler, struct observer *observer);
void scheduler_set_observing(struct scheduler *scheduler, struct observer *observer,
                             bool is_active);
void scheduler_tell_observers(struct scheduler *scheduler, enum observed_event event);
