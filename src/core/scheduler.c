#include "core/scheduler.h"

enum { SWITCHES_PER_POLL = 256 };

void scheduler_create(struct scheduler *scheduler, const struct scheduler_host *host,
                      struct fiber *main, size_t stack_size)
{
    *scheduler = (struct scheduler){
        .current = main,
        .main = main,
        .host = host,
        .next_poll = 1,
        .switches_to_poll = SWITCHES_PER_POLL,
        .turn_started_at = clock_coarse(),
    };
    list_create(&scheduler->ready);
    list_create(&scheduler->yielders);
    list_create(&scheduler->fibers);
    list_create(&scheduler->pool);
    waitq_create(&scheduler->none_awaited);
    timers_create(&scheduler->timers);
    loop_create(&scheduler->loop);
    strand_pool_create(&scheduler->strands, stack_size);
    fiber_create_main(main, scheduler);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    list_each (link, &scheduler->fibers) {
        struct fiber *fiber = container_of(link, struct fiber, in_scheduler);
        wait_withdraw(fiber);
        if (fiber != scheduler->main)
            scheduler->host->forget(fiber);
    }
    loop_destroy(&scheduler->loop);
    /* os.exit(code, true) gets here on the stack of whichever fiber called it. */
    strand_pool_destroy(&scheduler->strands, scheduler->current->strand);
    scheduler_create(scheduler, scheduler->host, scheduler->main,
                     scheduler->strands.stacks.stack_size);
}

static bool is_anyone_ready(const struct scheduler *scheduler)
{
    return !list_is_empty(&scheduler->ready);
}

/* One look at the yielders, the outside world and the timers, in that order. */
static bool poll_once(struct scheduler *scheduler, nanos patience)
{
    list_append_all(&scheduler->ready, &scheduler->yielders);
    scheduler->next_poll++;
    if (unlikely(scheduler->host->is_interrupted(scheduler))) {
        wait_end(scheduler->main, WAIT_INTERRUPTED);
        return false;
    }
    nanos delay = 0;
    if (!is_anyone_ready(scheduler) && patience > 0)
        delay = nanos_min(timers_delay(&scheduler->timers), patience);
    if (delay == FOREVER && !loop_can_wake_someone(&scheduler->loop)) {
        wait_end(scheduler->main, WAIT_DEADLOCK);
        return true;
    }
    loop_run(&scheduler->loop, delay);
    timers_fire_due(&scheduler->timers);
    /* On LuaJIT the next fiber to run would get the interrupt that is meant for the main one. */
    if (delay > 0 && scheduler->host->is_interrupted(scheduler)) {
        wait_end(scheduler->main, WAIT_INTERRUPTED);
        return false;
    }
    return true;
}

OUT_OF_LINE bool scheduler_poll(struct scheduler *scheduler, nanos patience)
{
    if (unlikely(scheduler->top.is_enabled))
        top_charge(&scheduler->top, &scheduler->current->cpu);
    bool is_undisturbed;
    do
        is_undisturbed = poll_once(scheduler, patience);
    while (patience == FOREVER && !is_anyone_ready(scheduler));
    scheduler->switches_to_poll = SWITCHES_PER_POLL;
    scheduler_expire_clocks(scheduler);
    if (unlikely(scheduler->top.is_enabled))
        top_end_iteration(scheduler);
    return is_undisturbed;
}

/* With many fibers, a switch costs mostly cache misses. These overlap the turn before. */
static ALWAYS_INLINE void prefetch(const struct fiber *soon)
{
    context_prefetch(&soon->home.context);
    __builtin_prefetch(&soon->wait.status);
    __builtin_prefetch(&soon->root);
    const struct fiber *later = container_of(soon->in_line.next, struct fiber, in_line);
    __builtin_prefetch(later);
    __builtin_prefetch(soon->in_line.next);
}

static ALWAYS_INLINE struct fiber *take_next(struct scheduler *scheduler)
{
    if (unlikely(--scheduler->switches_to_poll == 0 || !is_anyone_ready(scheduler)))
        scheduler_poll(scheduler, FOREVER);
    struct fiber *next = container_of(list_shift(&scheduler->ready), struct fiber, in_line);
    if (is_anyone_ready(scheduler))
        prefetch(container_of(scheduler->ready.next, struct fiber, in_line));
    return next;
}

static ALWAYS_INLINE void pass_turn(struct fiber *self, struct fiber *next)
{
    struct scheduler *scheduler = self->scheduler;
    if (unlikely(scheduler->top.is_enabled))
        top_charge(&scheduler->top, &self->cpu);
    self->switches++;
    self->suspended_at = scheduler->turn_started_at = clock_coarse();
    scheduler->current = next;
}

void scheduler_suspend(struct fiber *self)
{
    struct fiber *next = take_next(self->scheduler);
    pass_turn(self, next);
    if (likely(next != self))
        context_switch(&self->strand->context, &next->strand->context);
}

void scheduler_leave(struct fiber *self)
{
    struct fiber *next = take_next(self->scheduler);
    pass_turn(self, next);
    context_leave(&self->strand->context, &next->strand->context);
}

void scheduler_call(struct fiber *self, struct fiber *child)
{
    struct scheduler *scheduler = self->scheduler;
    list_prepend(&scheduler->ready, &self->in_line);
    /* The way back is part of the call, and must not bring a poll nearer. */
    scheduler->switches_to_poll++;
    pass_turn(self, child);
    context_switch(&self->strand->context, &child->strand->context);
}

void scheduler_cache_clocks(struct scheduler *scheduler)
{
    if (scheduler->cached_monotonic != 0)
        return;
    scheduler->cached_monotonic = clock_now();
    scheduler->cached_wall = clock_read(CLOCK_REALTIME);
}
