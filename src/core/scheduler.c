#include "core/scheduler.h"

enum { SWITCHES_PER_POLL = 256, OVERTIME_CALLS = 16 };

#define LONGEST_BETWEEN_POLLS (10 * MILLISECOND)
#define OVERTIME (25 * MILLISECOND)
#define SWEEP_INTERVAL SECOND

void scheduler_create(struct scheduler *scheduler, const struct scheduler_host *host,
                      struct poller *poller, struct fiber *main, size_t stack_size)
{
    nanos now = clock_coarse();
    *scheduler = (struct scheduler){
        .current = main,
        .main = main,
        .host = host,
        .poller = poller,
        .next_poll = 1,
        .switches_to_poll = SWITCHES_PER_POLL,
        .turn_started_at = now,
        .poll_due_at = now + LONGEST_BETWEEN_POLLS,
        .sweep_due_at = now + SWEEP_INTERVAL,
        .random_state = 1,
        .stack_size = stack_size,
    };
    list_create(&scheduler->ready);
    list_create(&scheduler->yielders);
    list_create(&scheduler->fibers);
    list_create(&scheduler->observers);
    waitq_create(&scheduler->none_awaited);
    timers_create(&scheduler->timers);
    call_stacks_create(&scheduler->stacks, stack_size);
    *main = (struct fiber){0};
    fiber_create(main, scheduler);
    fiber_begin_main(main, &scheduler->main_stack);
}

void scheduler_stop(struct scheduler *scheduler)
{
    list_each (link, &scheduler->fibers)
        wait_withdraw(fiber_in_scheduler(link));
}

void scheduler_reset(struct scheduler *scheduler, struct call_stack *running)
{
    call_stacks_destroy(&scheduler->stacks, running);
    scheduler_create(scheduler, scheduler->host, scheduler->poller, scheduler->main,
                     scheduler->stack_size);
}

static bool is_anyone_ready(const struct scheduler *scheduler)
{
    return !list_is_empty(&scheduler->ready);
}

static struct fiber *fiber_in_line(struct list *link)
{
    return container_of(link, struct fiber, in_line);
}

/* Returns whether there is an interruption. The main fiber then goes first, since those ahead of it
 * might each compute for long. */
static bool deliver_interruption(struct scheduler *scheduler)
{
    struct fiber *main = scheduler->main;
    if (likely(!scheduler->is_interrupted) || main->innermost->is_shielded)
        return false;
    if (main->wait.kind != NULL) {
        wait_end(main, WAIT_INTERRUPTED);
        list_remove(&main->in_line);
        list_prepend(&scheduler->ready, &main->in_line);
    }
    return true;
}

/* Returns how long the thread may sleep before the next sweep has work. */
static nanos sweep_if_due(struct scheduler *scheduler)
{
    nanos now = clock_coarse();
    if (now >= scheduler->sweep_due_at) {
        scheduler->sweep_due_at = now + SWEEP_INTERVAL;
        call_stacks_sweep(&scheduler->stacks);
        scheduler->has_surplus = scheduler->host->sweep(scheduler);
    }
    bool has_work = scheduler->has_surplus || scheduler->stacks.idle.count > LASTING_SPARES;
    return has_work ? scheduler->sweep_due_at - now + LONG_TURN : FOREVER;
}

/* One look at the outside world and then the timers. Returns false for an interruption. */
static bool look_unobserved(struct scheduler *scheduler, nanos patience)
{
    struct poller *poller = scheduler->poller;
    scheduler->host->before_poll(scheduler);
    if (deliver_interruption(scheduler))
        return false;
    nanos until_sweep = sweep_if_due(scheduler);
    nanos delay = 0;
    if (!is_anyone_ready(scheduler) && patience > 0)
        delay = nanos_min(timers_delay(&scheduler->timers), patience);
    if (delay == FOREVER && !poller->can_wake_someone(poller)) {
        scheduler->deadlocked_in = wait_name(&scheduler->main->wait);
        wait_end(scheduler->main, WAIT_DEADLOCK);
        return true;
    }
    /* A host that gave a limit expects the whole of it, and calls again anyway. */
    poller->poll(poller, patience == FOREVER ? nanos_min(delay, until_sweep) : delay);
    timers_fire_due(&scheduler->timers);
    if (delay > 0)
        scheduler->host->before_poll(scheduler);
    return !deliver_interruption(scheduler);
}

static bool look_outside(struct scheduler *scheduler, nanos patience)
{
    if (unlikely(scheduler->is_observed))
        scheduler_tell_observers(scheduler, OBSERVED_POLL);
    bool is_undisturbed = look_unobserved(scheduler, patience);
    if (unlikely(scheduler->is_observed))
        scheduler_tell_observers(scheduler, OBSERVED_POLL_END);
    return is_undisturbed;
}

