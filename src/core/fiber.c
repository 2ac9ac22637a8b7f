#include "core/fiber.h"

#include "core/scheduler.h"

/* Ids below are Tarantool's for its own fibers, and 1 is the scheduler in fiber.top(). */
enum { MAIN_ID = 101 };

void fiber_create(struct fiber *fiber, struct scheduler *scheduler)
{
    fiber->scheduler = scheduler;
    wait_create(&fiber->wait);
    waitq_create(&fiber->joiners);
}

static void take_identity(struct fiber *fiber)
{
    struct scheduler *scheduler = fiber->scheduler;
    ASSERT(fiber->id == 0 && waitq_is_empty(&fiber->joiners));
    fiber->starter_id = scheduler->current->id;
    fiber->name = NULL;
    fiber->id = scheduler->next_id++;
    fiber->switches = 0;
    fiber->suspended_at = scheduler->turn_started_at;
    fiber->daemon_choice = DAEMON_AS_PARENT;
    fiber->knows_dismissal = false;
    fiber->is_abandoned = false;
    cancel_node_create(&fiber->root, CANCEL_NODE_ROOT);
    fiber->root.fiber = fiber;
    fiber->innermost = &fiber->root;
    list_append(&scheduler->fibers, &fiber->in_scheduler);
}

void fiber_begin_main(struct fiber *fiber, struct call_stack *stack)
{
    fiber->stack = stack;
    fiber->scheduler->next_id = MAIN_ID;
    take_identity(fiber);
}

void fiber_begin(struct fiber *fiber, bool is_on_demand)
{
    struct scheduler *scheduler = fiber->scheduler;
    take_identity(fiber);
    fiber->is_on_demand = is_on_demand;
    fiber->stack = is_on_demand ? NULL : call_stack_take(&scheduler->stacks);
    scheduler->on_demand_count += is_on_demand;
    scheduler->fiber_count++;
    scheduler_count_awaited(scheduler, 1);
}

void fiber_set_daemon(struct fiber *fiber, bool is_daemon)
{
    if (fiber == fiber->scheduler->main)
        return;
    fiber->daemon_choice = is_daemon ? DAEMON_YES : DAEMON_NO;
    cancel_node_refresh(&fiber->root);
}

void fiber_finish(struct fiber *self)
{
    struct scheduler *scheduler = self->scheduler;
    ASSERT(self == scheduler->current && self != scheduler->main);
    ASSERT(self->innermost == &self->root && self->wait.waiters == NULL);
    self->id = 0;
    list_remove(&self->in_scheduler);
    cancel_node_orphan_children(&self->root);
    if (self->root.parent != NULL)
        cancel_node_move(&self->root, NULL);
    waitq_wake_all(&self->joiners, WAIT_DONE);
    scheduler->on_demand_count -= self->is_on_demand;
    scheduler->fiber_count--;
    if (!fiber_is_daemon(self))
        scheduler_count_awaited(scheduler, -1);
}

bool fiber_dismiss(struct fiber *fiber)
{
    if (fiber_is_dismissed(fiber) || fiber->root.is_shielded)
        return false;
    cancel_node_cancel(&fiber->root, CANCEL_DISMISSAL);
    return true;
}
