/* Waiting for a descriptor that other code owns, and may close at any time. */
#pragma once

#include "io/call.h"

struct foreign_fd;

/* Zeroed, but for the first two. */
struct fd_query {
    int fd;
    /* EV_READ and EV_WRITE: what to wait for, and in the end what is ready. */
    int events;
    int ready;
    struct foreign_fd *foreign;
};

/* A step. It fails with EBADF if the descriptor is not open, or is closed meanwhile. */
int foreign_fd_await(struct io_call *call, struct fd_query *query);

/* For an owner that is about to close it: ends the waits at once. */
void foreign_fd_note_closing(struct loop *loop, int fd);
