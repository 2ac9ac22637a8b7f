/* An open descriptor: the lowest transport, and the waiting that a call does on it. */
#pragma once

#include "core/fd.h"
#include "io/linger.h"
#include "io/transport.h"

/* How to read and write it without blocking the thread. */
enum descriptor_kind {
    /* Each call says that it must not block. */
    DESCRIPTOR_SOCKET,
    /* It has O_NONBLOCK, and nobody else uses it. */
    DESCRIPTOR_PIPE,
    /* A terminal or a pipe whose flags other processes share. Each call follows a poll. */
    DESCRIPTOR_POLLED,
    /* Always ready. */
    DESCRIPTOR_FILE,
};

struct descriptor {
    struct transport transport;
    /* -1 once closed. */
    int fd;
    enum descriptor_kind kind;
    /* If so, closing leaves `fd` open. */
    bool is_borrowed;
    /* If so, closing goes by linger_close. */
    bool lingers;
    /* If so, input may come that nobody has asked for, so lingering outlives the stream. */
    bool lingers_unowned;
    /* Calls that a cancelled fiber has been let make in a turn that is too long. */
    uint8_t grace_used;
    struct fd_watch watch;
    struct lingering *lingering;
    /* What a layer had yet to send when it was closed. Lingering sends it. */
    struct buffer last_output;
};

/* Sets up zeroed memory as a closed descriptor. */
void descriptor_create(struct descriptor *descriptor);

/* The kind of a descriptor that came from elsewhere. */
enum descriptor_kind descriptor_classify(int fd);

/* Returns 0, or an errno having closed an `fd` that is not borrowed. */
int descriptor_open(struct descriptor *descriptor, struct loop *loop, int fd,
                    enum descriptor_kind kind, bool is_borrowed);

/* Wakes the waiters. */
void descriptor_close(struct descriptor *descriptor);

/* The queue that wakes when `event` (EV_READ or EV_WRITE) may be possible; for 0, at fd_watch_wake.
 * A wait in it must hold the loop. */
struct waitq *descriptor_expect(struct descriptor *descriptor, int event);

/* The next four are parts of a step, and return what one does.
 * Each step begins with this: it fails if the last wait did, or the descriptor has closed since. */
int descriptor_resume(struct descriptor *descriptor, struct io_call *call);

/* Waits in that queue. */
int descriptor_wait(struct descriptor *descriptor, struct io_call *call, int event);

/* Comes before each attempt. When the fiber's turn is long it lets others run, so that a peer who
 * is always ready cannot starve them, or outlast the timeout. */
int descriptor_pace(struct descriptor *descriptor, struct io_call *call);

/* descriptor_resume and descriptor_pace, for a step that makes one attempt. */
static inline int descriptor_begin(struct descriptor *descriptor, struct io_call *call)
{
    int result = descriptor_resume(descriptor, call);
    return result != 0 || call->has_waited ? result : descriptor_pace(descriptor, call);
}

/* If set, any thread calls it when a write finds that nobody reads standard output any more. */
extern void (*descriptor_on_closed_output)(void);

/* Writes what the C library has buffered for standard output, and raises no SIGPIPE. */
void descriptor_flush_stdio(void);
