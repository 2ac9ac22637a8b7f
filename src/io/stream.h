/* A descriptor with a read buffer. Any number of fibers may read and write it at once.
 * Invariant: bytes leave the buffer only when a read has all that it asked for, so a read that
 * fails consumes nothing. Writes are not buffered, and never mix. */
#pragma once

#include "io/descriptor.h"
#include "io/request.h"

struct stream {
    struct descriptor descriptor;
    struct buffer input;
    /* The last system call emptied the system's buffer. */
    bool is_drained;
    /* The last read timed out, and nothing has come since. */
    bool is_short;
    bool is_input_stopped;
    bool is_writing;
    struct waitq next_writers;
    struct search_memo memo;
};

/* Sets up zeroed memory as a closed stream. descriptor_open opens it. */
void stream_create(struct stream *stream);

/* Wakes all waiters. Emptying `input` is left to the caller. */
void stream_close(struct stream *stream);

/* Whether the buffer alone meets the request. Call it first, and once. */
bool stream_has(struct stream *stream, struct request *request);

/* Reads until the request is met or the input ends; the result is then the first `request->size`
 * bytes of `input`. EMSGSIZE if no delimiter came in time. */
int stream_fill(struct stream *stream, struct io_call *call, struct request *request);

/* `*written` grows with what goes out, even if it fails. */
int stream_write(struct stream *stream, struct io_call *call, const char *bytes, size_t size,
                 size_t *written);

/* Waits until a read (EV_READ) or a write (EV_WRITE) would get somewhere. */
int stream_await(struct stream *stream, struct io_call *call, int event);

/* shutdown(2), for EV_READ, EV_WRITE or both. On anything but a socket of our own, the input ends
 * after what is in the buffer, and the rest of its last line. On anything but a socket, ending the
 * output closes the stream. */
int stream_shut_down(struct stream *stream, int directions);
