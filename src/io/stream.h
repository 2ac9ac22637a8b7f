/* A transport with a read buffer. Any number of fibers may read and write it at once.
 * Invariant: bytes leave the buffer only when a read has all that it asked for, so a read that
 * fails consumes nothing. Writes never mix.
 * The functions that take a call are steps. */
#pragma once

#include "io/descriptor.h"
#include "io/reader_line.h"

struct stream {
    struct descriptor descriptor;
    struct buffer input;
    /* The transport's last read gave less than there was room for. */
    bool is_drained;
    /* The last read timed out, and nothing has come since. */
    bool is_short;
    /* The last read gave less than was asked for, as the input has ended. */
    bool has_met_end;
    bool is_input_stopped;
    bool is_writing;
    /* Bytes have gone out, so the peer may have acted on them whatever fails later. */
    bool has_written;
    /* How many writes have been cut short after some of their bytes. */
    unsigned torn_writes;
    /* May be NULL. Called once, before the buffer is first looked at. */
    void (*before_first_read)(struct stream *);
    struct waitq next_writers;
    struct reader_line readers;
    struct search_memo memo;
};

/* Zeroed, but for the first two. */
struct stream_write {
    const char *bytes;
    size_t size;
    /* Grows with what goes out, even if the write fails. */
    size_t written;
    enum { WRITE_NEW, WRITE_QUEUED, WRITE_HAS_TURN } stage;
    /* What follows the bytes: nothing; a handshake and a flush; or an fsync too. */
    enum { WRITE_ONLY, WRITE_AND_FLUSH, WRITE_AND_SYNC } goal;
    /* Its caller takes any count for a success. */
    bool is_partial_enough;
    /* The stream's count when it was queued. */
    unsigned torn_writes;
};

/* NULL if it has never been open, or has been collected. */
static inline struct transport *stream_transport(const struct stream *stream)
{
    return stream->descriptor.sender != NULL ? stream->descriptor.sender->top : NULL;
}

/* Sets up zeroed memory as a closed stream. descriptor_open opens it. */
void stream_create(struct stream *stream);

/* Puts `layer` on top of an open stream, which owns it from now on. */
void stream_add_layer(struct stream *stream, struct transport *layer);

/* Lets up to `size` written bytes stay in the open stream until no fiber can run. */
void stream_set_buffer(struct stream *stream, size_t size);

/* Whether it has written bytes that the system does not have yet. */
bool stream_is_behind(struct stream *stream);

/* Readies the descriptor for another process to read (EV_READ) or write it. Returns NULL, or why
 * it cannot be. */
const char *stream_share(struct stream *stream, int direction);

/* Wakes all waiters. Emptying `input` is left to the caller, and so is delivery_take_result. */
void stream_close(struct stream *stream);

/* descriptor_wait, in line with the other readers. The step must end with reader_line_leave. */
int stream_wait_to_read(struct stream *stream, struct io_call *call, const struct request *request,
                        int event);

/* Whether the buffer alone meets the request. Call it first, and once. */
bool stream_has(struct stream *stream, struct request *request);

/* Reads until the request is met or the input ends; the result is then the first `request->size`
 * bytes of `input`. EMSGSIZE if no delimiter came in time. */
int stream_fill(struct stream *stream, struct io_call *call, struct request *request);

/* ECANCELED, with no failed wait, if a write that it was queued behind was cut short. */
int stream_write(struct stream *stream, struct io_call *call, struct stream_write *write);

/* Whether a read of the open stream would get somewhere. If not, `*awaited` is the event for
 * descriptor_expect. May read ahead. */
bool stream_is_readable(struct stream *stream, bool cannot_wait, int *awaited);

/* Waits until a read (EV_READ) or a write (EV_WRITE) would get somewhere. */
int stream_await(struct stream *stream, struct io_call *call, int event);

/* shutdown(2), for EV_READ, EV_WRITE or both. On anything but a socket of our own, the input ends
 * after what is in the buffer, and the rest of its last line. On anything but a socket, ending the
 * output closes the stream. Returns 0 or an errno. */
int stream_shut_down(struct stream *stream, int directions);
