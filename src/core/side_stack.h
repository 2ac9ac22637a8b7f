/* A side stack that fibers step onto and off by hand: the C half of fiber.resumable.
 * The fiber stays the same, so a wait on a side stack suspends the fiber that drives it. Deadlines
 * and shields that are entered on it stay with it. */
#pragma once

#include "core/scheduler.h"

struct side_stack {
    struct call_stack stack;
    void (*body)(struct side_stack *);
    bool has_ended;
    /* NULL while the side stack is suspended. */
    struct fiber *driver;
    struct call_stack *drivers_stack;
    /* Hangs from the driver's node while there is a driver. */
    struct cancel_node base;
    struct cancel_node *innermost;
};

/* A zeroed struct of `size` bytes that begins with the side stack, or NULL as for call_stack_new.
 */
struct side_stack *side_stack_new(struct scheduler *scheduler, size_t size,
                                  void (*body)(struct side_stack *));

/* Whether `fiber` hangs from a scope on a suspended side stack. It must not enter that side stack,
 * which would close a cycle in the cancellation tree. */
bool side_stack_encloses(const struct side_stack *side, const struct fiber *fiber);

/* Runs a suspended side stack until it suspends or ends. If it ends the result is
 * false, and the caller deletes its call stack. */
bool side_stack_enter(struct side_stack *side, struct fiber *self);

/* Called on the side stack: returns to the driver, and comes back at the next side_stack_enter. */
void side_stack_suspend(struct side_stack *side);
