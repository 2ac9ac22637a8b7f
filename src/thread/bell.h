/* How one thread wakes another, whether that sleeps in its libev loop or has no loop to run.
 * A ring only says "look again": rings merge, and one may be stale. */
#pragma once

#include <ev.h>
#include <pthread.h>

#include "core/base.h"
#include "core/clock.h"

struct bell {
    pthread_mutex_t lock;
    pthread_cond_t rung;
    bool is_rung;
    /* NULL unless it is connected. */
    struct ev_loop *ev;
    ev_async *async;
};

void bell_create(struct bell *bell);
void bell_destroy(struct bell *bell);

/* Makes later rings reach `async` too. After a call with NULLs, no thread touches the loop. */
void bell_connect(struct bell *bell, struct ev_loop *ev, ev_async *async);

void bell_ring(struct bell *bell);

/* Blocks the thread until the bell has rung since the last sleep. Returns false if the monotonic
 * `deadline`, which may be FOREVER, comes first. */
bool bell_sleep(struct bell *bell, nanos deadline);
