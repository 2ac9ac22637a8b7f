/* Something that another thread finishes, and that fibers wait for.
 * Its owner may leave first, and so may the scheduler; whoever leaves last frees it. */
#pragma once

#include "io/call.h"
#include "loop/inbox.h"

struct completion {
    /* Frees the struct that this is part of, on either thread. */
    void (*destroy)(struct completion *);
    /* May be NULL. Runs as a libev callback does, once it is finished, unless the owner has left.
     * The loop runs only while something waits for the outside. */
    void (*on_done)(struct completion *);

    struct inbox *inbox;
    struct inbox_message notice;
    struct waitq waiters;
    atomic_int references;
    atomic_bool is_done;
};

/* For a struct that is zeroed but for its callbacks. Returns 0 or an errno. Unless it fails, both
 * completion_finish and completion_release must follow, in either order. */
int completion_create(struct completion *completion, struct loop *loop);

/* From any thread, which must then leave the struct alone. What it wrote before can be read by
 * whoever sees that it is done. */
void completion_finish(struct completion *completion);

static inline bool completion_is_done(const struct completion *completion)
{
    return atomic_load(&completion->is_done);
}

/* A step. */
int completion_await(struct io_call *call, struct completion *completion);

/* The owner leaves, and any waiters wake with WAIT_CLOSED. */
void completion_release(struct completion *completion);

/* Starts a detached thread that blocks all signals, so that those go on interrupting the loop's
 * sleep. Returns 0 or an errno. */
int completion_start_thread(void *(*body)(void *));
