#include "io/stream.h"

#include <errno.h>
#include <sys/socket.h>

/* Room for one system call: after a short one, and after one that got all it asked for. */
enum { SMALL_READ = 8 * 1024, LARGE_READ = 64 * 1024 };

void stream_create(struct stream *stream)
{
    stream->descriptor.fd = -1;
    stream->is_drained = true;
    waitq_create(&stream->next_writers);
}

void stream_close(struct stream *stream)
{
    descriptor_close(&stream->descriptor);
    waitq_wake_all(&stream->next_writers, WAIT_CLOSED);
}

static void wake_readers(struct stream *stream)
{
    waitq_wake_all(&stream->descriptor.watch.readers, WAIT_DONE);
}

bool stream_has(struct stream *stream, struct request *request)
{
    if (unlikely(stream->memo.searched > stream->input.taken))
        request_recall(request, &stream->memo);
    stream->is_short = false;
    return request_check(request, &stream->input) == REQUEST_MET;
}

/* One system call. Returns its count, or minus its errno. */
static ssize_t read_more(struct stream *stream)
{
    struct buffer *input = &stream->input;
    size_t room = stream->is_input_stopped ? 1 : stream->is_drained ? SMALL_READ : LARGE_READ;
    if (!buffer_reserve(input, room))
        return -ENOMEM;
    ssize_t count = descriptor_read(&stream->descriptor, input->memory + input->end, room);
    if (count <= 0) {
        count = count < 0 ? -errno : 0;
        buffer_take(input, 0);
        return count;
    }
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
    return stream->is_drained && call->timeout != 0 && descriptor->kind != DESCRIPTOR_POLLED &&
           fd_is_watched(&descriptor->watch, EV_READ) && fiber_cancellation(call->self) == 0;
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
    bool must_wait = is_better_to_wait(stream, call);
    /* After each step that may switch, another reader may have changed the buffer. */
    for (bool may_read = false;;) {
        enum request_state state = request_check(request, &stream->input);
        if (state != REQUEST_UNMET || has_ended(stream, request))
            return state == REQUEST_TOO_LONG ? EMSGSIZE : 0;
        if (!may_read) {
            int failure = must_wait ? descriptor_wait(descriptor, call, EV_READ)
                                    : descriptor_pace(descriptor, call);
            if (failure != 0)
                return failure;
            may_read = true;
            continue;
        }
        ssize_t count = read_more(stream);
        if (count <= 0 && count != -EAGAIN && count != -EINTR)
            return (int)-count;
        must_wait = count == -EAGAIN || is_better_to_wait(stream, call);
        may_read = false;
    }
}

int stream_fill(struct stream *stream, struct io_call *call, struct request *request)
{
    int failure = fill(stream, call, request);
    if (unlikely(failure != 0)) {
        request_remember(request, &stream->memo);
        stream->is_short = true;
    }
    return failure;
}

static int write_all(struct descriptor *descriptor, struct io_call *call, const char *bytes,
                     size_t size, size_t *written)
{
    int failure = 0;
    while (*written < size && failure == 0 && (failure = descriptor_pace(descriptor, call)) == 0) {
        ssize_t count = descriptor_write(descriptor, bytes + *written, size - *written);
        if (count >= 0)
            *written += (size_t)count;
        else if (errno != EINTR)
            failure = errno == EAGAIN ? descriptor_wait(descriptor, call, EV_WRITE) : errno;
    }
    return failure;
}

int stream_write(struct stream *stream, struct io_call *call, const char *bytes, size_t size,
                 size_t *written)
{
    if (unlikely(stream->is_writing)) {
        int failure = descriptor_wait_in(&stream->descriptor, call, &stream->next_writers);
        if (failure != 0)
            return failure;
    }
    stream->is_writing = true;
    int failure = write_all(&stream->descriptor, call, bytes, size, written);
    /* The turn goes straight to the next writer, so that a latecomer cannot take it. */
    stream->is_writing = waitq_wake_one(&stream->next_writers, WAIT_DONE) != NULL;
    return failure;
}

static bool has_news(const struct stream *stream)
{
    return stream->is_input_stopped || (buffer_size(&stream->input) > 0 && !stream->is_short);
}

int stream_await(struct stream *stream, struct io_call *call, int event)
{
    struct descriptor *descriptor = &stream->descriptor;
    int failure = descriptor_pace(descriptor, call);
    while (failure == 0 && !(event == EV_READ && has_news(stream)) &&
           fd_probe(descriptor->fd, event) == 0)
        failure = descriptor_wait(descriptor, call, event);
    return failure;
}

int stream_shut_down(struct stream *stream, int directions)
{
    const struct descriptor *descriptor = &stream->descriptor;
    bool is_socket = descriptor->kind == DESCRIPTOR_SOCKET;
    if (directions == EV_READ && (!is_socket || descriptor->is_borrowed)) {
        stream->is_input_stopped = true;
        wake_readers(stream);
    } else if (directions != 0 && is_socket) {
        int how = directions == EV_READ ? SHUT_RD : directions == EV_WRITE ? SHUT_WR : SHUT_RDWR;
        return shutdown(descriptor->fd, how) == 0 ? 0 : errno;
    } else if (directions != 0) {
        stream_close(stream);
    }
    return 0;
}
