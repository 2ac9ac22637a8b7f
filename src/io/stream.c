#include "io/stream.h"

#include <unistd.h>

#include "io/outbox.h"
#include "os/descriptors.h"

/* Room for one read: after a short one, and after one that got all it asked for. */
enum { SMALL_READ = 8 * 1024, LARGE_READ = 64 * 1024 };

void stream_create(struct stream *stream)
{
    descriptor_create(&stream->descriptor);
    stream->transport = &stream->descriptor.transport;
    stream->is_drained = true;
    waitq_create(&stream->next_writers);
    waitq_create(&stream->readers.rest);
}

static bool has_layers(const struct stream *stream)
{
    return stream->transport->lower != NULL;
}

static void wake_all(struct transport *transport)
{
    while (transport->lower != NULL)
        transport = transport->lower;
    struct descriptor *descriptor = container_of(transport, struct descriptor, transport);
    fd_watch_wake(&descriptor->watch, FD_BOTH_EVENTS, WAIT_DONE);
}

void stream_add_layer(struct stream *stream, struct transport *layer)
{
    ASSERT(stream->descriptor.fd >= 0);
    layer->lower = stream->transport;
    layer->wake = wake_all;
    stream->transport = layer;
    stream->is_drained = false;
    wake_all(layer);
}

bool stream_add_outbox(struct stream *stream)
{
    struct transport *outbox = outbox_new(&stream->descriptor);
    if (outbox == NULL)
        return false;
    stream_add_layer(stream, outbox);
    /* Such a layer has input of its own, which may be unread when its user is done. */
    stream->descriptor.lingers = !stream->descriptor.is_borrowed;
    stream->descriptor.lingers_unowned = true;
    return true;
}

const char *stream_share(struct stream *stream, int direction)
{
    struct descriptor *descriptor = &stream->descriptor;
    bool is_file = descriptor->kind == DESCRIPTOR_FILE;
    size_t ahead = direction == EV_READ ? buffer_size(&stream->input) : 0;
    if (has_layers(stream) && !is_file)
        return "it is encrypted or follows a file, and the child would bypass that";
    if (ahead > 0 && (!is_file || lseek(descriptor->fd, -(off_t)ahead, SEEK_CUR) < 0))
        return "it has input in its buffer, which the child would miss";
    buffer_take(&stream->input, ahead);
    /* Programs expect to block. The flag is shared, so a pipe's own calls must poll from now on. */
    if (!descriptor->is_borrowed)
        os_set_blocking(descriptor->fd, true);
    if (descriptor->kind == DESCRIPTOR_PIPE)
        descriptor->kind = DESCRIPTOR_POLLED;
    /* Lingering would shut the child's connection down, and throw its input away. */
    descriptor->lingers = false;
    return NULL;
}

void stream_close(struct stream *stream)
{
    for (struct transport *next = stream->transport; next != NULL;) {
        stream->transport = next;
        next = next->lower;
        stream->transport->methods->close(stream->transport);
    }
    waitq_wake_all(&stream->next_writers, WAIT_CLOSED);
    waitq_wake_all(&stream->readers.rest, WAIT_CLOSED);
}

int stream_wait_to_read(struct stream *stream, struct io_call *call, const struct request *request,
                        int event)
{
    int result = reader_line_join(&stream->readers, call, request, &stream->input);
    buffer_trim(&stream->input);
    return result != 0 ? result : descriptor_wait(&stream->descriptor, call, event);
}

/* Over a layer, the first reader may be waiting for either event. */
static void wake_readers(struct stream *stream)
{
    int events = has_layers(stream) ? FD_BOTH_EVENTS : EV_READ;
    fd_watch_wake(&stream->descriptor.watch, events, WAIT_DONE);
}

bool stream_has(struct stream *stream, struct request *request)
{
    if (unlikely(stream->memo.searched > stream->input.taken))
        request_recall(request, &stream->memo);
    stream->is_short = false;
    return request_check(request, &stream->input) == REQUEST_MET;
}

static void note_patience(struct stream *stream, const struct io_call *call)
{
    stream->transport->is_impatient = call->timeout == 0 || fiber_cancellation(call->self) != 0;
}

/* One read of the transport. Returns its count, or minus its errno. */
static ssize_t read_more(struct stream *stream)
{
    struct buffer *input = &stream->input;
    struct transport *transport = stream->transport;
    size_t room = stream->is_input_stopped ? 1 : stream->is_drained ? SMALL_READ : LARGE_READ;
    if (!buffer_reserve(input, room))
        return -ENOMEM;
    ssize_t count = transport->methods->read(transport, input->memory + input->end, room);
    if (count <= 0) {
        buffer_take(input, 0);
        return count;
    }
    ASSERT((size_t)count <= room);
    input->end += (size_t)count;
    stream->is_drained = (size_t)count < room;
    stream->is_short = false;
    /* The system will not tell the other readers of these bytes. */
    wake_readers(stream);
    return count;
}

/* Between a peer's requests a read would only give EAGAIN, while waiting is free. */
static bool is_better_to_wait(const struct stream *stream, const struct io_call *call)
{
    const struct descriptor *descriptor = &stream->descriptor;
    return stream->is_drained && !stream->transport->has_input && call->timeout != 0 &&
           descriptor->kind != DESCRIPTOR_POLLED && fd_is_watched(&descriptor->watch, EV_READ) &&
           fiber_cancellation(call->self) == 0;
}

