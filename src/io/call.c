#include "io/call.h"

#define LONG_TURN (5 * MILLISECOND)

int io_call_wait(struct io_call *call, struct waitq *queue)
{
    if (call->timeout != FOREVER) {
        nanos now = call->timeout == 0 ? 0 : clock_now();
        if (call->deadline == 0)
            call->deadline = now + call->timeout;
        call->timeout = call->deadline - now;
        if (call->timeout <= 0)
            return io_call_fail(call, WAIT_TIMED_OUT);
    }
    call->queue = queue;
    return IO_WAIT;
}

bool io_call_is_turn_long(const struct fiber *self)
{
    return clock_coarse() - self->scheduler->turn_started_at >= LONG_TURN;
}