static void end_poll(struct scheduler *scheduler)
{
    scheduler->cached_monotonic = 0;
    scheduler->poll_due_at = clock_coarse() + LONGEST_BETWEEN_POLLS;
}

OUT_OF_LINE bool scheduler_poll(struct scheduler *scheduler, nanos patience)
{
    bool is_undisturbed;
    do {
        list_append_all(&scheduler->ready, &scheduler->yielders);
        scheduler->next_poll++;
        is_undisturbed = look_outside(scheduler, patience);
    } while (patience == FOREVER && !is_anyone_ready(scheduler));
    scheduler->switches_to_poll = SWITCHES_PER_POLL;
    end_poll(scheduler);
    return is_undisturbed;
}

/* Long turns must not keep timers and I/O waiting. Yielders are left to the count of switches, so
 * that the order of a program without timers never depends on the clock. */
static OUT_OF_LINE void poll_overdue(struct scheduler *scheduler)
{
    /* One pause of the whole process says nothing about the turns, so it takes two in a row. */
    if (scheduler->overdue_before_poll == scheduler->next_poll)
        look_outside(scheduler, 0);
    scheduler->overdue_before_poll = scheduler->next_poll;
    end_poll(scheduler);
}

/* With many fibers, a switch costs mostly cache misses. These overlap the turn before. */
static ALWAYS_INLINE void prefetch(const struct fiber *soon)
{
    if (soon->stack != NULL)
        __builtin_prefetch(soon->stack);
    __builtin_prefetch(&soon->wait.status);
    __builtin_prefetch(&soon->root);
    __builtin_prefetch(soon + 1);
    __builtin_prefetch(fiber_in_line(soon->in_line.next));
}

static OUT_OF_LINE void tell_observers(struct scheduler *scheduler, struct fiber *from)
{
    list_each (link, &scheduler->observers) {
        struct observer *observer = container_of(link, struct observer, in_scheduler);
        if (observer->is_active)
            observer->on_switch(observer, from, scheduler->current);
    }
}

static ALWAYS_INLINE void pass_turn(struct scheduler *scheduler, struct fiber *self,
                                    struct fiber *next, nanos now)
{
    ASSERT(self == scheduler->current && next->id != 0);
    self->switches++;
    scheduler->switches++;
    scheduler->turn_started_at = now;
    /* A signal handler either sees the new fiber, or has set the flag before it is tested. */
    *(struct fiber *volatile *)&scheduler->current = next;
    if (unlikely(scheduler->is_observed))
        tell_observers(scheduler, self);
}

/* Ends the turn of `self`, and returns the fiber that is current now. */
static ALWAYS_INLINE struct fiber *end_turn(struct scheduler *scheduler, struct fiber *self)
{
    nanos now = self->suspended_at = clock_coarse();
    if (unlikely(--scheduler->switches_to_poll == 0 || !is_anyone_ready(scheduler))) {
        scheduler_poll(scheduler, FOREVER);
        now = scheduler->poll_due_at - LONGEST_BETWEEN_POLLS;
    } else if (unlikely(now >= scheduler->poll_due_at)) {
        poll_overdue(scheduler);
    }
    struct fiber *next = likely(scheduler->policy == NULL)
                             ? fiber_in_line(scheduler->ready.next)
                             : scheduler->policy->choose_next(scheduler->policy);
    list_remove(&next->in_line);
    scheduler->ready_count--;
    if (is_anyone_ready(scheduler))
        prefetch(fiber_in_line(scheduler->ready.next));
    pass_turn(scheduler, self, next, now);
    return next;
}

static ALWAYS_INLINE void switch_to(struct scheduler *scheduler, struct call_stack *own,
                                    struct fiber *next)
{
    if (next->stack == NULL)
        next->stack = call_stack_take(&scheduler->stacks);
    context_switch(&own->context, &next->stack->context);
}

/* The bottom frame of a stack: it runs whichever fiber is current when it gets control. */
static FLATTENED void run_fibers(struct context *context)
{
    struct call_stack *stack = container_of(context, struct call_stack, context);
    struct scheduler *scheduler = container_of(stack->owner, struct scheduler, stacks);
    for (;;) {
        struct fiber *fiber = scheduler->current;
        ASSERT(fiber->stack == stack);
        scheduler->host->run(fiber);
        fiber->stack = NULL;
        struct fiber *next = end_turn(scheduler, fiber);
        if (next->stack == NULL && likely(!call_stack_is_outdated(stack))) {
            next->stack = stack;
            continue;
        }
        call_stack_give_back(stack);
        switch_to(scheduler, stack, next);
    }
}

