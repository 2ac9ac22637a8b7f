/* The fibers that wait to read one stream or descriptor. Only the first waits for an event, and
 * hands its place to the next when its call ends. So an arrival wakes those that it serves and one
 * more, however many wait. */
#pragma once

#include "io/call.h"
#include "io/request.h"

struct reader_line {
    struct fiber *first;
    struct waitq rest;
    /* A hash of what all of the rest ask for, unless they differ. */
    uint64_t wanted;
    bool is_mixed;
    /* The state of the buffer that the rest have last been shown. */
    uint64_t shown;
};

/* For a call that must wait: returns 0 if it is first in line, and else what io_call_wait does.
 * `request` is NULL for a call that takes whatever comes. */
int reader_line_join(struct reader_line *line, struct io_call *call, const struct request *request,
                     const struct buffer *input);

/* Ends each step that may have joined. Returns `result`. */
static inline int reader_line_leave(struct reader_line *line, const struct io_call *call,
                                    int result)
{
    if (result != IO_WAIT && call->has_waited && line->first == call->self) {
        const struct waiter *next =
            waitq_is_empty(&line->rest) ? NULL : waitq_wake_one(&line->rest, WAIT_DONE);
        line->first = next != NULL ? next->fiber : NULL;
    }
    return result;
}
