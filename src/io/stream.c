#include "io/stream.h"

#include <unistd.h>

#include "os/descriptors.h"

/* Room for one read: after a short one, and after one that got all it asked for. */
enum { SMALL_READ = 8 * 1024, LARGE_READ = 64 * 1024 };

void stream_create(struct stream *stream)
{
    stream->descriptor.fd = -1;
    stream->is_drained = true;
    waitq_create(&stream->next_writers);
    waitq_create(&stream->readers.rest);
}

static bool has_layers(const struct stream *stream)
{
    return stream_transport(stream)->lower != NULL;
}

static void wake_all(struct transport *transport)
{
    while (transport->lower != NULL)
        transport = transport->lower;
    struct fd_watch *watch = container_of(transport, struct sender, transport)->stream_watch;
    fd_watch_wake(watch, FD_BOTH_EVENTS, WAIT_DONE);
}

void stream_add_layer(struct stream *stream, struct transport *layer)
{
    ASSERT(stream->descriptor.fd >= 0);
    struct sender *sender = stream->descriptor.sender;
    sender_lock(sender);
    layer->lower = sender->top;
    layer->wake = wake_all;
    sender->top = layer;
    sender_unlock(sender);
    stream->is_drained = false;
    wake_all(layer);
}

void stream_set_buffer(struct stream *stream, size_t size)
{
    sender_lock(stream->descriptor.sender);
    stream->descriptor.sender->buffer_limit = size;
    sender_unlock(stream->descriptor.sender);
}

bool stream_is_behind(struct stream *stream)
{
    const struct sender *sender = stream->descriptor.sender;
    return stream->descriptor.fd >= 0 &&
           (sender_has_job(sender) || sender_count_unsent(sender) > 0);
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
    if (!descriptor->is_foreign)
        os_set_blocking(descriptor->fd, true);
    if (descriptor->kind == DESCRIPTOR_PIPE)
        descriptor->kind = descriptor->sender->kind = DESCRIPTOR_POLLED;
    descriptor->sender->is_shared = true;
    return NULL;
}