enum wait_status scheduler_park(struct fiber *self, const struct wait_kind *kind, nanos timeout)
{
    struct scheduler *scheduler = self->scheduler;
    if (unlikely(!scheduler_can_keep_stack(scheduler))) {
        wait_withdraw(self);
        return WAIT_NO_STACK;
    }
    if (likely(wait_begin(self, kind, timeout))) {
        struct fiber *next = end_turn(scheduler, self);
        if (likely(next != self))
            switch_to(scheduler, self->stack, next);
    }
    return wait_conclude(self);
}

void scheduler_call(struct fiber *self, struct fiber *child)
{
    struct scheduler *scheduler = self->scheduler;
    scheduler_enqueue_first(self);
    self->suspended_at = clock_coarse();
    pass_turn(scheduler, self, child, self->suspended_at);
    switch_to(scheduler, self->stack, child);
}

OUT_OF_LINE bool scheduler_add_idle_stack(struct scheduler *scheduler)
{
    struct call_stack *stack = call_stack_new(&scheduler->stacks, sizeof(*stack), run_fibers);
    if (stack != NULL)
        call_stack_give_back(stack);
    return stack != NULL;
}

bool scheduler_set_stack_size(struct scheduler *scheduler, size_t stack_size)
{
    struct call_stacks *stacks = &scheduler->stacks;
    size_t before = stacks->memory.stack_size;
    if (scheduler->on_demand_count == 0) {
        call_stacks_resize(stacks, stack_size);
    } else if (stack_size > before) {
        /* The idle stacks may go only once there is a larger one to take their place. */
        stack_pool_resize(&stacks->memory, stack_size);
        struct call_stack *larger = call_stack_new(stacks, sizeof(*larger), run_fibers);
        call_stacks_resize(stacks, larger != NULL ? stack_size : before);
        if (larger == NULL)
            return false;
        call_stack_give_back(larger);
    }
    scheduler->stack_size = stack_round_size(stack_size);
    return true;
}

bool scheduler_reserve_for_fiber(struct scheduler *scheduler, bool is_on_demand)
{
    if (unlikely(scheduler->stack_size != scheduler->stacks.memory.stack_size))
        scheduler_set_stack_size(scheduler, scheduler->stack_size);
    /* A fiber that takes a stack for good must leave one for those that have none. */
    size_t needed = !is_on_demand && scheduler->on_demand_count > 0 ? 2 : 1;
    while (unlikely(scheduler->stacks.idle.count < needed)) {
        if (!scheduler_add_idle_stack(scheduler))
            return false;
    }
    return true;
}

/* A turn may be long for other reasons, such as loading modules or a busy machine. So that the
 * order of a short exchange does not hang on that, a few calls are let through. */
OUT_OF_LINE bool scheduler_is_overtime_used_up(struct scheduler *scheduler)
{
    if (scheduler->policy != NULL)
        return scheduler->policy->should_yield(scheduler->policy);
    struct overtime *overtime = &scheduler->overtime;
    uint64_t turn = scheduler->current->id << 32 ^ scheduler->current->switches;
    if (overtime->turn != turn)
        *overtime = (struct overtime){.turn = turn, .started_at = clock_coarse()};
    return ++overtime->calls > OVERTIME_CALLS || clock_coarse() - overtime->started_at > OVERTIME;
}

void scheduler_cache_clocks(struct scheduler *scheduler)
{
    if (scheduler->cached_monotonic != 0)
        return;
    scheduler->cached_monotonic = scheduler_now(scheduler);
    scheduler->cached_wall = timers_wall_now(&scheduler->timers);
}

/* Xorshift. */
uint64_t scheduler_random_below(struct scheduler *scheduler, uint32_t bound)
{
    uint64_t state = scheduler->random_state;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    scheduler->random_state = state;
    return ((state >> 32) * bound) >> 32;
}

void scheduler_add_observer(struct scheduler *scheduler, struct observer *observer)
{
    list_append(&scheduler->observers, &observer->in_scheduler);
}

void scheduler_set_observing(struct scheduler *scheduler, struct observer *observer, bool is_active)
{
    observer->is_active = is_active;
    /* Cleared first, so that what a signal handler sets meanwhile is never undone. */
    scheduler->is_observed = false;
    list_each (link, &scheduler->observers) {
        if (container_of(link, struct observer, in_scheduler)->is_active)
            scheduler->is_observed = true;
    }
}

OUT_OF_LINE void scheduler_tell_observers(struct scheduler *scheduler, enum observed_event event)
{
    list_each (link, &scheduler->observers) {
        struct observer *observer = container_of(link, struct observer, in_scheduler);
        if (observer->is_active && observer->on_event != NULL)
            observer->on_event(observer, event);
    }
}
