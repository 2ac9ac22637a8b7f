#include "io/reader_line.h"

static uint64_t hash_of(const struct request *request)
{
    return request ? request_hash_delimiters(request) + request->most * 4 + request->kind : 0;
}

/* Bytes that are too few for the first reader may do for one who asks for something else. */
static void show_to_rest(struct reader_line *line, const struct request *request,
                         const struct buffer *input)
{
    uint64_t state = 2 * input->taken + buffer_size(input);
    if (state != line->shown && (line->is_mixed || line->wanted != hash_of(request))) {
        line->shown = state;
        waitq_wake_all(&line->rest, WAIT_DONE);
    }
}

int reader_line_join(struct reader_line *line, struct io_call *call, const struct request *request,
                     const struct buffer *input)
{
    if (call->timeout == 0)
        return io_call_fail(call, WAIT_TIMED_OUT);
    if (likely(line->first == NULL || line->first == call->self)) {
        line->first = call->self;
        if (unlikely(!waitq_is_empty(&line->rest)) && buffer_size(input) > 0)
            show_to_rest(line, request, input);
        return 0;
    }
    uint64_t wanted = hash_of(request);
    line->is_mixed = !waitq_is_empty(&line->rest) && (line->is_mixed || line->wanted != wanted);
    line->wanted = wanted;
    return io_call_wait(call, &line->rest);
}
