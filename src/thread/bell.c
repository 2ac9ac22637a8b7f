#include "thread/bell.h"

/* Long enough for the thread that was just answered to wake up and ask again. */
#define LINGERING (MILLISECOND / 20)

enum { MOST_TURNS_OFF = 127 };

void bell_create(struct bell *bell)
{
    *bell = (struct bell){0};
    pthread_mutex_init(&bell->lock, NULL);
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&bell->rung, &attributes);
    pthread_condattr_destroy(&attributes);
}

void bell_destroy(struct bell *bell)
{
    pthread_cond_destroy(&bell->rung);
    pthread_mutex_destroy(&bell->lock);
}

void bell_connect(struct bell *bell, struct ev_loop *ev, ev_async *async)
{
    pthread_mutex_lock(&bell->lock);
    bell->ev = ev;
    bell->async = async;
    pthread_mutex_unlock(&bell->lock);
}

void bell_ring(struct bell *bell)
{
    pthread_mutex_lock(&bell->lock);
    bell->is_rung = true;
    if (bell->ev != NULL)
        ev_async_send(bell->ev, bell->async);
    pthread_mutex_unlock(&bell->lock);
    pthread_cond_signal(&bell->rung);
}

bool bell_linger(struct bell *bell)
{
    if (bell->turns_off > 0) {
        bell->turns_off--;
        return false;
    }
    nanos deadline = clock_now() + LINGERING;
    while (!bell->is_rung) {
        if (clock_now() < deadline)
            continue;
        /* Rings are rare, or the ringer needs this very core. */
        bell->turns_off = bell->penalty;
        bell->penalty = bell->penalty < MOST_TURNS_OFF ? 2 * bell->penalty + 1 : MOST_TURNS_OFF;
        return false;
    }
    bell->is_rung = false;
    bell->penalty /= 2;
    return true;
}

bool bell_sleep(struct bell *bell, nanos deadline)
{
    struct timespec until = {.tv_sec = deadline / SECOND, .tv_nsec = deadline % SECOND};
    int failure = 0;
    pthread_mutex_lock(&bell->lock);
    while (!bell->is_rung && failure == 0) {
        failure = deadline == FOREVER ? pthread_cond_wait(&bell->rung, &bell->lock)
                                      : pthread_cond_timedwait(&bell->rung, &bell->lock, &until);
    }
    bool has_rung = bell->is_rung;
    bell->is_rung = false;
    pthread_mutex_unlock(&bell->lock);
    return has_rung;
}
