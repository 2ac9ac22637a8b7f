/* Waiting for a descriptor. */
#pragma once

#include "core/scheduler.h"

/* Lives as long as its descriptor is in use, in memory that does not move.
 * The libev watcher stays on between waits, so a busy connection costs no epoll_ctl; it is turned
 * off by the first event that nobody waits for. */
struct fd_watch {
    ev_io io;
    struct loop *loop;
    struct waitq readers;
    struct waitq writers;
    /* EV_READ and EV_WRITE, as reported since the last wait began. */
    int ready;
};

/* `fd` must be open, or libev aborts. Returns false, with errno set, if there is no loop. */
bool fd_watch_create(struct fd_watch *watch, struct loop *loop, int fd);

/* Wakes the waiters with WAIT_CLOSED. Call it before closing the descriptor. */
void fd_watch_destroy(struct fd_watch *watch);

/* Whether a wait for `events` would cost no system call of its own. */
bool fd_is_watched(const struct fd_watch *watch, int events);

/* The `events` that are ready now, or -1 if `fd` is not open. */
int fd_probe(int fd, int events);

/* Parks `self` until one of `events` (EV_READ, EV_WRITE) may be possible. All waiters for an
 * event wake together, so each must try its call and be ready to wait again. */
enum wait_status fd_wait(struct fd_watch *watch, struct fiber *self, const struct wait_kind *kind,
                         int events, nanos timeout);

/* Waits for a descriptor that other code owns, and may close at any time. `*events` is what to
 * wait for, and becomes what is ready. WAIT_CLOSED comes with errno set. Timeout 0 tries once. */
enum wait_status fd_wait_borrowed(struct fiber *self, const struct wait_kind *kind, int fd,
                                  int *events, nanos timeout);
