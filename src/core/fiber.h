/* A fiber's life: begun, running and waiting in turns, finished. Its struct and stack then rest
 * in a pool and carry the next fiber. */
#pragma once

#include "core/cancel.h"
#include "core/strand.h"
#include "core/top.h"
#include "core/wait.h"

struct scheduler;

struct fiber {
    struct strand home;
    /* `home`, or the strand of the resumable that the fiber is driving. */
    struct strand *strand;
    struct scheduler *scheduler;
    /* In the ready queue, among the yielders, or in the pool. */
    struct list in_line;
    struct cancel_node *innermost;
    /* How often it has given up control, and when it last did, by the coarse clock. */
    uint64_t switches;
    nanos suspended_at;
    struct wait wait;
    struct cancel_node root;
    /* 0 while the struct carries no fiber. */
    uint64_t id;
    struct list in_scheduler;
    struct waitq joiners;
    bool is_daemon;
    /* Whether a wait has failed for CANCEL_DISMISSAL. */
    bool knows_dismissal;
    nanos trimmed_at;
    struct cpu_usage cpu;
};

/* The `enum cancel_cause` bits that reach the fiber where it is now. */
static inline unsigned fiber_cancellation(const struct fiber *fiber)
{
    return fiber->innermost->pending;
}

/* Sets up `fiber` to stand for the stack of the caller. */
void fiber_create_main(struct fiber *fiber, struct scheduler *scheduler);

/* A struct from the pool, which will return from fiber_rest when it next runs; or NULL. */
struct fiber *fiber_reuse(struct scheduler *scheduler);

/* A zeroed struct of `size` bytes that begins with the fiber, which will call the scheduler's
 * `carry` when it first runs; or NULL, as for strand_new. */
struct fiber *fiber_new(struct scheduler *scheduler, size_t size);

/* Gives a struct from either of the two above a new identity. The caller then schedules it. */
void fiber_begin(struct fiber *fiber);

/* Ends the identity of the running fiber and wakes its joiners. */
void fiber_finish(struct fiber *self);

/* Offers a finished fiber's struct to the pool. Returns true once it has begun again, or false
 * if it is not wanted and `carry` should return. */
bool fiber_rest(struct fiber *self);

/* Sends the structs in the pool away, so that their stacks are not used again. */
void fiber_empty_pool(struct scheduler *scheduler);

void fiber_set_daemon(struct fiber *fiber, bool is_daemon);

/* Cancels a fiber at the end of the script; from then on it is waited for, daemon or not. */
void fiber_dismiss(struct fiber *fiber);

static inline bool fiber_is_dismissed(const struct fiber *fiber)
{
    return fiber->root.causes & CANCEL_DISMISSAL;
}

/* Finishes a parked or running fiber without unwinding it, and never returns to it. Its stack
 * stays mapped for as long as the scheduler lives, because Lua frames still point into it. */
void fiber_abandon(struct fiber *fiber);
