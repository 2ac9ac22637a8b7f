#include "io/call.h"

#define OVERTIME (25 * MILLISECOND)

enum { OVERTIME_CALLS = 16 };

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

/* A turn may be long for other reasons, such as loading modules or a busy machine. So that the
 * order of a short exchange does not hang on that, a few calls are let through. */
static OUT_OF_LINE bool is_overtime_used_up(const struct fiber *self)
{
    struct overtime *overtime = &self->scheduler->loop.overtime;
    uint64_t turn = self->id << 32 ^ self->switches;
    if (overtime->turn != turn)
        *overtime = (struct overtime){.turn = turn, .started_at = clock_coarse()};
    return ++overtime->calls > OVERTIME_CALLS || clock_coarse() - overtime->started_at > OVERTIME;
}

bool io_call_is_turn_long(const struct fiber *self)
{
    return unlikely(scheduler_turn_is_long(self->scheduler)) && is_overtime_used_up(self);
}
