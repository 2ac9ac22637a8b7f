#include "core/fiber.h"

#include "core/scheduler.h"

enum {
    POOL_LIMIT = 512,
    /* What a resting stack keeps in memory. */
    RESTING_DEPTH = 16 * 1024,
};

/* A system call for each fiber would cost more than all the rest of a short one. */
#define TRIM_INTERVAL (100 * MILLISECOND)

/* Ids below are Tarantool's for its own fibers, and 1 is the scheduler in fiber.top(). */
enum { MAIN_ID = 101 };

static void set_up(struct fiber *fiber, struct scheduler *scheduler)
{
    fiber->scheduler = scheduler;
    fiber->strand = &fiber->home;
    wait_create(&fiber->wait);
    waitq_create(&fiber->joiners);
}

static void take_identity(struct fiber *fiber)
{
    struct scheduler *scheduler = fiber->scheduler;
    fiber->id = scheduler->next_id++;
    fiber->switches = 0;
    fiber->suspended_at = scheduler->turn_started_at;
    fiber->is_daemon = false;
    fiber->knows_dismissal = false;
    fiber->cpu = (struct cpu_usage){0};
    cancel_node_create(&fiber->root, CANCEL_NODE_ROOT);
    fiber->root.fiber = fiber;
    fiber->innermost = &fiber->root;
    list_append(&scheduler->fibers, &fiber->in_scheduler);
}

static void run(struct context *context)
{
    struct fiber *self = container_of(context, struct fiber, home.context);
    struct scheduler *scheduler = self->scheduler;
    scheduler->host->carry(self);
    /* No code can free the stack that it runs on, so each leaver frees the one before. */
    if (scheduler->last_to_leave != NULL)
        strand_delete(&scheduler->strands, scheduler->last_to_leave);
    scheduler->last_to_leave = &self->home;
    scheduler_leave(self);
}

void fiber_create_main(struct fiber *fiber, struct scheduler *scheduler)
{
    *fiber = (struct fiber){0};
    set_up(fiber, scheduler);
    scheduler->next_id = MAIN_ID;
    take_identity(fiber);
}

struct fiber *fiber_reuse(struct scheduler *scheduler)
{
    if (scheduler->pool_size == 0)
        return NULL;
    scheduler->pool_size--;
    return container_of(list_shift(&scheduler->pool), struct fiber, in_line);
}

struct fiber *fiber_new(struct scheduler *scheduler, size_t size)
{
    struct fiber *fiber = strand_new(&scheduler->strands, size, run);
    if (fiber != NULL)
        set_up(fiber, scheduler);
    return fiber;
}

void fiber_begin(struct fiber *fiber)
{
    take_identity(fiber);
    fiber->scheduler->fiber_count++;
    fiber->scheduler->awaited_count++;
}

static void stop_awaiting(struct scheduler *scheduler)
{
    if (--scheduler->awaited_count == 0)
        waitq_wake_all(&scheduler->none_awaited, WAIT_DONE);
}

void fiber_set_daemon(struct fiber *fiber, bool is_daemon)
{
    struct scheduler *scheduler = fiber->scheduler;
    if (fiber->is_daemon == is_daemon || fiber == scheduler->main || fiber_is_dismissed(fiber))
        return;
    fiber->is_daemon = is_daemon;
    if (is_daemon)
        stop_awaiting(scheduler);
    else
        scheduler->awaited_count++;
}

void fiber_finish(struct fiber *self)
{
    self->id = 0;
    list_remove(&self->in_scheduler);
    if (self->root.parent != NULL)
        cancel_node_move(&self->root, NULL);
    waitq_wake_all(&self->joiners, WAIT_DONE);
    self->scheduler->fiber_count--;
    if (!self->is_daemon)
        stop_awaiting(self->scheduler);
}

bool fiber_rest(struct fiber *self)
{
    struct scheduler *scheduler = self->scheduler;
    if (scheduler->pool_size == POOL_LIMIT ||
        stack_size(&self->home.stack) != scheduler->strands.stacks.stack_size)
        return false;
    if (unlikely(scheduler->turn_started_at - self->trimmed_at > TRIM_INTERVAL)) {
        self->trimmed_at = scheduler->turn_started_at;
        stack_trim(&self->home.stack, RESTING_DEPTH);
    }
    scheduler->pool_size++;
    list_prepend(&scheduler->pool, &self->in_line);
    scheduler_suspend(self);
    return self->id != 0;
}

void fiber_empty_pool(struct scheduler *scheduler)
{
    while (scheduler->pool_size > 0)
        scheduler_enqueue(fiber_reuse(scheduler));
}

void fiber_dismiss(struct fiber *fiber)
{
    fiber_set_daemon(fiber, false);
    cancel_node_cancel(&fiber->root, CANCEL_DISMISSAL);
}

void fiber_abandon(struct fiber *fiber)
{
    struct scheduler *scheduler = fiber->scheduler;
    wait_withdraw(fiber);
    for (struct cancel_node *node = fiber->innermost; node != &fiber->root; node = node->parent) {
        if (node->deadline != NULL)
            timer_stop(&scheduler->timers, node->deadline);
    }
    fiber_finish(fiber);
    scheduler->host->forget(fiber);
    if (fiber == scheduler->current)
        scheduler_leave(fiber);
}
