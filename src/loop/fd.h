/* Watching a descriptor.
 *
 * libev aborts if it has to register a descriptor that is not open. It registers one before its
 * next sleep whenever a watcher on that number has changed, and all of them when it replaces its
 * own. Invariant: each watch is checked between any such cause and the registration. */
#pragma once

#include "core/wait.h"
#include "loop/loop.h"

enum { FD_BOTH_EVENTS = EV_READ | EV_WRITE };

struct fd_watch;

/* For a descriptor that other code may close. */
struct fd_watch_owner {
    /* Whether the number still stands for the file that was to be watched. */
    bool (*is_intact)(struct fd_watch *);
    /* The loop is being destroyed, and has destroyed the watch. */
    void (*forget)(struct fd_watch *);
};

/* Lives as long as its descriptor is in use, in memory that does not move.
 * The libev watcher stays on between waits, so a busy connection costs no epoll_ctl; it is turned
 * off by the first event that nobody waits for. */
struct fd_watch {
    ev_io io;
    /* NULL once it is destroyed. */
    struct loop *loop;
    /* NULL if the descriptor is ours. */
    const struct fd_watch_owner *owner;
    struct fd_watch *next_on_number;
    /* Empty unless it is due for a check. */
    struct list in_unchecked;
    /* The scheduler's `next_poll` when an event last woke somebody. The user clears it. */
    uint64_t reported_at;
    /* Who waits for EV_READ, for EV_WRITE, and for either. */
    struct waitq queues[FD_BOTH_EVENTS];
};

/* Returns false with errno set. */
bool fd_watch_create(struct fd_watch *watch, struct loop *loop, int fd);

/* Wakes the waiters with WAIT_CLOSED. Call it before closing the descriptor. May be repeated. */
void fd_watch_destroy(struct fd_watch *watch);

/* For an owner that has given `io` a callback of its own: watches for exactly these `events`. */
void fd_watch_set(struct fd_watch *watch, int events);

/* Starts watching for `events`, and returns the queue that wakes when one may be possible. All of
 * its waiters wake together, so each must try its call and be ready to wait again. A wait in it
 * needs wait_expect_outside. */
struct waitq *fd_watch_expect(struct fd_watch *watch, int events);

/* Wakes those who wait for one of `events`. */
void fd_watch_wake(struct fd_watch *watch, int events, enum wait_status status);

/* Whether a wait for `events` would cost no system call of its own. */
bool fd_is_watched(const struct fd_watch *watch, int events);

/* The watch that `owner` has on that number, or NULL. */
struct fd_watch *fd_watch_find(const struct loop *loop, int fd, const struct fd_watch_owner *owner);

/* The first watch for NULL, and NULL after the last. */
struct fd_watch *fd_watch_next(const struct loop *loop, const struct fd_watch *watch);

/* Whether its events go to C code instead of to waiters. */
bool fd_watch_has_callback(const struct fd_watch *watch);

/* For each call on the descriptor. */
static inline void fd_watch_note_use(struct fd_watch *watch)
{
    if (watch->loop != NULL && unlikely(watch->loop->on_use != NULL))
        watch->loop->on_use(watch);
}

/* The `events` that are ready now, or -1 if `fd` is not open. */
int fd_probe(int fd, int events);
