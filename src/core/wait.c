#include "core/wait.h"

#include "core/scheduler.h"

static ALWAYS_INLINE void withdraw(struct fiber *fiber)
{
    struct wait *wait = &fiber->wait;
    for (struct waiter *waiter = wait->waiters; waiter != NULL; waiter = waiter->next_in_wait)
        list_remove(&waiter->in_queue);
    wait->waiters = NULL;
    wait->kind = NULL;
    timer_stop(&fiber->scheduler->timers, &wait->timeout);
}

static ALWAYS_INLINE void decide(struct fiber *fiber, enum wait_status status)
{
    withdraw(fiber);
    fiber->wait.status = status;
    if (unlikely(fiber->wait.queued_by_poll != 0)) {
        if (fiber->wait.queued_by_poll != fiber->scheduler->next_poll)
            return;
        list_remove(&fiber->in_line);
    }
    scheduler_enqueue(fiber);
}

static void on_timeout(struct timer *timer)
{
    decide(container_of(timer, struct fiber, wait.timeout), WAIT_TIMED_OUT);
}

void waitq_add(struct waitq *queue, struct fiber *self, struct waiter *waiter)
{
    waiter->fiber = self;
    waiter->next_in_wait = self->wait.waiters;
    self->wait.waiters = waiter;
    list_append(&queue->waiters, &waiter->in_queue);
}

struct waiter *waitq_wake_one(struct waitq *queue, enum wait_status status)
{
    if (waitq_is_empty(queue))
        return NULL;
    struct waiter *winner = container_of(queue->waiters.next, struct waiter, in_queue);
    winner->fiber->wait.winner = winner;
    decide(winner->fiber, status);
    return winner;
}

void waitq_wake_all(struct waitq *queue, enum wait_status status)
{
    while (!waitq_is_empty(queue))
        waitq_wake_one(queue, status);
}

void wait_create(struct wait *wait)
{
    *wait = (struct wait){.timeout.fire = on_timeout};
}

static ALWAYS_INLINE enum wait_status yield(struct fiber *self)
{
    self->wait.queued_by_poll = self->scheduler->next_poll;
    list_append(&self->scheduler->yielders, &self->in_line);
    scheduler_suspend(self);
    self->wait.queued_by_poll = 0;
    if (self->wait.kind == NULL)
        return self->wait.status;
    withdraw(self);
    return WAIT_TIMED_OUT;
}

static ALWAYS_INLINE enum wait_status suspend(struct fiber *self, const struct wait_kind *kind,
                                              nanos timeout)
{
    self->wait.kind = kind;
    if (timeout == 0)
        return yield(self);
    if (timeout != FOREVER)
        timer_start(&self->scheduler->timers, &self->wait.timeout, timeout);
    scheduler_suspend(self);
    return self->wait.status;
}

/* The wait of a fiber that is cancelled already. */
static OUT_OF_LINE enum wait_status refuse(struct fiber *self, const struct wait_kind *kind)
{
    static const struct wait_kind last_turn = {.name = "yield"};
    withdraw(self);
    if (fiber_cancellation(self) & CANCEL_DISMISSAL) {
        /* It swallowed the cancellation, and would keep the process from ending. */
        if (self->knows_dismissal)
            fiber_abandon(self);
        self->knows_dismissal = true;
    }
    if (kind->always_suspends && suspend(self, &last_turn, 0) == WAIT_INTERRUPTED)
        return WAIT_INTERRUPTED;
    return WAIT_CANCELLED;
}

enum wait_status wait_park(struct fiber *self, const struct wait_kind *kind, nanos timeout)
{
    if (unlikely(fiber_cancellation(self) & kind->ended_by))
        return refuse(self, kind);
    return suspend(self, kind, timeout);
}

enum wait_status wait_park_holding(struct fiber *self, const struct wait_kind *kind, nanos timeout)
{
    if (fiber_cancellation(self) & kind->ended_by)
        return refuse(self, kind);
    struct loop *loop = &self->scheduler->loop;
    loop->holds++;
    enum wait_status status = suspend(self, kind, timeout);
    loop->holds--;
    return status;
}

void wait_end(struct fiber *fiber, enum wait_status status)
{
    if (fiber->wait.kind != NULL)
        decide(fiber, status);
}

static bool is_ended_by(const struct fiber *fiber, unsigned causes)
{
    return fiber->wait.kind != NULL && (fiber->wait.kind->ended_by & causes);
}

void wait_wakeup(struct fiber *fiber)
{
    if (is_ended_by(fiber, WAIT_WAKEUP))
        wait_end(fiber, WAIT_DONE);
}

void wait_notice_cancellation(struct fiber *fiber)
{
    unsigned pending = fiber_cancellation(fiber);
    if (!is_ended_by(fiber, pending))
        return;
    if (pending & CANCEL_DISMISSAL)
        fiber->knows_dismissal = true;
    wait_end(fiber, WAIT_CANCELLED);
}

void wait_withdraw(struct fiber *fiber)
{
    withdraw(fiber);
}
