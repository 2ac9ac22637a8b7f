/* A blocking call on a thread of its own, which fibers can wait for.
 * The call cannot be interrupted, so its owner may leave first; whoever leaves last frees it. */
#pragma once

#include <pthread.h>

#include "core/scheduler.h"

/* The first member of a struct from malloc. */
struct errand {
    /* Runs on the thread. What it writes may be read once the errand is done. */
    void (*run)(struct errand *);
    /* Frees what the struct points to, on either thread. May be NULL. */
    void (*destroy)(struct errand *);

    pthread_mutex_t lock;
    bool is_done;
    /* NULL once the owner has left. */
    struct ev_loop *ev;
    ev_async finished;
    struct waitq waiters;
};

/* With `run` and `destroy` set. Returns 0, or an errno and then the caller frees the struct. */
int errand_start(struct errand *errand, struct loop *loop);

/* WAIT_DONE once `run` has returned. Timeout 0 only looks. */
enum wait_status errand_wait(struct errand *errand, struct fiber *self,
                             const struct wait_kind *kind, nanos timeout);

/* The owner leaves, which it must do before the loop is destroyed. */
void errand_release(struct errand *errand);
