/* A side stack that fibers step onto and off by hand: the C half of fiber.resumable.
 * The fiber stays the same, so a wait on a branch suspends the fiber that drives it. Deadlines and
 * shields entered on the branch stay with the branch. */
#pragma once

#include "core/scheduler.h"

struct branch {
    struct strand strand;
    void (*body)(struct branch *);
    bool has_ended;
    /* NULL while the branch is suspended. */
    struct fiber *driver;
    struct strand *drivers_strand;
    /* Hangs from the driver's node while there is a driver. */
    struct cancel_node base;
    struct cancel_node *innermost;
};

/* A zeroed struct of `size` bytes that begins with the branch, or NULL as for strand_new. */
struct branch *branch_new(struct scheduler *scheduler, size_t size, void (*body)(struct branch *));

/* Whether `fiber` hangs from a scope on a suspended branch. It must not enter that branch, which
 * would close a cycle in the cancellation tree. */
bool branch_encloses(const struct branch *branch, const struct fiber *fiber);

/* Runs a suspended branch until it suspends or ends. If it ends it is freed, and the result is
 * false. */
bool branch_enter(struct branch *branch, struct fiber *self);

/* Called on the branch: returns to the driver, and comes back at the next branch_enter. */
void branch_suspend(struct branch *branch);