void stream_close(struct stream *stream)
{
    descriptor_close(&stream->descriptor);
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

static void note_reading(struct stream *stream)
{
    if (unlikely(stream->before_first_read != NULL)) {
        stream->before_first_read(stream);
        stream->before_first_read = NULL;
    }
}

bool stream_has(struct stream *stream, struct request *request)
{
    note_reading(stream);
    if (unlikely(stream->memo.searched > stream->input.taken))
        request_recall(request, &stream->memo);
    stream->is_short = stream->has_met_end = false;
    return request_check(request, &stream->input) == REQUEST_MET;
}

static bool is_impatient(const struct io_call *call)
{
    return call->timeout == 0 || fiber_cancellation(call->self) != 0;
}

/* One read of the transport. Returns its count, or minus its errno. */
static ssize_t read_more(struct stream *stream, bool cannot_wait)
{
    struct buffer *input = &stream->input;
    struct sender *sender = stream->descriptor.sender;
    size_t room = stream->is_input_stopped ? 1 : stream->is_drained ? SMALL_READ : LARGE_READ;
    if (!buffer_reserve(input, room))
        return -ENOMEM;
    /* A layer may write while it reads. */
    sender_lock(sender);
    sender->top->is_impatient = cannot_wait;
    ssize_t count = sender->top->methods->read(sender->top, input->memory + input->end, room);
    if (count > 0 && sender->belief == BELIEF_WRITTEN)
        sender->belief = BELIEF_ANSWERED;
    sender_unlock(sender);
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
    return stream->is_drained && !stream_transport(stream)->has_input && call->timeout != 0 &&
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

/* The user knows now that the peer may not have acted on what was written. */
static void cast_doubt(struct stream *stream)
{
    struct sender *sender = stream->descriptor.sender;
    sender_lock(sender);
    if (sender->belief != BELIEF_FAILED)
        sender->belief = BELIEF_IN_DOUBT;
    sender_unlock(sender);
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
        ssize_t count = read_more(stream, is_impatient(call));
        if (count == -EAGAIN)
            return stream_wait_to_read(stream, call, request, stream_transport(stream)->awaited);
        if (count <= 0) {
            stream->has_met_end = count == 0;
            cast_doubt(stream);
            return (int)-count;
        }
    }
}

int stream_fill(struct stream *stream, struct io_call *call, struct request *request)
{
    int result = descriptor_resume(&stream->descriptor, call);
    if (result == 0)
        result = fill(stream, call, request);
    if (unlikely(result > 0)) {
        if (call->has_waited && stream->descriptor.fd >= 0 &&
            (result == ETIMEDOUT || cancel_time_left(call->self) == 0))
            cast_doubt(stream);
        request_remember(request, &stream->memo);
        stream->is_short = request_check(request, &stream->input) != REQUEST_MET;
    }
    return reader_line_leave(&stream->readers, call, result);
}

/* Each of the next three is a step, and runs under the sender's lock. */
static int write_bytes(struct stream *stream, struct io_call *call, struct stream_write *write)
{
    struct sender *sender = stream->descriptor.sender;
    struct transport *top = sender->top;
    while (write->written < write->size) {
        size_t size = write->size - write->written;
        int result = descriptor_pace(&stream->descriptor, call);
        if (result != 0)
            return result;
        ssize_t count = sender_make_room(sender, size);
        const struct transport *refuser = count == 0 ? top : &sender->transport;
        if (count == 0)
            count = top->methods->write(top, write->bytes + write->written, size);
        if (count == -EAGAIN)
            return descriptor_wait(&stream->descriptor, call, refuser->awaited);
        if (count < 0)
            return (int)-count;
        write->written += (size_t)count;
        sender->trailer = 0;
    }
    return 0;
}

static int conclude_write(struct stream *stream, struct io_call *call, struct stream_write *write)
{
    struct sender *sender = stream->descriptor.sender;
    struct transport *top = sender->top;
    bool flushes = write->goal != WRITE_ONLY;
    int result = flushes && top->methods->establish != NULL ? top->methods->establish(top) : 0;
    if (result != 0)
        return result == -EAGAIN ? descriptor_wait(&stream->descriptor, call, top->awaited)
                                 : -result;
    /* A peer may have sent all its data, and left before the end of our handshake. So a failure to
     * send a layer's own bytes is left for a later call to find. */
    if (!flushes)
        result = sender_make_room(sender, 0);
    else if (!has_layers(stream) || sender_has_job(sender) ||
             sender_count_unsent(sender) > sender->trailer)
        result = sender_flush(sender);
    if (result == 0 && write->goal == WRITE_AND_SYNC && sender->kind != DESCRIPTOR_SOCKET) {
        write->goal = WRITE_AND_FLUSH;
        sender->must_sync = true;
        result = sender_flush(sender);
    }
    return result == -EAGAIN ? descriptor_wait(&stream->descriptor, call, sender->transport.awaited)
                             : -result;
}

static int write_all(struct stream *stream, struct io_call *call, struct stream_write *write)
{
    struct sender *sender = stream->descriptor.sender;
    int result = io_call_failure(call);
    sender->transport.is_impatient = is_impatient(call);
    if (result == 0)
        result = write_bytes(stream, call, write);
    if (result == 0)
        result = conclude_write(stream, call, write);
    bool is_refused = result > 0 && call->status == WAIT_DONE;
    if (is_refused && !has_layers(stream))
        write->written -= sender_take_back(sender, write->written);
    /* Giving up on a file or a pipe says nothing of the bytes that it has taken. */
    if (is_refused ||
        (result > 0 && sender->kind == DESCRIPTOR_SOCKET && !write->is_partial_enough))
        sender->belief = BELIEF_FAILED;
    else if (write->written > 0)
        sender->belief = BELIEF_WRITTEN;
    return result;
}

int stream_write(struct stream *stream, struct io_call *call, struct stream_write *write)
{
    struct descriptor *descriptor = &stream->descriptor;
    if (write->stage == WRITE_NEW && unlikely(stream->is_writing)) {
        write->stage = WRITE_QUEUED;
        write->torn_writes = stream->torn_writes;
        return io_call_wait(call, &stream->next_writers);
    }
    if (write->stage == WRITE_QUEUED && call->status != WAIT_DONE)
        return io_call_failure(call);
    /* Its bytes would land in the middle of another's message. */
    bool is_barred = write->stage == WRITE_QUEUED && write->size > 0 &&
                     write->torn_writes != stream->torn_writes;
    write->stage = WRITE_HAS_TURN;
    int result = descriptor_resume(descriptor, call);
    if (unlikely(is_barred) && result == 0) {
        result = ECANCELED;
    } else if (likely(descriptor->watch.loop != NULL)) {
        if (unlikely(!stream->has_written))
            delivery_note_peer(descriptor->sender);
        sender_lock(descriptor->sender);
        result = write_all(stream, call, write);
        sender_unlock(descriptor->sender);
    }
    stream->has_written |= write->written > 0;
    stream->torn_writes += result > 0 && write->written > 0 && write->written < write->size;
    /* The turn goes straight to the next writer, so that a latecomer cannot take it. */
    stream->is_writing = result == IO_WAIT || waitq_wake_one(&stream->next_writers, WAIT_DONE);
    return result;
}

static bool has_news(const struct stream *stream)
{
    return stream->is_input_stopped || (buffer_size(&stream->input) > 0 && !stream->is_short);
}

bool stream_is_readable(struct stream *stream, bool cannot_wait, int *awaited)
{
    note_reading(stream);
    *awaited = EV_READ;
    if (has_news(stream))
        return true;
    if (!has_layers(stream))
        return fd_probe(stream->descriptor.fd, EV_READ) != 0;
    /* What makes the descriptor readable may be the layer's own business, so only a read tells. */
    bool is_readable = read_more(stream, cannot_wait) != -EAGAIN;
    *awaited = stream_transport(stream)->awaited;
    return is_readable;
}

int stream_await(struct stream *stream, struct io_call *call, int event)
{
    struct descriptor *descriptor = &stream->descriptor;
    int result = descriptor_begin(descriptor, call);
    int awaited;
    if (result == 0 && event == EV_READ &&
        !stream_is_readable(stream, is_impatient(call), &awaited))
        result = stream_wait_to_read(stream, call, NULL, awaited);
    else if (result == 0 && event == EV_WRITE && fd_probe(descriptor->fd, event) == 0)
        result = descriptor_wait(descriptor, call, event);
    return reader_line_leave(&stream->readers, call, result);
}

int stream_shut_down(struct stream *stream, int directions)
{
    const struct descriptor *descriptor = &stream->descriptor;
    bool is_socket = descriptor->kind == DESCRIPTOR_SOCKET;
    if (directions == EV_READ && (!is_socket || descriptor->is_foreign)) {
        stream->is_input_stopped = true;
        wake_readers(stream);
    } else if (directions != 0 && is_socket) {
        struct sender *sender = descriptor->sender;
        sender_lock(sender);
        int result = sender->top->methods->shut_down(sender->top, directions);
        sender_unlock(sender);
        return -result;
    } else if (directions != 0) {
        stream_close(stream);
        int result = delivery_take_result(descriptor->sender);
        return result != EINPROGRESS ? result : 0;
    }
    return 0;
}
