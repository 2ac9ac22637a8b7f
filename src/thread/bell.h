/* How one thread wakes another, whether that sleeps in its libev loop or has no loop to run.
 * A ring only says "look again": rings merge, and one may be stale. */
#pragma once

#include <ev.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "core/base.h"
#include "core/clock.h"

struct bell {
    /* Whoever sets `is_rung` posts to `rung`, which therefore never counts past 1. */
    atomic_bool is_rung;
    sem_t rung;
    /* Guards the next two, which are NULL unless it is connected. */
    pthread_mutex_t lock;
    struct ev_loop *ev;
    ev_async *async;
    /* The sleeper's own: how many turns bell_linger is to sit out, now and after its next miss. */
    unsigned turns_off;
    unsigned penalty;
};

void bell_create(struct bell *bell);
void bell_destroy(struct bell *bell);

/* Makes later rings reach `async` too. After a call with NULLs, no thread touches the loop. */
void bell_connect(struct bell *bell, struct ev_loop *ev, ev_async *async);

void bell_ring(struct bell *bell);

/* Stays awake until the bell rings, but for some microseconds at most. To fall asleep and be woken
 * costs both threads more than a short task does. */
void bell_linger(struct bell *bell);

/* Blocks the thread until the bell has rung since the last sleep. Returns false if `deadline`,
 * a time by CLOCK_REALTIME or FOREVER, comes first. */
bool bell_sleep(struct bell *bell, nanos deadline);
