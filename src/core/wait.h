/* The one way to wait.
 *
 * A fiber adds any number of waiters to queues and then parks, with or without a timeout.
 * Invariant: a waiter is queued only while its wait is undecided. Whatever decides the wait (a
 * peer, the timeout, a cancellation) unlinks all of its waiters and stops its timer on the spot.
 * So an operation happens or is cancelled, never both. */
#pragma once

#include "base/list.h"
#include "core/cancel.h"
#include "core/timer.h"

struct fiber;

enum wait_status {
    WAIT_DONE,
    /* What it waited on was closed. */
    WAIT_CLOSED,
    WAIT_TIMED_OUT,
    /* For the layer above: a call has yet to wait. */
    WAIT_NOT_BEGUN,
    /* From here on, the wait has failed and the caller raises. */
    WAIT_CANCELLED,
    /* Main fiber only: nothing can wake anyone. */
    WAIT_DEADLOCK,
    /* Main fiber only: see the scheduler's `is_interrupted`. */
    WAIT_INTERRUPTED,
    /* The fiber would have kept its stack, and no other is to be had. */
    WAIT_NO_STACK,
    /* The poller has lost the outside world, as in the child of a fork. */
    WAIT_CUT_OFF,
};

/* Joins the `enum cancel_cause` bits in `wait_kind.ended_by`. */
enum { WAIT_WAKEUP = CANCEL_ANY + 1 };

/* Constant: one for each call that waits. */
struct wait_kind {
    /* For reports: "channel:get". */
    const char *name;
    /* What ends the wait besides its waiters and its timeout. */
    unsigned ended_by;
    /* Whether a fiber that is cancelled already still lets others run first. */
    bool always_suspends;
};

/* One way for a wait to end. It must stay where it is until the wait is decided. */
struct waiter {
    struct list in_queue;
    struct waiter *next_in_wait;
    struct fiber *fiber;
    /* For the waker: which of the fiber's messages a writer offers. */
    int offer;
};

/* Alternatives of a wait that other threads can make happen. Such a thread cannot decide the wait,
 * but only win it: whatever comes to decide it next then gets that winner, in place of its own. */
struct remote_wait {
    /* Opens them to those threads. Returns false if one has won already. */
    bool (*publish)(struct remote_wait *);
    /* Closes them. If one has won, sets the wait's `winner` and returns its status, else `status`.
     */
    enum wait_status (*revoke)(struct remote_wait *, enum wait_status status);
};

struct fiber_wait {
    /* NULL unless the fiber is parked and undecided. */
    const struct wait_kind *kind;
    struct waiter *waiters;
    /* Set before the wait, if it has any, and cleared by its end. */
    struct remote_wait *remote;
    /* The waiter that decided it; meaningful for WAIT_DONE and WAIT_CLOSED. */
    struct waiter *winner;
    enum wait_status status;
    /* See wait_expect_outside. */
    bool is_outside;
    /* For timeout 0, the poll that queues the fiber; else 0. Such a wait needs no timer: it times
     * out if it is still undecided when the fiber's turn comes. */
    uint64_t queued_by_poll;
    struct timer timeout;
    /* Most waits have one waiter, and can use this. */
    struct waiter own_waiter;
    /* For reports, in place of the kind's name. Set before the wait, and cleared by its end. */
    const char *reason;
};

/* FIFO of waiters. */
struct waitq {
    struct list waiters;
};

static inline void waitq_create(struct waitq *queue)
{
    list_create(&queue->waiters);
}

static inline bool waitq_is_empty(const struct waitq *queue)
{
    return list_is_empty(&queue->waiters);
}

/* For reports. NULL unless the fiber is parked. */
static inline const char *wait_name(const struct fiber_wait *wait)
{
    return wait->reason != NULL || wait->kind == NULL ? wait->reason : wait->kind->name;
}

static inline bool wait_has_failed(enum wait_status status)
{
    return status >= WAIT_CANCELLED;
}

/* Whether a call should attempt its operation: first of all, and once more after a wait that no
 * peer has ended, now that its turn has come. */
static inline bool wait_may_attempt(enum wait_status status)
{
    return status == WAIT_NOT_BEGUN || status == WAIT_TIMED_OUT || status == WAIT_CANCELLED;
}

/* Adds one alternative to the coming wait of `self`. Nothing may raise before it begins. */
void waitq_add(struct waitq *queue, struct fiber *self, struct waiter *waiter);

/* Decides the oldest wait and returns its winner, or NULL if there is none. Waits that another
 * thread has won are passed over, so it may be NULL for a queue that was not empty.
 * Never switches, so the caller can still hand the winner a value. */
struct waiter *waitq_wake_one(struct waitq *queue, enum wait_status status);

void waitq_wake_all(struct waitq *queue, enum wait_status status);

void wait_create(struct fiber_wait *wait);

/* For a coming wait that the outside world will end, so that it is not taken for a deadlock. */
void wait_expect_outside(struct fiber *self);

/* The two halves of a wait. wait_begin returns whether the fiber must now suspend, with or without
 * its stack; wait_conclude follows on its next turn, or else at once. Timeout 0 lets the ready
 * fibers run. */
bool wait_begin(struct fiber *self, const struct wait_kind *kind, nanos timeout);
enum wait_status wait_conclude(struct fiber *self);

/* Decides the wait of a parked fiber and queues it. Does nothing to any other fiber. */
void wait_end(struct fiber *fiber, enum wait_status status);

/* fiber.wakeup: ends the wait with WAIT_DONE if its kind allows. */
void wait_wakeup(struct fiber *fiber);

/* Ends the wait with WAIT_CANCELLED if its kind yields to a cancellation that is pending. */
void wait_notice_cancellation(struct fiber *fiber);

/* Gives up on a fiber that is parked, or is about to wait in `kind`. Its waits fail from now on. */
void wait_abandon(struct fiber *fiber, const struct wait_kind *kind);

/* Takes the fiber off all queues without deciding anything. */
void wait_withdraw(struct fiber *fiber);
