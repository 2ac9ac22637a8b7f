/* One call of I/O, which may wait many times under one timeout.
 *
 * A call is a step that is run again and again. A step never waits: it returns 0, an errno, or
 * IO_WAIT having said in the call what to wait for. So all that must outlast a wait is in the
 * call, or beside it, and a waiting fiber needs no C stack. After IO_WAIT the step is always run
 * again, even if the wait failed, so that it can give back what it holds. */
#pragma once

#include <errno.h>

#include "loop/loop.h"

enum { IO_WAIT = -1 };

struct io_call {
    struct fiber *self;
    /* What was left of it when the last wait began. */
    nanos timeout;
    /* 0 until the first wait, since most calls never need the clock. */
    nanos deadline;
    /* After IO_WAIT: where to wait, or NULL to let the ready fibers run. */
    struct waitq *queue;
    /* Whoever waits sets `status` and `has_waited`. A turn that others have had is WAIT_DONE. */
    enum wait_status status;
    uint8_t attempts;
    bool has_waited;
};

/* 0, or the errno of a call whose last wait has failed. */
static inline int io_call_failure(const struct io_call *call)
{
    return likely(call->status == WAIT_DONE) ? 0
           : call->status == WAIT_TIMED_OUT  ? ETIMEDOUT
                                             : ECANCELED;
}

/* Ends the call as a wait with that status would. Returns its errno. */
static inline int io_call_fail(struct io_call *call, enum wait_status status)
{
    call->status = status;
    return io_call_failure(call);
}

/* Returns IO_WAIT, or ETIMEDOUT if no time is left. */
int io_call_wait(struct io_call *call, struct waitq *queue);
