#include "io/call.h"

int io_call_wait(struct io_call *call, struct waitq *queue)
{
    if (call->timeout != FOREVER) {
        nanos now = call->timeout == 0 ? 0 : scheduler_now(call->self->scheduler);
        if (call->deadline == 0)
            call->deadline = now + call->timeout;
        call->timeout = call->deadline - now;
        if (call->timeout <= 0)
            return io_call_fail(call, WAIT_TIMED_OUT);
    }
    call->queue = queue;
    return IO_WAIT;
}
