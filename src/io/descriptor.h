/* An open descriptor, and the waiting that one call does on it. */
#pragma once

#include <sys/types.h>

#include "core/fd.h"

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
    /* -1 once closed. */
    int fd;
    enum descriptor_kind kind;
    /* If so, closing leaves `fd` open. */
    bool is_borrowed;
    /* System calls that one fiber has made on it in one turn, and which turn that is. */
    unsigned streak;
    uint64_t streak_turn;
    struct fd_watch watch;
};

/* One call, which may wait many times under one timeout. Functions that take it return 0 or an
 * errno. If a wait was what failed, `status` says how. */
struct io_call {
    struct fiber *self;
    const struct wait_kind *kind;
    nanos timeout;
    /* 0 until the first wait, since most calls never need the clock. */
    nanos deadline;
    unsigned attempts;
    bool has_waited;
    enum wait_status status;
};

/* The kind of a descriptor that came from elsewhere. */
enum descriptor_kind descriptor_classify(int fd);

/* Returns 0, or an errno having closed an `fd` that is not borrowed. */
int descriptor_open(struct descriptor *descriptor, struct loop *loop, int fd,
                    enum descriptor_kind kind, bool is_borrowed);

/* Wakes the waiters. */
void descriptor_close(struct descriptor *descriptor);

/* Waits until `event` (EV_READ or EV_WRITE) may be possible. */
int descriptor_wait(struct descriptor *descriptor, struct io_call *call, int event);

/* Waits in a queue that somebody else who uses the descriptor will wake. */
int descriptor_wait_in(struct descriptor *descriptor, struct io_call *call, struct waitq *queue);

/* Comes before each system call. Now and then it lets others run, so that a peer who is always
 * ready cannot starve them, or outlast the timeout. */
int descriptor_pace(struct descriptor *descriptor, struct io_call *call);

/* As read and write, but they give EAGAIN instead of blocking, and raise no SIGPIPE. */
ssize_t descriptor_read(const struct descriptor *descriptor, char *bytes, size_t size);
ssize_t descriptor_write(const struct descriptor *descriptor, const char *bytes, size_t size);

/* Writes what the C library has buffered for standard output, and raises no SIGPIPE. */
void descriptor_flush_stdio(void);
