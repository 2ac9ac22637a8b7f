/* A fiber's life: begun, running and waiting in turns, finished. The layer above owns the struct,
 * and may begin it again. */
#pragma once

#include "core/cancel.h"
#include "core/wait.h"
#include "stack/call_stack.h"

struct scheduler;

enum daemon_choice { DAEMON_AS_PARENT, DAEMON_YES, DAEMON_NO };

struct fiber {
    /* What it runs or waits on: the side stack that it drives, if any. NULL while it needs none. */
    struct call_stack *stack;
    struct scheduler *scheduler;
    /* In the ready queue, or among the yielders. */
    struct list in_line;
    struct cancel_node *innermost;
    /* How often it has given up control, and when it last did, by the coarse clock. */
    uint64_t switches;
    nanos suspended_at;
    /* Whether it holds a stack only while it runs, or waits under a C frame. */
    bool is_on_demand;
    /* Whether a wait has failed for CANCEL_DISMISSAL. */
    bool knows_dismissal;
    /* If so, no wait of it succeeds, shielded or not. */
    bool is_abandoned;
    enum daemon_choice daemon_choice : 8;
    struct fiber_wait wait;
    struct cancel_node root;
    /* 0 while the struct stands for no fiber. */
    uint64_t id;
    /* For reports. The layer above owns the name, which is NULL until it gives one. */
    uint64_t starter_id;
    const char *name;
    struct list in_scheduler;
    struct waitq joiners;
};

/* The `enum cancel_cause` bits that reach the fiber where it is now. */
static inline unsigned fiber_cancellation(const struct fiber *fiber)
{
    return fiber->innermost->pending;
}

static inline bool fiber_is_daemon(const struct fiber *fiber)
{
    return fiber->root.is_daemon;
}

static inline bool fiber_is_dismissed(const struct fiber *fiber)
{
    return fiber->root.pending & CANCEL_DISMISSAL;
}

static inline struct fiber *fiber_in_scheduler(struct list *link)
{
    return container_of(link, struct fiber, in_scheduler);
}

/* Sets up zeroed memory, once. */
void fiber_create(struct fiber *fiber, struct scheduler *scheduler);

/* Makes `fiber` stand for the caller. */
void fiber_begin_main(struct fiber *fiber, struct call_stack *stack);

/* Gives the struct a new identity; the caller then schedules it. scheduler_reserve_for_fiber must
 * have succeeded, with no switch since. */
void fiber_begin(struct fiber *fiber, bool is_on_demand);

/* Ends the identity of the running fiber and wakes its joiners. */
void fiber_finish(struct fiber *self);

/* The fibers under it in the cancellation tree follow, unless they have made their own choice. */
void fiber_set_daemon(struct fiber *fiber, bool is_daemon);

/* Cancels a fiber at shutdown; from then on it is waited for, daemon or not. Returns false, having
 * done nothing, for one that is dismissed already, or is a child of a scope inside a shield. */
bool fiber_dismiss(struct fiber *fiber);
