#include "core/wait.h"

#include "core/scheduler.h"

static OUT_OF_LINE void revoke_remote(struct fiber_wait *wait)
{
    struct remote_wait *remote = wait->remote;
    wait->remote = NULL;
    wait->status = remote->revoke(remote, wait->status);
}

static ALWAYS_INLINE void withdraw(struct fiber *fiber)
{
    struct fiber_wait *wait = &fiber->wait;
    for (struct waiter *waiter = wait->waiters; waiter != NULL; waiter = waiter->next_in_wait)
        list_remove(&waiter->in_queue);
    if (unlikely(wait->remote != NULL))
        revoke_remote(wait);
    wait->waiters = NULL;
    wait->kind = NULL;
    wait->reason = NULL;
    if (wait->is_outside) {
        wait->is_outside = false;
        fiber->scheduler->outside_waits--;
    }
    timer_stop(&fiber->scheduler->timers, &wait->timeout);
}

static ALWAYS_INLINE void decide(struct fiber *fiber, enum wait_status status)
{
    ASSERT(fiber->wait.kind != NULL);
    fiber->wait.status = status;
    withdraw(fiber);
    if (unlikely(fiber->wait.queued_by_poll != 0)) {
        if (fiber->wait.queued_by_poll != fiber->scheduler->next_poll)
            return;
        list_remove(&fiber->in_line);
        fiber->scheduler->ready_count--;
    }
    scheduler_enqueue(fiber);
}

static void on_timeout(struct timer *timer)
{
    decide(container_of(timer, struct fiber, wait.timeout), WAIT_TIMED_OUT);
}

void waitq_add(struct waitq *queue, struct fiber *self, struct waiter *waiter)
{
    ASSERT(self == self->scheduler->current && self->wait.kind == NULL);
    waiter->fiber = self;
    waiter->next_in_wait = self->wait.waiters;
    self->wait.waiters = waiter;
    list_append(&queue->waiters, &waiter->in_queue);
}

struct waiter *waitq_wake_one(struct waitq *queue, enum wait_status status)
{
    while (!waitq_is_empty(queue)) {
        struct waiter *winner = container_of(queue->waiters.next, struct waiter, in_queue);
        struct fiber *fiber = winner->fiber;
        fiber->wait.winner = winner;
        decide(fiber, status);
        if (likely(fiber->wait.winner == winner))
            return winner;
    }
    return NULL;
}

void waitq_wake_all(struct waitq *queue, enum wait_status status)
{
    while (!waitq_is_empty(queue))
        waitq_wake_one(queue, status);
}

void wait_create(struct fiber_wait *wait)
{
    *wait = (struct fiber_wait){.timeout.fire = on_timeout};
}

void wait_expect_outside(struct fiber *self)
{
    self->scheduler->outside_waits += !self->wait.is_outside;
    self->wait.is_outside = true;
}

static ALWAYS_INLINE void arm(struct fiber *self, const struct wait_kind *kind, nanos timeout)
{
    struct scheduler *scheduler = self->scheduler;
    self->wait.kind = kind;
    if (timeout == 0) {
        self->wait.queued_by_poll = scheduler->next_poll;
        list_append(&scheduler->yielders, &self->in_line);
        scheduler->ready_count++;
    } else if (timeout != FOREVER) {
        timer_start(&scheduler->timers, &self->wait.timeout, timeout);
    }
}

/* The wait of a cancelled fiber that lets the others run before it fails. */
static const struct wait_kind last_turn = {.name = "yield"};

/* The wait of a fiber that is cancelled already. */
static OUT_OF_LINE bool refuse(struct fiber *self, const struct wait_kind *kind)
{
    withdraw(self);
    if (!self->is_abandoned && (fiber_cancellation(self) & CANCEL_DISMISSAL)) {
        /* It swallowed the cancellation, and would keep the process from ending. */
        if (self->knows_dismissal)
            wait_abandon(self, kind);
        self->knows_dismissal = true;
    }
    self->wait.status = WAIT_CANCELLED;
    if (!kind->always_suspends || self->is_abandoned)
        return false;
    arm(self, &last_turn, 0);
    return true;
}

bool wait_begin(struct fiber *self, const struct wait_kind *kind, nanos timeout)
{
    ASSERT(self == self->scheduler->current && self->wait.kind == NULL);
    if (unlikely((fiber_cancellation(self) & kind->ended_by) | self->is_abandoned))
        return refuse(self, kind);
    if (unlikely(self->wait.remote != NULL) && !self->wait.remote->publish(self->wait.remote)) {
        wait_withdraw(self);
        return false;
    }
    arm(self, kind, timeout);
    return true;
}

enum wait_status wait_conclude(struct fiber *self)
{
    struct fiber_wait *wait = &self->wait;
    if (wait->queued_by_poll == 0) {
        ASSERT(wait->kind == NULL && wait->waiters == NULL);
        return wait->status;
    }
    wait->queued_by_poll = 0;
    if (wait->kind != NULL) {
        wait->status = wait->kind == &last_turn ? WAIT_CANCELLED : WAIT_TIMED_OUT;
        withdraw(self);
    }
    return wait->status;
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
    wait_end(fiber, WAIT_CANCELLED);
    /* Another thread may have won the wait first. */
    if ((pending & CANCEL_DISMISSAL) && fiber->wait.status == WAIT_CANCELLED)
        fiber->knows_dismissal = true;
}

void wait_abandon(struct fiber *fiber, const struct wait_kind *kind)
{
    ASSERT(!fiber->is_abandoned && fiber != fiber->scheduler->main);
    fiber->is_abandoned = true;
    wait_end(fiber, WAIT_CANCELLED);
    fiber->scheduler->host->on_abandoned(fiber, kind);
}

void wait_withdraw(struct fiber *fiber)
{
    withdraw(fiber);
}
