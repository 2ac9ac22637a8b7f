/* Decides which fiber runs next. One for each Lua state, used from one thread at a time.
 *
 * There is no scheduler fiber: the one that suspends picks its successor, polls on its own stack
 * if it must, and switches to it directly.
 * Invariant: the main fiber never finishes, so when nothing is ready it is parked in a wait. */
#pragma once

#include "core/fiber.h"
#include "core/loop.h"

/* What the core needs from the layer above it. */
struct scheduler_host {
    /* The body of a new stack: runs fibers on it, one after another. */
    void (*carry)(struct fiber *);
    /* The fiber has ended without returning: it was abandoned, or the scheduler is closing. */
    void (*forget)(struct fiber *);
    /* Whether Ctrl-C was pressed. Asked at each poll. */
    bool (*is_interrupted)(struct scheduler *);
};

struct scheduler {
    struct fiber *current;
    struct list ready;
    /* They join the ready queue at the poll with this number. */
    struct list yielders;
    uint64_t next_poll;
    /* Switches left until timers and I/O are looked at although fibers are ready. */
    unsigned switches_to_poll;
    /* When the current fiber got control, by the coarse clock. */
    nanos turn_started_at;
    struct top top;
    struct timers timers;
    struct loop loop;
    /* The cached clocks, or 0 if they have not been read since the last poll. */
    nanos cached_monotonic;
    nanos cached_wall;

    struct fiber *main;
    /* In order of id, with the main fiber; the counts leave it out. */
    struct list fibers;
    size_t fiber_count;
    /* Fibers that are not daemons, and who waits for that count to reach 0. */
    size_t awaited_count;
    struct waitq none_awaited;
    uint64_t next_id;

    struct strand_pool strands;
    struct list pool;
    size_t pool_size;
    struct strand *last_to_leave;
    const struct scheduler_host *host;
};

/* The caller becomes the fiber `main`. */
void scheduler_create(struct scheduler *scheduler, const struct scheduler_host *host,
                      struct fiber *main, size_t stack_size);

/* Drops all fibers where they stand. Queues that outlive this are left empty. */
void scheduler_destroy(struct scheduler *scheduler);

static inline void scheduler_enqueue(struct fiber *fiber)
{
    list_append(&fiber->scheduler->ready, &fiber->in_line);
}

/* Runs other fibers until `self` has been queued and its turn has come. */
void scheduler_suspend(struct fiber *self);

/* Switches away from `self` for good. */
_Noreturn void scheduler_leave(struct fiber *self);

/* Runs `child` at once, and `self` again as soon as the child suspends. */
void scheduler_call(struct fiber *self, struct fiber *child);

/* Queues the fibers whose time or event has come, sleeping for up to `patience` if none is ready.
 * Returns false if Ctrl-C cut that short. */
bool scheduler_poll(struct scheduler *scheduler, nanos patience);

static inline void scheduler_expire_clocks(struct scheduler *scheduler)
{
    scheduler->cached_monotonic = 0;
}

/* Brings the cached clocks up to the last poll. */
void scheduler_cache_clocks(struct scheduler *scheduler);