/* A stopped input still gives the rest of a line that has begun, as far as that has arrived. It
 * comes a byte at a time, so that nothing of the next line is taken. */
static bool has_ended(const struct stream *stream, const struct request *request)
{
    return stream->is_input_stopped && (request->size == 0 || request->delimiter_count == 0 ||
                                        fd_probe(stream->descriptor.fd, EV_READ) == 0);
}

static int fill(struct stream *stream, struct io_call *call, struct request *request)
{
    struct descriptor *descriptor = &stream->descriptor;
    /* The wait that has just ended was for this very attempt. */
    for (bool was_woken = call->has_waited;; was_woken = false) {
        enum request_state state = request_check(request, &stream->input);
        if (state != REQUEST_UNMET || has_ended(stream, request))
            return state == REQUEST_TOO_LONG ? EMSGSIZE : 0;
        if (!was_woken && is_better_to_wait(stream, call))
            return stream_wait_to_read(stream, call, request, EV_READ);
        int result = was_woken ? 0 : descriptor_pace(descriptor, call);
        if (result != 0)
            return result;
        note_patience(stream, call);
        ssize_t count = read_more(stream);
        stream->transport->is_impatient = false;
        if (count == -EAGAIN)
            return stream_wait_to_read(stream, call, request, stream->transport->awaited);
        if (count <= 0)
            return (int)-count;
    }
}

int stream_fill(struct stream *stream, struct io_call *call, struct request *request)
{
    int result = descriptor_resume(&stream->descriptor, call);
    if (result == 0)
        result = fill(stream, call, request);
    if (unlikely(result > 0)) {
        request_remember(request, &stream->memo);
        stream->is_short = request_check(request, &stream->input) != REQUEST_MET;
    }
    return reader_line_leave(&stream->readers, call, result);
}

static int write_all(struct stream *stream, struct io_call *call, struct stream_write *write)
{
    struct transport *transport = stream->transport;
    ssize_t count = 0;
    note_patience(stream, call);
    while (write->written < write->size && count >= 0) {
        int result = descriptor_pace(&stream->descriptor, call);
        if (result != 0)
            return result;
        count = transport->methods->write(transport, write->bytes + write->written,
                                          write->size - write->written);
        write->written += count > 0 ? (size_t)count : 0;
    }
    if (count >= 0 && (transport->must_flush || write->flushes) && transport->methods->flush)
        count = transport->methods->flush(transport);
    if (count == -EAGAIN)
        return descriptor_wait(&stream->descriptor, call, transport->awaited);
    if (count < 0 && transport->methods->take_back != NULL)
        write->written -= transport->methods->take_back(transport, write->written);
    return count < 0 ? (int)-count : 0;
}

int stream_write(struct stream *stream, struct io_call *call, struct stream_write *write)
{
    if (write->stage == WRITE_NEW && unlikely(stream->is_writing)) {
        write->stage = WRITE_QUEUED;
        return io_call_wait(call, &stream->next_writers);
    }
    if (write->stage == WRITE_QUEUED && call->status != WAIT_DONE)
        return io_call_failure(call);
    write->stage = WRITE_HAS_TURN;
    int result = descriptor_resume(&stream->descriptor, call);
    if (result == 0)
        result = write_all(stream, call, write);
    stream->has_written |= write->written > 0;
    /* The turn goes straight to the next writer, so that a latecomer cannot take it. */
    stream->is_writing = result == IO_WAIT || waitq_wake_one(&stream->next_writers, WAIT_DONE);
    return result;
}

static bool has_news(const struct stream *stream)
{
    return stream->is_input_stopped || (buffer_size(&stream->input) > 0 && !stream->is_short);
}

bool stream_is_readable(struct stream *stream, int *awaited)
{
    *awaited = EV_READ;
    if (has_news(stream))
        return true;
    if (!has_layers(stream))
        return fd_probe(stream->descriptor.fd, EV_READ) != 0;
    /* What makes the descriptor readable may be the layer's own business, so only a read tells. */
    bool is_readable = read_more(stream) != -EAGAIN;
    *awaited = stream->transport->awaited;
    return is_readable;
}

int stream_await(struct stream *stream, struct io_call *call, int event)
{
    struct descriptor *descriptor = &stream->descriptor;
    int result = descriptor_begin(descriptor, call);
    int awaited;
    note_patience(stream, call);
    if (result == 0 && event == EV_READ && !stream_is_readable(stream, &awaited))
        result = stream_wait_to_read(stream, call, NULL, awaited);
    else if (result == 0 && event == EV_WRITE && fd_probe(descriptor->fd, event) == 0)
        result = descriptor_wait(descriptor, call, event);
    stream->transport->is_impatient = false;
    return reader_line_leave(&stream->readers, call, result);
}

int stream_shut_down(struct stream *stream, int directions)
{
    const struct descriptor *descriptor = &stream->descriptor;
    bool is_socket = descriptor->kind == DESCRIPTOR_SOCKET;
    if (directions == EV_READ && (!is_socket || descriptor->is_borrowed)) {
        stream->is_input_stopped = true;
        wake_readers(stream);
    } else if (directions != 0 && is_socket) {
        return -stream->transport->methods->shut_down(stream->transport, directions);
    } else if (directions != 0) {
        stream_close(stream);
    }
    return 0;
}
