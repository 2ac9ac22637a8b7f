#include "io/file_output.h"

#include <stdlib.h>

#include "io/backlog.h"

/* Such a pause ends a run of small writes. */
#define PAUSE (50 * MILLISECOND)

enum { SHORT_RUN = 16, LARGE_WRITE = 64 * 1024 };

struct file_output {
    struct transport transport;
    struct backlog *backlog;
    /* Standard output and error must keep their order with `print`, which goes straight to the
     * descriptor. So their small writes do too. */
    bool is_standard;
    /* Small writes since the last pause, large write or failure. It stops counting past a few. */
    unsigned run;
    nanos written_at;
};

static struct file_output *output_of(struct transport *transport)
{
    return container_of(transport, struct file_output, transport);
}

static bool is_run_long(struct file_output *output, size_t size)
{
    nanos now = clock_coarse();
    if (size >= LARGE_WRITE || now - output->written_at > PAUSE)
        output->run = 0;
    output->written_at = now;
    output->run += output->run <= SHORT_RUN;
    return output->run > SHORT_RUN;
}

static enum backlog_manner awaited_manner(const struct transport *transport)
{
    return transport->is_impatient ? BACKLOG_IN_PLACE : BACKLOG_AT_ONCE;
}

static ssize_t write_file(struct transport *transport, const char *bytes, size_t size)
{
    struct file_output *output = output_of(transport);
    if (output->is_standard && size < LARGE_WRITE && backlog_is_empty(output->backlog))
        return transport->lower->methods->write(transport->lower, bytes, size);
    transport->must_flush =
        !is_run_long(output, size) || output->is_standard || transport->is_impatient;
    return backlog_add(output->backlog, bytes, size,
                       transport->must_flush ? awaited_manner(transport) : BACKLOG_GATHER);
}

static int flush_file(struct transport *transport)
{
    struct file_output *output = output_of(transport);
    int result = backlog_flush(output->backlog, awaited_manner(transport));
    /* The time that a slow disk takes is no pause of the writer's. */
    output->written_at = clock_coarse();
    return result;
}

static size_t take_back(struct transport *transport, size_t size)
{
    struct file_output *output = output_of(transport);
    output->run = 0;
    return backlog_take_back(output->backlog, size);
}

static void close_output(struct transport *transport)
{
    backlog_close(output_of(transport)->backlog);
    free(output_of(transport));
}

static const struct transport_methods methods = {
    .write = write_file,
    .flush = flush_file,
    .take_back = take_back,
    .close = close_output,
};

static void wake(void *context)
{
    struct transport *transport = context;
    transport->wake(transport);
}

int file_output_add(struct stream *stream, const char *name)
{
    const struct descriptor *descriptor = &stream->descriptor;
    struct file_output *output = malloc(sizeof(*output));
    if (output == NULL)
        return ENOMEM;
    *output = (struct file_output){
        .transport.methods = &methods,
        .backlog =
            backlog_new(descriptor->watch.loop, descriptor->fd, name, wake, &output->transport),
        .is_standard = descriptor->is_borrowed,
    };
    if (output->backlog == NULL) {
        int failure = errno;
        free(output);
        return failure;
    }
    stream_add_layer(stream, &output->transport);
    return 0;
}

bool file_output_is_behind(struct stream *stream)
{
    struct transport *transport = stream->transport;
    return transport->methods == &methods && !backlog_is_empty(output_of(transport)->backlog);
}
